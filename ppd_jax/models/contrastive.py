"""CL4SRec (Xie et al. 2022) and CoSeRec (Liu et al. 2021).

Shapes: B rows, V = 2 B views, L slots, K intentions, D features, E edits.
"""

import functools
import math
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories
from ppd_jax.models import correlates, layers, rows
from ppd_jax.models.base import Average
from ppd_jax.models.intentions import Disentangle
from ppd_jax.models.peer_settings import ContrastSettings
from ppd_jax.models.transformer import TransformerModel
from ppd_jax.ops import augmentations, contrast, noise

# CoSeRec neither crops nor reorders a history this short.
_SHORT = 4


class CoSeRec(TransformerModel):
  """Adds a contrast between two edited views of each history.

  Departures: padding is zeroed and histories are lined up by their ends before
  they are flattened; a row's contrast is weighted by its number of targets;
  correlates are the offline ones throughout.
  """

  settings: ContrastSettings

  @property
  def compares_rows(self) -> bool:
    return self.settings.contrast_weight > 0

  def setup(self) -> None:
    super().setup()
    s = self.settings
    self.disentangle = Disentangle(s.intentions, s.max_len)

  @nn.nowrap
  def count(self, histories: Histories) -> dict[str, Any]:
    counts = super().count(histories)
    if self.settings.augmentations == "cose":
      counts["correlates"] = correlates.count(histories, self.task.num_items)
    return counts

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    """IOCRec's Eq. (16)."""
    s = self.settings
    loss, _ = super().objective(batch)
    if not self.compares_rows:
      return loss, {}
    features_VxKxF = self.features(self.views(batch))
    intentions, valid_B = features_VxKxF.shape[1], batch.valid[:, -1]
    each_B = contrast.info_nce(
      features_VxKxF.reshape(2, -1, features_VxKxF.shape[-1]),
      jnp.repeat(valid_B, intentions),
      temperature=s.temperature,
    ).reshape(-1, intentions).mean(-1)  # fmt: skip
    loss += s.contrast_weight * (each_B * batch.counted.sum(-1)).sum()
    return loss, {"contrast": Average(each_B.sum(), valid_B.sum())}

  def features(self, views: Batch) -> jax.Array:
    """Returns [V, K, any] vectors to contrast; K is 1 for whole sequences."""
    length = views.items.shape[1]
    z = self.transformer(self.embed(views.items), views, length)[:, None]
    if self.settings.contrast == "intention":
      z = self.disentangle.every_event(z, views)
    return flattened(z, views)

  def views(self, batch: Batch) -> Batch:
    """Returns an edit of every row, and then another."""
    s, length = self.settings, batch.items.shape[1]
    edits = [
      functools.partial(augmentations.crop, ratio=s.crop_ratio),
      functools.partial(augmentations.reorder, ratio=s.reorder_ratio),
      functools.partial(augmentations.mask, ratio=s.mask_ratio),
    ]
    if s.augmentations == "cose":
      correlates_N = jnp.asarray(self.get_variable("counts", "correlates"))
      edits += [
        functools.partial(edit, ratio=ratio, correlates_N=correlates_N)
        for edit, ratio in (
          (augmentations.substitute, s.substitute_ratio),
          (augmentations.insert, s.insert_ratio),
        )
      ]
      length += max(math.ceil(s.insert_ratio * length), 1)
    items_BxL, count_B = rows.from_start(batch, length)
    seeds_V = jnp.concatenate(
      [layers.reseeded(batch, name).seeds for name in ("first", "second")]
    )
    items_VxL, count_V = jnp.tile(items_BxL, (2, 1)), jnp.tile(count_B, 2)
    words_VxL = noise.random_words(seeds_V, (length,), stream=1)
    items_ExVxL, count_ExV = jax.tree.map(
      lambda *each: jnp.stack(each),
      *(jax.vmap(edit)(items_VxL, count_V, words_VxL) for edit in edits),
    )
    draws_V = (noise.random_words(seeds_V, (), stream=2) >> 1).astype(int)
    chosen = self.choose(draws_V, count_V, len(edits)), np.arange(len(count_V))
    return rows.at_end(
      items_ExVxL[chosen], count_ExV[chosen], min(length, s.max_len), seeds_V
    )

  def choose(
    self, draws_V: jax.Array, count_V: jax.Array, edits: int
  ) -> jax.Array:
    """Turns random integers into each view's edit."""
    gentle_V = (count_V <= _SHORT) & (self.settings.augmentations == "cose")
    return jnp.where(gentle_V, 2 + draws_V % 3, draws_V % edits)


class CL4SRec(CoSeRec):
  """Contrasts the last states of two views, made by different edits."""

  def features(self, views: Batch) -> jax.Array:
    if self.settings.contrast == "intention":
      return super().features(views)
    return self.transformer(self.embed(views.items), views, 1)

  def choose(
    self, draws_V: jax.Array, count_V: jax.Array, edits: int
  ) -> jax.Array:
    first_B, step_B = draws_V.reshape(2, -1) % np.array([[edits], [edits - 1]])
    return jnp.concatenate([first_B, (first_B + 1 + step_B) % edits])


def flattened(features_VxKxLxD: jax.Array, views: Batch) -> jax.Array:
  real = features_VxKxLxD * views.valid[:, None, :, None]
  return real.reshape(*real.shape[:2], -1)
