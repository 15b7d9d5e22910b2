"""Rearranges rows of one history each, inside a step.

Shapes: B rows, L slots, M slots of a new row.
"""

import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch


def from_start(batch: Batch, width: int) -> tuple[jax.Array, jax.Array]:
  """Returns [B, width] items with each history first, and [B] lengths."""
  length, count_B = batch.items.shape[1], batch.valid.sum(-1)
  slot_BxM = jnp.arange(width) + length - count_B[:, None]
  return jnp.take_along_axis(batch.items, slot_BxM, 1, mode="clip"), count_B


def at_end(
  items_BxM: jax.Array, count_B: jax.Array, length: int, seeds_B: jax.Array
) -> Batch:
  """Undoes `from_start`, keeping each history's latest `length` events."""
  slot_BxL = jnp.arange(-length, 0) + count_B[:, None]
  positions_BxL = jnp.arange(-length, 0) + jnp.minimum(count_B, length)[:, None]
  valid_BxL = slot_BxL >= 0
  items_BxL = jnp.take_along_axis(items_BxM, slot_BxL * valid_BxL, 1)
  return Batch(
    items=items_BxL * valid_BxL,
    positions=positions_BxL * valid_BxL,
    valid=valid_BxL,
    opens=None,
    seeds=seeds_B,
  )


def extended(batch: Batch, item: int) -> Batch:
  """Adds one slot to each row, for an event of this item."""

  def then(array_BxL: jax.Array, last_B: jax.Array) -> jax.Array:
    return jnp.column_stack([array_BxL, last_B])

  return batch._replace(
    items=jnp.pad(batch.items, ((0, 0), (0, 1)), constant_values=item),
    positions=then(batch.positions, batch.valid.sum(-1)),
    valid=then(batch.valid, batch.valid[:, -1]),
  )


def stacked(*batches: Batch) -> Batch:
  """Joins batches of one row length, to encode them in one pass."""
  return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *batches)
