"""DSSRec (Ma et al. 2020).

Shapes: B rows, L slots, T prefixes, K intentions, M = B K, D features.
"""

import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers, rows
from ppd_jax.models.base import Average
from ppd_jax.models.intentions import IntentionWeights
from ppd_jax.models.peer_settings import DSSRecSettings
from ppd_jax.models.transformer import TransformerModel
from ppd_jax.ops import augmentations, contrast, noise


class DSSRec(TransformerModel):
  """Pools K intentions, each of which must also recognise its own future.

  Departures: the item loss is the shared one, by the best intention, where the
  paper's uses the batch's targets; past and future are two parts of a row,
  whose loss is weighted by its number of targets.
  """

  settings: DSSRecSettings

  @property
  def compares_rows(self) -> bool:
    return True

  def setup(self) -> None:
    super().setup()
    s = self.settings
    self.weights = IntentionWeights(s.intentions, s.max_len)
    self.offsets = self.param(
      "offsets",
      jax.nn.initializers.normal(s.dim**-0.5),
      (2, 1, s.intentions, s.dim),  # For the past, and for the future.
    )
    self.norm = layers.LayerNorm()

  def pooled(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    """Returns [B, T, K, D], for the prefix that ends at each last slot."""
    z_BxLxD = self.transformer(x_BxLxD, batch, x_BxLxD.shape[1])
    weights_BxTxLxK = self.weights(z_BxLxD[:, None], batch, queries)
    return jnp.einsum("btlk,bld->btkd", weights_BxTxLxK, z_BxLxD)

  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    return self.norm(self.pooled(x_BxLxD, batch, queries) + self.offsets[0])

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    s = self.settings
    loss, _ = super().objective(batch)
    halves = past_and_future(batch)
    pooled_BxKxD = self.pooled(self.items(halves.items), halves, 1)[:, 0]
    past_MxD, future_MxD = self.norm(
      pooled_BxKxD.reshape(2, -1, s.intentions, s.dim) + self.offsets
    ).reshape(2, -1, s.dim)
    valid_M = jnp.repeat(batch.valid.sum(-1) >= 2, s.intentions)
    each_M = contrast.matching_loss(past_MxD * s.dim**-0.5, future_MxD, valid_M)
    every, _ = contrast.on_all_devices(
      jax.lax.stop_gradient(jnp.where(valid_M, each_M, jnp.inf))
    )
    quota = augmentations.share_of(jnp.isfinite(every).sum(), s.confident_share)
    easy_M = valid_M & ((every < each_M[:, None]).sum(-1) < quota)
    easy_BxK = jnp.where(easy_M, each_M, 0).reshape(-1, s.intentions)
    loss += easy_BxK.sum(-1) @ batch.counted.sum(-1)
    return loss, {"matching": Average(easy_BxK.sum(), easy_M.sum())}


def past_and_future(batch: Batch) -> Batch:
  """Cuts each row at random: all the first parts, then the rest, reversed."""
  length = batch.items.shape[1]
  items_BxL, count_B = rows.from_start(batch, length)
  words_B = noise.random_words(batch.seeds, (), stream=1)
  cut_B = jnp.minimum(1 + augmentations.run_start(words_B, count_B, 2), count_B)
  past, future = (layers.reseeded(batch, n).seeds for n in ("past", "future"))
  return rows.stacked(
    rows.at_end(items_BxL, cut_B, length, past),
    rows.at_end(batch.items[:, ::-1], count_B - cut_B, length, future),
  )
