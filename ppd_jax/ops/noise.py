"""Random bits from a counter hash. Shapes: B rows.

Each row has a seed of its own, so its noise does not depend on how rows are
shared among devices. The hash also fuses into its consumer, which Threefry
does not do on CPU.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def scramble(words: jax.Array) -> jax.Array:
  """Applies MurmurHash3's finaliser, a bijection of 32-bit words."""
  words = words.astype(jnp.uint32)
  words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
  words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
  return words ^ (words >> 16)


def random_words(
  seeds_B: jax.Array, shape: tuple[int, ...], *, stream: int
) -> jax.Array:
  """Returns [B, *shape] uniform uint32 words, unrelated between streams."""
  counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
  origin_B = scramble(seeds_B ^ np.uint32(stream))
  origin = origin_B.reshape(-1, *[1] * len(shape))
  return scramble(origin + counter * _GOLDEN_RATIO)


def chance(words: jax.Array, probability: float) -> jax.Array:
  """Turns uniform words into booleans that are true with `probability`."""
  return words < np.uint32(probability * (2**32 - 1))


def dropout(
  x: jax.Array, seeds_B: jax.Array, *, rate: float, stream: int
) -> jax.Array:
  """Inverted dropout (Srivastava et al. 2014) on an array of B rows."""
  dropped = chance(random_words(seeds_B, x.shape[1:], stream=stream), rate)
  return jnp.where(dropped, 0, x * (1 / (1 - rate)))
