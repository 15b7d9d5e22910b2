"""Row-sparse updates: the optimiser sees only the item rows that a step read.

A row that was not read keeps its weights and moments, and does not decay.
Shapes: S rows of a shard, U lookups over all devices.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppd_jax.ops import shards
from ppd_jax.parallel import meshes

Name = tuple[str, str]  # A table, and one of its arrays.


class Rows(NamedTuple):
  """Distinct rows and their gradients. Spare places hold S, past the end."""

  at_U: jax.Array
  gradients_Ux: jax.Array


def _name(path: tuple[Any, ...]) -> Name:
  return path[-2].key, path[-1].key


def nudges(params: Any, read: Any) -> Any:
  """Zeros to add to each lookup in `read`; see `ItemTable`."""

  def zeros(path: Any, items: Any) -> jax.Array:
    table_Sx = params[path[0].key][path[1].key]
    return jnp.zeros(items.shape + table_Sx.shape[1:])

  return jax.tree.map_with_path(zeros, read)


def merge(params: Any, items: Any, gradients: Any) -> dict[Name, Rows]:
  """Sums the gradients of each row, over all lookups and devices.

  Args:
    params: This device's parameters.
    items: By table and array, the items of each lookup.
    gradients: Beside `items`, the gradients of the rows that were read.
  """
  merged = {}
  for path, table_Sx in jax.tree.leaves_with_path(params):
    if meshes.by_item(path):
      table, array = _name(path)
      merged[table, array] = _merge(
        table_Sx,
        items.get(table, {}).get(array, ()),
        gradients.get(table, {}).get(array, ()),
      )
  return merged


def _merge(table_Sx: jax.Array, items: Any, gradients: Any) -> Rows:
  size, *rest = table_Sx.shape
  if not items:
    return Rows(jnp.array([size]), jnp.zeros((1, *rest)))
  own = shards.local(jnp.concatenate([each.ravel() for each in items]), size)
  values = jnp.concatenate([each.reshape(-1, *rest) for each in gradients])
  at_U = jax.lax.all_gather(own, shards.DATA, tiled=True)
  # One lookup stands for each row; finding it this way needs no sort.
  chosen_S = (
    jnp.zeros(size, int).at[at_U].max(jnp.arange(len(at_U)), mode="drop")
  )
  place = chosen_S.at[own].get(mode="fill", fill_value=len(at_U))
  sums_Ux = jax.lax.psum(
    jax.ops.segment_sum(values, place, len(at_U)), shards.DATA
  )
  # Padding reads rows too, but gives them no gradient.
  moved_U = sums_Ux.reshape(len(at_U), -1).any(1)
  return Rows(jnp.where(moved_U, at_U, size), sums_Ux)


def without_tables(tree: Any) -> Any:
  return jax.tree.map_with_path(
    lambda path, leaf: jnp.zeros(0) if meshes.by_item(path) else leaf, tree
  )


def with_gradients(gradients: Any, rows: dict[Name, Rows]) -> Any:
  def one(path: Any, leaf: jax.Array) -> jax.Array:
    return rows[_name(path)].gradients_Ux if meshes.by_item(path) else leaf

  return jax.tree.map_with_path(one, gradients)


def gather(tree: Any, rows: dict[Name, Rows]) -> Any:
  """Cuts each item array of `tree` down to the rows that move."""

  def one(path: Any, leaf: jax.Array) -> jax.Array:
    if not meshes.by_item(path):
      return leaf
    return leaf.at[rows[_name(path)].at_U].get(mode="clip")

  return jax.tree.map_with_path(one, tree)


def scatter(tree: Any, moved: Any, rows: dict[Name, Rows]) -> Any:
  """The inverse of `gather`, in place if `tree` was donated."""

  def one(path: Any, leaf: jax.Array, new: jax.Array) -> jax.Array:
    if not meshes.by_item(path):
      return new
    return leaf.at[rows[_name(path)].at_U].set(new, mode="drop")

  return jax.tree.map_with_path(one, tree, moved)
