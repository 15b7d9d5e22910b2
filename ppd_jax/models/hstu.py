"""HSTU (Zhai et al. 2024). Shapes: B rows, L slots, H heads, D features."""

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.encoder_model import EncoderModel
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.peer_settings import HSTUSettings
from ppd_jax.ops import attention, noise

_TEMPERATURE = 0.05
_LOG_BUCKET_WIDTH = 0.301
_TIME_BUCKETS = 75  # Enough for a gap of 2^32 seconds.
# Some rows train without their times, so that a bare list can be served.
_UNTIMED_SHARE = 0.1


def time_buckets(seconds_BxL: jax.Array) -> jax.Array:
  """Returns [B, L, L]: the bucket of each gap back to an earlier event.

  The authors measure from the next event, which gives away the target's time.
  """
  gaps = jnp.maximum(seconds_BxL[..., None] - seconds_BxL[:, None], 1)
  return (jnp.log(gaps) / _LOG_BUCKET_WIDTH).astype(int)


class HSTU(EncoderModel):
  """Gated pointwise attention with biases for distance and for time."""

  settings: HSTUSettings

  def setup(self) -> None:
    self.items = ItemTable(
      self.task.num_items, self.settings.dim, biased=False, unit=True
    )

  @nn.compact
  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    s, seeds_B = self.settings, batch.seeds
    rows, length = batch.items.shape
    positions = self.param("positions", layers.SMALL, (s.max_len, s.dim))
    x = x_BxLxD * s.dim**0.5 + positions[batch.positions]
    x = layers.Dropout(s.dropout)(x, seeds_B)
    visible_BxLxL = layers.visibility(batch.positions, causal=True)
    timed_B = jnp.ones(rows, bool)
    if seeds_B is not None:
      words_B = noise.random_words(seeds_B, (), stream=1)
      timed_B = ~noise.chance(words_B, _UNTIMED_SHARE)

    def heads(y: jax.Array) -> jax.Array:
      return y.reshape(rows, length, s.num_heads, -1).swapaxes(1, 2)

    for block in range(s.num_blocks):
      first = -queries if block == s.num_blocks - 1 else 0
      by_distance = self.param(f"distance_{block}", layers.SMALL, (s.max_len,))
      by_time = self.param(f"time_{block}", layers.SMALL, (_TIME_BUCKETS,))
      bias = attention.bias_by_distance(by_distance[None, :length])[:, first:]
      if batch.seconds is not None:
        buckets = time_buckets(batch.seconds)[:, first:]
        bias += by_time[buckets] * timed_B[:, None, None]
      project = layers.Dense(4 * s.dim, False, kernel_init=layers.SMALL)
      gate, v, q, k = jnp.split(nn.silu(project(_norm(x))), 4, -1)
      logits = heads(q)[:, :, first:] @ heads(k).mT + bias[:, None]
      weights = nn.silu(logits) * visible_BxLxL[:, None, first:] / s.max_len
      x = x[:, first:]
      mixed = (weights @ heads(v)).swapaxes(1, 2).reshape(x.shape)
      y = layers.Dropout(s.dropout)(gate[:, first:] * _norm(mixed), seeds_B)
      x += layers.Dense(s.dim)(y)
    return layers.unit(x) / _TEMPERATURE


def _norm(x: jax.Array) -> jax.Array:
  return nn.standardize(x, epsilon=1e-6)
