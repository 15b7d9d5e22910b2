"""PPD-Bayes's causal model of the next item.

Shapes: B rows, L slots, T queries (the last T slots), D features, W words of
an item set.
"""

from typing import NamedTuple

from flax import linen as nn
import jax
import jax.numpy as jnp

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


class Backbone(nn.Module):
  """Pre-norm blocks with no absolute positions, so any suffix is a history."""

  settings: PPDBayesSettings

  @nn.compact
  def __call__(self, x_BxLxD: jax.Array, batch: Batch) -> jax.Array:
    s, seeds_B = self.settings, batch.seeds
    visible_BxLxL = layers.visibility(batch.positions, causal=True)
    x = layers.Dropout(s.dropout)(layers.LayerNorm()(x_BxLxD), seeds_B)
    for _ in range(s.num_blocks):
      bias = DistanceBias(s.num_heads, s.max_len)(x.shape[1])
      y = layers.LayerNorm()(x)
      attend = layers.Attention(s.num_heads, s.attention_dropout)
      y = layers.Dense(s.dim)(attend(y, y, visible_BxLxL, seeds_B, bias))
      x += layers.Dropout(s.dropout)(y, seeds_B)
      feed_forward = layers.FeedForward(s.ffn_ratio * s.dim, s.dropout, nn.silu)
      x += feed_forward(layers.LayerNorm()(x), seeds_B)
    x = layers.LayerNorm()(x)
    return s.scale * layers.unit(x) if s.scale else x


class Repeats(NamedTuple):
  log_odds_BxL: jax.Array  # Of the next item being one from the history.
  pointer_BxLxL: jax.Array  # If so, the probability of each earlier event's.


class RepeatHead(nn.Module):
  """Points back at the history, as RepeatNet does (Ren et al. 2019)."""

  settings: PPDBayesSettings

  @nn.compact
  def __call__(self, h_BxLxD: jax.Array, batch: Batch) -> Repeats:
    s = self.settings
    visible_BxLxL = layers.visibility(batch.positions, causal=True)
    same_BxLxL = batch.items[:, None] == batch.items[..., None]
    times_BxL = (same_BxLxL & visible_BxLxL).sum(-1)
    features_BxLx2 = jnp.log(jnp.stack([times_BxL, batch.positions + 1], -1))
    h_BxLxD += layers.Dense(s.dim, name="counts")(features_BxLx2)
    query = layers.Dense(s.dim, kernel_init=nn.initializers.zeros)(h_BxLxD)
    key = layers.Dense(s.dim)(h_BxLxD)
    pointer_Bx1xLxL = jax.vmap(attention.attention_weights, (0, 0, 0, None))(
      query[:, None],
      key[:, None],
      visible_BxLxL,
      DistanceBias(1, s.max_len)(h_BxLxD.shape[1]) / 4,
    )
    return Repeats(layers.Dense(1)(h_BxLxD)[..., 0], pointer_Bx1xLxL[:, 0])
