"""S3-Rec (Zhou et al. 2020) with MIP and SP, the tasks that need no attributes.

Shapes: B rows, L slots, M masks, D features.
"""

from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories
from ppd_jax.models import layers, rows
from ppd_jax.models.base import Average
from ppd_jax.models.bert4rec import cloze
from ppd_jax.models.peer_settings import S3RecSettings
from ppd_jax.models.settings import BatchKind
from ppd_jax.models.transformer import TransformerModel
from ppd_jax.ops import augmentations, noise

# False segments are cut from this many training events.
_CORPUS = 2**18


class S3Rec(TransformerModel):
  """Pre-trains both ways, then learns the next item causally.

  Pre-training visits each history once an epoch, not each prefix, and its
  false segments come from the training events alone.
  """

  settings: S3RecSettings

  @property
  def earlier_stages(self) -> dict[str, int]:
    return {"pretrain": self.settings.pretrain_epochs}

  @property
  def batch_kind(self) -> BatchKind:
    return "history" if self.stage == "pretrain" else "packed"

  def setup(self) -> None:
    super().setup()
    self.item_head = layers.Dense(self.settings.dim, kernel_init=layers.SMALL)
    self.segment_head = layers.Dense(
      self.settings.dim, kernel_init=layers.SMALL
    )

  @nn.nowrap
  def count(self, histories: Histories) -> dict[str, Any]:
    users = np.random.default_rng(0).permutation(len(histories))
    corpus = np.resize(histories[users[:_CORPUS]].pairs()[1], _CORPUS)
    return super().count(histories) | {"corpus": corpus}

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    if self.stage != "pretrain":
      return super().objective(batch)
    segments = self.settings.segment_weight * self._segment_loss(batch)
    return self._masked_item_loss(batch) + segments, {}

  def _both_ways(self, batch: Batch, queries: int) -> jax.Array:
    x_BxLxD = self.embed(batch.items)
    return self.transformer(x_BxLxD, batch, queries, causal=False)

  def _masked_item_loss(self, batch: Batch) -> jax.Array:
    hidden, asked = cloze(batch, self.settings.mask_ratio)
    h_BxLxD = self._both_ways(hidden, batch.items.shape[1])
    h_BxMxD = self.item_head(asked.at_sources(h_BxLxD))
    false_BxM = self.items.uniform(batch.seeds, asked.targets.shape[1:])
    met_BxM = (false_BxM[..., None] == batch.items[:, None]).any(
      -1, where=batch.valid[:, None]
    )
    return _ranking_loss(
      self.items.logits(h_BxMxD, asked.targets),
      self.items.logits(h_BxMxD, false_BxM),
      asked.counted & ~met_BxM,
    )

  def _segment_loss(self, batch: Batch) -> jax.Array:
    count_Bx1 = batch.valid.sum(-1, keepdims=True)
    sizing, placing, copying = jnp.split(
      noise.random_words(batch.seeds, (3,), stream=2), 3, axis=1
    )
    size_Bx1 = 1 + augmentations.run_start(sizing, count_Bx1 // 2, 1)
    place_BxL = batch.positions - augmentations.run_start(
      placing, count_Bx1, size_Bx1
    )
    inside_BxL = (place_BxL >= 0) & (place_BxL < size_Bx1)
    corpus = jnp.asarray(self.get_variable("counts", "corpus"))
    false_BxL = corpus[(copying + batch.positions.astype("uint32")) % _CORPUS]
    versions = {
      "context": jnp.where(inside_BxL, augmentations.MASK, batch.items),
      "true": jnp.where(inside_BxL, batch.items, augmentations.MASK),
      "false": jnp.where(inside_BxL, false_BxL, augmentations.MASK),
    }
    together = rows.stacked(
      *(
        layers.reseeded(batch, name)._replace(items=items)
        for name, items in versions.items()
      )
    )
    context, true, false = jnp.split(self._both_ways(together, 1)[:, 0], 3)
    context = self.segment_head(context)
    return _ranking_loss(
      (context * true).sum(-1), (context * false).sum(-1), count_Bx1[:, 0] >= 2
    )


def _ranking_loss(
  true: jax.Array, false: jax.Array, counted: jax.Array
) -> jax.Array:
  """The authors' -log s(s(true) - s(false)), whose margin is within 1."""
  each = nn.softplus(nn.sigmoid(false) - nn.sigmoid(true))
  return jnp.where(counted, each, 0).sum()
