"""Arithmetic on arrays whose item axis is split over devices.

Inside a `shard_map`, each device along the axis MODEL holds `size` consecutive
items, and the last is padded. Anywhere else there is one shard, and all of
this comes to nothing. Shapes: N items, S of them in a shard.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

DATA, MODEL = "data", "model"


def count(axis: str = MODEL) -> int:
  mesh = jax.sharding.get_abstract_mesh()
  return mesh.shape[axis] if axis in mesh.manual_axes else 1


def size(num_items: int, shards: int | None = None) -> int:
  return -(-num_items // (shards or count()))


def first(size: int, axis: str = MODEL) -> Any:
  """The index of this device's first row, when each has `size` of them."""
  return jax.lax.axis_index(axis) * size if count(axis) > 1 else 0


def local(indices: jax.Array, size: int, axis: str = MODEL) -> jax.Array:
  """Maps indices to this device's rows; others' become `size`, past the end."""
  rows = indices - first(size, axis)
  return jnp.where((rows >= 0) & (rows < size), rows, size)


def columns(array_xN: jax.Array, num_items: int) -> jax.Array:
  """This shard's part of the last axis of an array that every device holds."""
  own = size(num_items)
  padding = [(0, 0)] * (array_xN.ndim - 1) + [(0, own * count() - num_items)]
  whole = jnp.pad(array_xN[..., :num_items], padding)
  return jax.lax.dynamic_slice_in_dim(whole, first(own), own, -1)


def real(num_items: int) -> jax.Array:
  """[S] whether each of this shard's rows is an item, and not padding."""
  own = size(num_items)
  return first(own) + jnp.arange(own) < num_items


def over(reduce: Callable[..., Any], values: Any, axis: str = MODEL) -> Any:
  """Applies a collective such as `jax.lax.psum`, if the axis is split."""
  return reduce(values, axis) if count(axis) > 1 else values


def take(table_Sx: jax.Array, items: jax.Array) -> jax.Array:
  """Gives every shard these items' rows, by summing what each one holds."""
  if count() == 1:
    return table_Sx[items]
  own = table_Sx.at[local(items, len(table_Sx))].get(mode="fill", fill_value=0)
  fixed = jax.lax.stop_gradient(own)
  # Every shard computes the whole gradient of the rows, so none is summed.
  return jax.lax.psum(fixed, MODEL) + (own - fixed)


def added(items_Bx: jax.Array, values_Bx: jax.Array, size: int) -> jax.Array:
  """Sums each row's values by item, into this shard's [B, S] columns."""
  return jax.vmap(
    lambda at, values: jnp.zeros(size).at[at].add(values, mode="drop")
  )(local(items_Bx, size), values_Bx)


def logsumexp(values_xS: jax.Array) -> jax.Array:
  """Over the last axis of all shards, which is kept. It has no gradient."""
  top = over(jax.lax.pmax, values_xS.max(-1, keepdims=True))
  total = jnp.exp(values_xS - top).sum(-1, keepdims=True)
  return top + jnp.log(over(jax.lax.psum, total))
