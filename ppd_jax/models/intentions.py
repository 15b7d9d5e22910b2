"""Splits a history among K intentions (Ma et al. 2020).

Each of a row's last T slots ends a prefix, which is treated as a history of its
own. Encoded events are [B, T, L, D], or [B, 1, L, D] from a causal encoder,
which gives every prefix the same ones.

Shapes: B rows, L slots, K intentions, D features.
"""

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.ops import attention


def at_ends(values_BxTxLx: jax.Array, queries: int) -> jax.Array:
  """Returns [B, T, ...]: the value of each prefix's own last event."""
  if values_BxTxLx.shape[1] == 1:
    return values_BxTxLx[:, 0, -queries:]
  return values_BxTxLx[:, np.arange(queries), np.arange(-queries, 0)]


class IntentionWeights(nn.Module):
  """IOCRec's Eq. (10) times its Eq. (11), with padding left out."""

  intentions: int
  max_len: int

  @nn.compact
  def __call__(
    self, z_BxTxLxD: jax.Array, batch: Batch, queries: int
  ) -> jax.Array:
    """Returns [B, T, L, K]: p(k | i) p(i)."""
    dim, normal = z_BxTxLxD.shape[-1], nn.initializers.normal(1.0)
    prototypes_KxD = self.param("prototypes", normal, (self.intentions, dim))
    fit_BxTxLxK = layers.LayerNorm(name="event_norm")(z_BxTxLxD) @ (
      layers.LayerNorm(name="prototype_norm")(prototypes_KxD).T
    )
    positions = self.param("positions", layers.SMALL, (self.max_len, dim))
    placed_BxTxLxD = z_BxTxLxD + positions[batch.positions][:, None]
    query_BxTxD = layers.LayerNorm(name="query_norm")(
      at_ends(placed_BxTxLxD, queries) + self.param("query", normal, (dim,))
    )
    keys = layers.LayerNorm(name="key_norm")(placed_BxTxLxD)
    keys += nn.relu(
      layers.Dense(dim, kernel_init=layers.SMALL, name="key")(keys)
    )
    importance_BxTxL = attention.masked_softmax(
      jnp.einsum("btd,btld->btl", query_BxTxD, keys) * dim**-0.5,
      layers.prefixes(batch, queries),
    )
    return nn.softmax(fit_BxTxLxK * dim**-0.5) * importance_BxTxL[..., None]


class Disentangle(nn.Module):
  """IOCRec's Eq. (12): LN(p(k | i) p(i) z_i), with no sum over the events i.

  The norm undoes a weight but for its epsilon, so that alone tells one
  intention from another.
  """

  intentions: int
  max_len: int

  def setup(self) -> None:
    self.weights = IntentionWeights(self.intentions, self.max_len)

  def every_event(self, z_Bx1xLxD: jax.Array, batch: Batch) -> jax.Array:
    """Returns [B, K, L, D], for each row's whole history."""
    weights_BxKxL = self.weights(z_Bx1xLxD, batch, 1)[:, 0].mT
    return self._norm(weights_BxKxL[..., None], z_Bx1xLxD)

  def last_events(
    self, z_BxTxLxD: jax.Array, batch: Batch, queries: int
  ) -> jax.Array:
    """Returns [B, T, K, D], for the event that ends each prefix."""
    weights_BxTxK = at_ends(self.weights(z_BxTxLxD, batch, queries), queries)
    z_BxTxD = at_ends(z_BxTxLxD, queries)
    return self._norm(weights_BxTxK[..., None], z_BxTxD[:, :, None])

  @nn.compact
  def _norm(self, weights: jax.Array, z: jax.Array) -> jax.Array:
    # The norm's statistics are those of z, so they are found once, not K times.
    z -= z.mean(-1, keepdims=True)
    variance = weights**2 * (z**2).mean(-1, keepdims=True)
    gain = weights * jax.lax.rsqrt(variance + layers.EPSILON)
    scale_D = self.param("scale", nn.initializers.ones, z.shape[-1:])
    bias_D = self.param("bias", nn.initializers.zeros, z.shape[-1:])
    return gain * (z * scale_D) + bias_D
