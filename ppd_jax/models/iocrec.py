"""IOCRec (Li et al., WSDM 2023).

Shapes: B rows, L slots, K intentions, D features.
"""

from flax import linen as nn
import jax

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.contrastive import CoSeRec, flattened
from ppd_jax.models.peer_settings import IOCRecSettings
from ppd_jax.ops import attention


class GlobalEncoder(nn.Module):
  """Eq. (9): a learned query for each position, over the bare item vectors."""

  settings: IOCRecSettings

  @nn.compact
  def __call__(self, x_BxLxD: jax.Array, batch: Batch) -> jax.Array:
    s = self.settings
    queries = self.param(
      "queries", nn.initializers.normal(1.0), (s.max_len, s.dim)
    )
    keys_BxLxD, values_BxLxD = (
      layers.Dense(s.dim, kernel_init=layers.SMALL, name=name)(x_BxLxD)
      for name in ("key", "value")
    )
    weights_BxLxL = attention.masked_softmax(
      queries[batch.positions] @ keys_BxLxD.mT, batch.valid[:, None]
    )
    return layers.Dropout(s.dropout)(weights_BxLxL @ values_BxLxD, batch.seeds)


class IOCRec(CoSeRec):
  """Scores each item by the intention that likes it best: Eq. (15).

  Unlike the paper, padding is left out of every softmax.
  """

  settings: IOCRecSettings

  def setup(self) -> None:
    super().setup()
    self.global_encoder = GlobalEncoder(self.settings)

  def intentions(
    self, x_BxLxD: jax.Array, batch: Batch, queries: int
  ) -> jax.Array:
    """Eq. (12), as [B, K, queries, D]."""
    encoded = []
    if self.settings.modules != "global":
      encoded.append(self.transformer(x_BxLxD, batch, x_BxLxD.shape[1]))
    if self.settings.modules != "local":
      encoded.append(self.global_encoder(x_BxLxD, batch))
    first, *others = (self.disentangle(z, batch, queries) for z in encoded)
    return sum(others, first)

  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    return self.intentions(x_BxLxD, batch, queries).swapaxes(1, 2)

  def features(self, views: Batch) -> jax.Array:
    """Eq. (13). Without the intention-level contrast, their mean."""
    x_BxLxD = self.embed(views.items)
    intentions = self.intentions(x_BxLxD, views, x_BxLxD.shape[1])
    if self.settings.contrast == "sequence":
      intentions = intentions.mean(1, keepdims=True)
    return flattened(intentions, views)
