"""BERT4Rec (Sun et al. 2019). Shapes: B rows, L slots, M masks, D features."""

import math

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers, rows
from ppd_jax.models.base import Average
from ppd_jax.models.peer_settings import BERT4RecSettings
from ppd_jax.models.transformer import TransformerModel
from ppd_jax.ops import augmentations, noise


def cloze(batch: Batch, ratio: float) -> tuple[Batch, Batch]:
  """Hides the event after each row, and `ratio` of the row's other targets.

  Returns:
    The rows with that event added, and the batch with only the hidden targets,
    each with the slot before its own as its source.
  """
  length = batch.items.shape[1]
  last_L = jnp.arange(length) == length - 1
  others_BxL = batch.counted & ~last_L
  # Counted from the end, so that padding changes no draw.
  words_BxL = noise.random_words(batch.seeds, (length,), stream=1)[:, ::-1]
  quota_Bx1 = jnp.round(ratio * others_BxL.sum(-1, keepdims=True))
  ranks_BxL = jax.vmap(augmentations.ranks)(words_BxL, others_BxL)
  hidden_BxL = last_L | others_BxL & (ranks_BxL < quota_Bx1)
  longer = rows.extended(batch, augmentations.MASK)
  items = jnp.where(
    jnp.pad(hidden_BxL, ((0, 0), (1, 0))), augmentations.MASK, longer.items
  )
  most = 1 + math.ceil(ratio * (length - 1))
  hidden_BxM, slots_BxM = jax.lax.top_k(hidden_BxL.astype(float), most)
  asked = batch._replace(sources=slots_BxM)
  targets_BxL = jnp.column_stack([batch.items[:, 1:], batch.targets[:, -1]])
  return longer._replace(items=items), asked._replace(
    targets=asked.at_sources(targets_BxL),
    counted=asked.at_sources(batch.counted) & (hidden_BxM > 0),
  )


class BERT4Rec(TransformerModel):
  """Fills in hidden events, and predicts by hiding one more at the end.

  Masks are drawn afresh each epoch and always cover the last event, where the
  paper makes ten fixed copies and one with only that event hidden.
  """

  settings: BERT4RecSettings

  @property
  def biased(self) -> bool:
    return True

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    hidden, asked = cloze(batch, self.settings.mask_ratio)
    h_BxLxD = self._fill(hidden, batch.items.shape[1])
    return self.items.loss(h_BxLxD, asked, self.settings.item_loss), {}

  def query(self, batch: Batch) -> jax.Array:
    return self._fill(rows.extended(batch, augmentations.MASK), 1)[:, 0]

  @nn.compact
  def _fill(self, batch: Batch, queries: int) -> jax.Array:
    z = self.transformer(self.embed(batch.items), batch, queries, causal=False)
    z = layers.Dense(self.settings.dim, name="head")(z)
    return layers.LayerNorm(name="head_norm")(nn.gelu(z))
