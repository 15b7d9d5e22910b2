"""Layers that the models share.

Shapes: B rows, L slots, T queries (the last T slots), H heads, D features.
"""

from collections.abc import Callable
import functools
import zlib

from flax import linen as nn
import jax

from ppd_jax.data.batches import Batch
from ppd_jax.ops import attention, noise

SMALL = nn.initializers.normal(0.02)
_BY_FAN_IN = nn.initializers.lecun_normal()

EPSILON = 1e-5
LayerNorm = functools.partial(nn.LayerNorm, epsilon=EPSILON)


def visibility(positions_BxL: jax.Array, *, causal: bool) -> jax.Array:
  return jax.vmap(functools.partial(attention.visibility, causal=causal))(
    positions_BxL
  )


def prefixes(batch: Batch, queries: int) -> jax.Array:
  """Returns [B, T, L]: the events of the prefix that ends at each query."""
  return visibility(batch.positions, causal=True)[:, -queries:]


def stream(*names: str) -> int:
  """Numbers a source of noise, so that no two are related."""
  return zlib.crc32("/".join(names).encode())


def reseeded(batch: Batch, name: str) -> Batch:
  """The same rows, for another pass with noise of its own."""
  seeds_B = noise.random_words(batch.seeds, (), stream=stream(name))
  return batch._replace(seeds=seeds_B)


def unit(x: jax.Array) -> jax.Array:
  """Scales the last axis to length 1, with a gradient that is always finite."""
  return x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-12)


class Dense(nn.Dense):
  """`nn.Dense` as one flat product, whose gradient needs no 3-D transpose."""

  def __call__(self, inputs: jax.Array) -> jax.Array:
    flat = super().__call__(inputs.reshape(-1, inputs.shape[-1]))
    return flat.reshape(*inputs.shape[:-1], -1)


class Kernel(nn.Module):
  """The weights of a square dense layer, for a caller to apply."""

  kernel_init: nn.initializers.Initializer

  @nn.compact
  def __call__(self, dim: int) -> jax.Array:
    return self.param("kernel", self.kernel_init, (dim, dim))


class Dropout(nn.Module):
  """Dropout from the batch's row seeds; off where they are None."""

  rate: float

  def __call__(self, x: jax.Array, seeds_B: jax.Array | None) -> jax.Array:
    if seeds_B is None or not self.rate:
      return x
    return noise.dropout(x, seeds_B, rate=self.rate, stream=stream(*self.path))


class Attention(nn.Module):
  """Multi-head attention with no biases and no output projection."""

  num_heads: int = 1
  dropout: float = 0.0
  kernel_init: nn.initializers.Initializer = _BY_FAN_IN

  @nn.compact
  def __call__(
    self,
    queries_BxTxD: jax.Array,
    x_BxLxD: jax.Array,
    visible_BxTxL: jax.Array,
    seeds_B: jax.Array | None,
    bias_HxTxL: jax.Array | None = None,
  ) -> jax.Array:
    dim = x_BxLxD.shape[-1]
    query, key, value = (
      Kernel(self.kernel_init, name=name)(dim)
      for name in ("query", "key", "value")
    )

    def heads(x: jax.Array, kernel_DxD: jax.Array) -> jax.Array:
      projected = x.reshape(-1, dim) @ kernel_DxD
      return projected.reshape(*x.shape[:2], self.num_heads, -1).swapaxes(1, 2)

    if self.num_heads == 1:
      # q Wq (x Wk)^T = q (Wq Wk^T) x^T, so no event needs a key.
      pair = heads(queries_BxTxD, query @ key.T), x_BxLxD[:, None]
    else:
      pair = heads(queries_BxTxD, query), heads(x_BxLxD, key)
    weights_BxHxTxL = jax.vmap(attention.attention_weights, (0, 0, 0, None))(
      *pair, visible_BxTxL, bias_HxTxL
    )
    weights_BxHxTxL = Dropout(self.dropout)(weights_BxHxTxL, seeds_B)
    mixed = weights_BxHxTxL @ heads(x_BxLxD, value)
    return mixed.swapaxes(1, 2).reshape(queries_BxTxD.shape)


class FeedForward(nn.Module):
  """Two dense layers, with dropout after the second."""

  width: int
  dropout: float
  activation: Callable[[jax.Array], jax.Array] = nn.relu
  kernel_init: nn.initializers.Initializer = _BY_FAN_IN

  @nn.compact
  def __call__(self, x: jax.Array, seeds_B: jax.Array | None) -> jax.Array:
    dense = functools.partial(Dense, kernel_init=self.kernel_init)
    hidden = self.activation(dense(self.width, name="up")(x))
    output = dense(x.shape[-1], name="down")(hidden)
    return Dropout(self.dropout)(output, seeds_B)
