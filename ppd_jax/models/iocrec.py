"""IOCRec (Li et al., WSDM 2023).

Shapes: B rows, L slots, T prefixes (ending at the last T slots),
K intentions, D features.
"""

from collections.abc import Iterator

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.contrastive import CoSeRec, flattened
from ppd_jax.models.peer_settings import IOCRecSettings
from ppd_jax.ops import attention


class GlobalEncoder(nn.Module):
  """Eq. (9): a learned query for each position, over the bare item vectors."""

  settings: IOCRecSettings

  @nn.compact
  def __call__(
    self, x_BxLxD: jax.Array, batch: Batch, queries: int
  ) -> jax.Array:
    """Returns [B, T, L, D]: each event, seeing all of each prefix."""
    s = self.settings
    asking = self.param(
      "queries", nn.initializers.normal(1.0), (s.max_len, s.dim)
    )
    keys_BxLxD, values_BxLxD = (
      layers.Dense(s.dim, kernel_init=layers.SMALL, name=name)(x_BxLxD)
      for name in ("key", "value")
    )
    logits_BxLxL = asking[batch.positions] @ keys_BxLxD.mT
    inside_BxTx1xL = layers.prefixes(batch, queries)[:, :, None]
    weights_BxTxLxL = attention.masked_softmax(
      *jnp.broadcast_arrays(logits_BxLxL[:, None], inside_BxTx1xL)
    )
    mixed = jnp.einsum("btij,bjd->btid", weights_BxTxLxL, values_BxLxD)
    return layers.Dropout(s.dropout)(mixed, batch.seeds)


class IOCRec(CoSeRec):
  """Scores each item by the intention that likes it best: Eq. (15).

  One pass gives each prefix of a row the forecast that it would get alone.
  Unlike the paper, padding is left out of every softmax, and the contrast is
  between whole rows.
  """

  settings: IOCRecSettings

  def setup(self) -> None:
    super().setup()
    self.global_encoder = GlobalEncoder(self.settings)

  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    """Eq. (12), as [B, T, K, D]."""
    first, *others = (
      self.disentangle.last_events(z, batch, queries)
      for z in self._modules(x_BxLxD, batch, queries)
    )
    return sum(others, first)

  def features(self, views: Batch) -> jax.Array:
    """Eq. (13). Without the intention-level contrast, their mean."""
    first, *others = (
      self.disentangle.every_event(z, views)
      for z in self._modules(self.embed(views.items), views, 1)
    )
    summed_BxKxLxD = sum(others, first)
    if self.settings.contrast == "sequence":
      summed_BxKxLxD = summed_BxKxLxD.mean(1, keepdims=True)
    return flattened(summed_BxKxLxD, views)

  def _modules(
    self, x_BxLxD: jax.Array, batch: Batch, queries: int
  ) -> Iterator[jax.Array]:
    if self.settings.modules != "global":
      yield self.transformer(x_BxLxD, batch, x_BxLxD.shape[1])[:, None]
    if self.settings.modules != "local":
      yield self.global_encoder(x_BxLxD, batch, queries)
