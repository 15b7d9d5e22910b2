"""Splits a history among K intentions (Ma et al. 2020).

Shapes: B rows, L slots, K intentions, D features.
"""

from flax import linen as nn
import jax

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.ops import attention


class IntentionWeights(nn.Module):
  """IOCRec's Eq. (10) times its Eq. (11), with padding left out."""

  intentions: int
  max_len: int

  @nn.compact
  def __call__(self, z_BxLxD: jax.Array, batch: Batch) -> jax.Array:
    """Returns [B, K, L]: p(k | i) p(i), for rows of one history each."""
    dim, normal = z_BxLxD.shape[-1], nn.initializers.normal(1.0)
    prototypes_KxD = self.param("prototypes", normal, (self.intentions, dim))
    fit_BxKxL = layers.LayerNorm(name="prototype_norm")(prototypes_KxD) @ (
      layers.LayerNorm(name="event_norm")(z_BxLxD).mT
    )
    positions = self.param("positions", layers.SMALL, (self.max_len, dim))
    placed_BxLxD = z_BxLxD + positions[batch.positions]
    query_BxD = layers.LayerNorm(name="query_norm")(
      placed_BxLxD[:, -1] + self.param("query", normal, (dim,))
    )
    keys_BxLxD = layers.LayerNorm(name="key_norm")(placed_BxLxD)
    project = layers.Dense(dim, kernel_init=layers.SMALL, name="key")
    keys_BxLxD += nn.relu(project(keys_BxLxD))
    importance_BxL = attention.masked_softmax(
      (keys_BxLxD * query_BxD[:, None]).sum(-1) * dim**-0.5, batch.valid
    )
    return nn.softmax(fit_BxKxL * dim**-0.5, 1) * importance_BxL[:, None]


class Disentangle(nn.Module):
  """IOCRec's Eq. (12): LN(p(k | i) p(i) z_i), with no sum over the events i.

  The norm undoes a weight but for its epsilon, so that alone tells one
  intention from another.
  """

  intentions: int
  max_len: int

  @nn.compact
  def __call__(
    self, z_BxLxD: jax.Array, batch: Batch, queries: int
  ) -> jax.Array:
    """Returns [B, K, queries, D], for the last slots."""
    weights_BxKxL = IntentionWeights(self.intentions, self.max_len)(
      z_BxLxD, batch
    )
    z_Bx1xTxD = z_BxLxD[:, None, -queries:]
    weights_BxKxTx1 = weights_BxKxL[..., -queries:, None]
    # The norm's statistics are those of z, so they are found once, not K times.
    z_Bx1xTxD -= z_Bx1xTxD.mean(-1, keepdims=True)
    variance = weights_BxKxTx1**2 * (z_Bx1xTxD**2).mean(-1, keepdims=True)
    gain_BxKxTx1 = weights_BxKxTx1 * jax.lax.rsqrt(variance + layers.EPSILON)
    scale_D = self.param("scale", nn.initializers.ones, z_BxLxD.shape[-1:])
    bias_D = self.param("bias", nn.initializers.zeros, z_BxLxD.shape[-1:])
    return gain_BxKxTx1 * (z_Bx1xTxD * scale_D) + bias_D
