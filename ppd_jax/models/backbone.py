"""PPD-Bayes's causal model of the next item.

Shapes: B rows, L slots, D features.
"""

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.settings import PPDBayesSettings
from ppd_jax.ops import attention


class DistanceBias(nn.Module):
  """A learned attention bias for each head and distance."""

  num_heads: int
  max_len: int

  @nn.compact
  def __call__(self, length: int) -> jax.Array:
    def by_recency(_: jax.Array) -> jax.Array:
      slopes = 0.5 ** jnp.arange(self.num_heads)
      return -slopes[:, None] * jnp.log1p(jnp.arange(self.max_len))

    table = self.param("table", by_recency)[:, :length]
    # A row of suffixes can be longer than any history in it.
    table = jnp.pad(table, ((0, 0), (0, length - table.shape[1])))
    return attention.bias_by_distance(table)


class WithPrevious(nn.Module):
  """Adds a learned share of each feature of the event before.

  One attention layer can then match pairs of events, which otherwise takes two.
  """

  @nn.compact
  def __call__(self, x_BxLxD: jax.Array, positions_BxL: jax.Array) -> jax.Array:
    share_D = self.param("share", nn.initializers.zeros, x_BxLxD.shape[-1:])
    previous = jnp.pad(x_BxLxD[:, :-1], ((0, 0), (1, 0), (0, 0)))
    return x_BxLxD + share_D * previous * (positions_BxL > 0)[..., None]


class Backbone(nn.Module):
  """Pre-norm blocks with no absolute positions, so any suffix is a history.

  Attention's output is gated, and the feed-forward layer is a SwiGLU.
  """

  settings: PPDBayesSettings

  @nn.compact
  def __call__(
    self, x_BxLxD: jax.Array, batch: Batch, queries: int
  ) -> jax.Array:
    """Returns the outputs at the last `queries` slots."""
    s, seeds_B = self.settings, batch.seeds
    visible_BxLxL = layers.visibility(batch.positions, causal=True)

    def gated(value: jax.Array, by: jax.Array, offset: float) -> jax.Array:
      gate = nn.silu(layers.Dense(value.shape[-1])(by) + offset)
      output = layers.Dense(s.dim)(value * gate)
      return layers.Dropout(s.dropout)(output, seeds_B)

    x = layers.Dropout(s.dropout)(layers.LayerNorm()(x_BxLxD), seeds_B)
    for block in range(s.num_blocks):
      asked = np.s_[:, -queries if block == s.num_blocks - 1 else 0 :]
      bias = DistanceBias(s.num_heads, s.max_len)(x.shape[1])[asked]
      y = WithPrevious()(layers.LayerNorm()(x), batch.positions)
      attend = layers.Attention(s.num_heads)
      attended = attend(y[asked], y, visible_BxLxL[asked], seeds_B, bias)
      x = x[asked] + gated(attended, y[asked], 1.0)
      y = layers.LayerNorm()(x)
      x += gated(layers.Dense(s.ffn_ratio * s.dim)(y), y, 0.0)
    x = layers.LayerNorm()(x)
    return s.scale * layers.unit(x) if s.scale else x
