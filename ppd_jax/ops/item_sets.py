"""Sets of items as bits. Shapes: L events, W words, N items.

Item v is bit v // W of word v % W, so that unpacking vectorises over words.
"""

import jax
import jax.numpy as jnp

from ppd_jax.ops import shards

BITS = 32


def num_words(num_items: int) -> int:
  return -(-num_items // BITS)


def seen_so_far(
  items_L: jax.Array, positions_L: jax.Array, earlier_W: jax.Array
) -> jax.Array:
  """Returns [L, W]: the items of each event's history, up to and with it.

  Args:
    items_L: One row of events.
    positions_L: Their places in their histories.
    earlier_W: What the row's first history met before the row began.
  """
  words = len(earlier_W)

  def joined(first: tuple, second: tuple) -> tuple[jax.Array, jax.Array]:
    (before, restarted), (after, restarts) = first, second
    return jnp.where(restarts, 0, before) | after, restarted | restarts

  items_Lx1, slot_Lx1 = items_L[:, None], jnp.arange(len(items_L))[:, None]
  bit_Lx1 = jnp.uint32(1) << (items_Lx1 // words).astype(jnp.uint32)
  own_LxW = jnp.where(jnp.arange(words) == items_Lx1 % words, bit_Lx1, 0)
  own_LxW |= jnp.where(slot_Lx1 == 0, earlier_W, 0)
  restart_Lx1 = positions_L[:, None] == 0
  return jax.lax.associative_scan(joined, (own_LxW, restart_Lx1))[0]


def contains(sets: jax.Array, items: jax.Array) -> jax.Array:
  """Whether each of the [..., W] sets holds its one of the [...] items."""
  words = sets.shape[-1]
  word = jnp.take_along_axis(sets, (items % words)[..., None], -1)[..., 0]
  return (word >> (items // words).astype(jnp.uint32)) & 1 == 1


def contains_each(sets_LxW: jax.Array, items_S: jax.Array) -> jax.Array:
  """Returns [L, S]: whether each set holds each item."""
  words = sets_LxW.shape[-1]
  masks_S = jnp.uint32(1) << (items_S // words).astype(jnp.uint32)
  return sets_LxW[:, items_S % words] & masks_S != 0


def unpack(sets: jax.Array) -> jax.Array:
  """Turns [..., W] words into [..., 32 W] booleans, by item."""
  return _bits(sets).reshape(*sets.shape[:-1], -1)


def of_shard(sets: jax.Array, num_items: int) -> jax.Array:
  """Keeps this shard's items, and numbers them as it does."""
  if shards.count() == 1:
    return sets
  return pack(shards.columns(unpack(sets), num_items))


def pack(members: jax.Array) -> jax.Array:
  """The inverse of `unpack`."""
  padding = [(0, 0)] * (members.ndim - 1) + [(0, -members.shape[-1] % BITS)]
  bits = jnp.pad(members, padding).reshape(*members.shape[:-1], BITS, -1)
  shifts = jnp.arange(BITS, dtype=jnp.uint32)[:, None]
  return (bits.astype(jnp.uint32) << shifts).sum(-2)


def without(values: jax.Array, sets: jax.Array) -> jax.Array:
  """Zeroes each set's items in [..., 32 W] values."""
  kept = jnp.where(_bits(sets), 0, values.reshape(*sets.shape[:-1], BITS, -1))
  # Fused with the reshape, the loop would divide by W at every element.
  return jax.lax.optimization_barrier(kept).reshape(values.shape)


def _bits(sets: jax.Array) -> jax.Array:
  masks = jnp.uint32(1) << jnp.arange(BITS, dtype=jnp.uint32)
  return sets[..., None, :] & masks[:, None] != 0
