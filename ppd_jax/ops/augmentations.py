"""The five edits of a history in CL4SRec and CoSeRec; `jax.vmap` them.

Each takes a row whose first `count` slots are events, and a uniform random word
for each slot. It returns the new row and count, and assumes room for them.
Shapes: L slots, N items.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

# Stands for a hidden item.
MASK = -1

Edited = tuple[jax.Array, jax.Array]


def share_of(count: jax.Array, ratio: float) -> jax.Array:
  """floor(ratio * count), where float32 would put 0.7 * 10 below 7."""
  return (ratio * count + 1e-3).astype(int)


def ranks(words_L: jax.Array, among_L: jax.Array) -> jax.Array:
  """A uniform order of the slots `among_L`, from 0."""
  slot_L = jnp.arange(len(words_L))
  ahead_LxL = jnp.where(
    slot_L < slot_L[:, None],
    words_L <= words_L[:, None],
    words_L < words_L[:, None],
  )
  return (ahead_LxL & among_L).sum(-1)


def run_start(word: jax.Array, count: jax.Array, size: ArrayLike) -> jax.Array:
  """Where a uniformly placed run of `size` of `count` events starts."""
  places = jnp.maximum(count - size + 1, 1)
  return (word % places.astype(jnp.uint32)).astype(int)


def _some(words_L: jax.Array, count: jax.Array, size: jax.Array) -> jax.Array:
  events_L = jnp.arange(len(words_L)) < count
  return events_L & (ranks(words_L, events_L) < size)


def crop(
  items_L: jax.Array, count: jax.Array, words_L: jax.Array, ratio: float
) -> Edited:
  """Keeps a run of that share of the events, and at least one: Eq. (2)."""
  size = jnp.clip(share_of(count, ratio), 1, count)
  return jnp.roll(items_L, -run_start(words_L[0], count, size)), size


def mask(
  items_L: jax.Array, count: jax.Array, words_L: jax.Array, ratio: float
) -> Edited:
  """Hides that share of the events: Eq. (3)."""
  hidden_L = _some(words_L, count, share_of(count, ratio))
  return jnp.where(hidden_L, MASK, items_L), count


def reorder(
  items_L: jax.Array, count: jax.Array, words_L: jax.Array, ratio: float
) -> Edited:
  """Shuffles a run of that share of the events: Eq. (4)."""
  slot_L, size = jnp.arange(len(items_L)), share_of(count, ratio)
  start = run_start(words_L[0], count, size)
  run_L = (slot_L >= start) & (slot_L < start + size)
  moved_L = jnp.where(run_L, start + ranks(words_L, run_L), slot_L)
  return items_L.at[moved_L].set(items_L), count


def substitute(
  items_L: jax.Array,
  count: jax.Array,
  words_L: jax.Array,
  ratio: float,
  correlates_N: jax.Array,
) -> Edited:
  """Swaps that share, and at least one, for their correlates: Eq. (5)."""
  chosen_L = _some(words_L, count, jnp.maximum(share_of(count, ratio), 1))
  return jnp.where(chosen_L, correlates_N[items_L], items_L), count


def insert(
  items_L: jax.Array,
  count: jax.Array,
  words_L: jax.Array,
  ratio: float,
  correlates_N: jax.Array,
) -> Edited:
  """Puts its correlate before that share, and at least one: Eq. (6)."""
  chosen_L = _some(words_L, count, jnp.maximum(share_of(count, ratio), 1))
  moved_L = jnp.arange(len(items_L)) + jnp.cumsum(chosen_L)
  gaps_L = jnp.where(chosen_L, moved_L - 1, len(items_L))
  edited_L = items_L.at[moved_L].set(items_L, mode="drop")
  edited_L = edited_L.at[gaps_L].set(correlates_N[items_L], mode="drop")
  return edited_L, count + chosen_L.sum()
