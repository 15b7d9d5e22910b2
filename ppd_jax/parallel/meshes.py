"""The (data, model) mesh, and arrays on their way to it and back.

Batches are split over `data`. Arrays with a row for each item are split over
`model`, and padded to equal parts there. Hosts never see that padding.
"""

from collections.abc import Callable
import functools
import os
from typing import Any

import jax
from jax.experimental import multihost_utils
import jax.numpy as jnp
import numpy as np

from ppd_jax.errors import UserError
from ppd_jax.ops import shards
from ppd_jax.ops.shards import DATA, MODEL

Mesh = jax.sharding.Mesh

# The names of `ItemTable`'s parameters.
_ITEM_ARRAYS = ("inputs", "outputs", "biases")
# Two arrays of float32, each with two moments and a best copy.
_BYTES_A_WEIGHT = 2 * 4 * 4


@functools.cache
def mesh(table_shards: int) -> Mesh:
  return jax.make_mesh(
    (jax.device_count() // table_shards, table_shards),
    (DATA, MODEL),
    axis_types=(jax.sharding.AxisType.Auto,) * 2,
  )


@functools.cache
def one_device() -> Mesh:
  """For work so small that sharing it out would take longer than doing it."""
  return Mesh(np.array([jax.local_devices()[:1]]), (DATA, MODEL))


def table_shards(weights: int, asked: int | None) -> int:
  """Unless asked, the fewest that keep a table within half of each device."""
  devices = jax.device_count()
  divisors = [n for n in range(1, devices + 1) if devices % n == 0]
  if asked is None:
    needed = 2 * _BYTES_A_WEIGHT * weights / memory_bytes()
    return next((n for n in divisors if n >= needed), devices)
  if asked not in divisors:
    raise UserError(
      f"--table_shards={asked} must divide the number of devices, {devices}."
    )
  return asked


def memory_bytes() -> float:
  """The memory of one device. CPU devices share their host's."""
  statistics = jax.local_devices()[0].memory_stats()
  if statistics:
    return statistics["bytes_limit"]
  if not hasattr(os, "sysconf"):
    return float("inf")
  physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
  return physical / jax.local_device_count()


def by_item(path: tuple[Any, ...]) -> bool:
  """Whether a leaf of weights or optimiser state has a row for each item."""
  return bool(path) and getattr(path[-1], "key", None) in _ITEM_ARRAYS


def specs(tree: Any) -> Any:
  return jax.tree.map_with_path(
    lambda path, _: jax.P(MODEL) if by_item(path) else jax.P(), tree
  )


def shardings(tree: Any, mesh: Mesh) -> Any:
  return jax.tree.map(functools.partial(jax.NamedSharding, mesh), specs(tree))


def on_each(
  function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any
) -> Callable[..., Any]:
  """Runs `function` on each device's part; it writes its own collectives."""
  return jax.shard_map(
    function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False
  )


def put(tree: Any, mesh: Mesh, spec: jax.P) -> Any:
  """Places arrays that every host holds whole."""
  sharding = jax.NamedSharding(mesh, spec)
  if jax.process_count() == 1:
    return jax.device_put(tree, sharding)
  # Here `device_put` would first send each array round to compare it.
  return jax.tree.map(
    lambda array: jax.make_array_from_callback(
      np.shape(array), sharding, np.asarray(array).__getitem__
    ),
    tree,
  )


def argument(tree: Any, mesh: Mesh, spec: jax.P) -> Any:
  """As `put`, for one jitted call, which places on one device faster itself."""
  return tree if mesh.size == 1 else put(tree, mesh, spec)


def place(weights: Any, mesh: Mesh) -> Any:
  """Lays weights over the mesh, leaving alone those that are there."""

  def one(path: Any, array: Any, spec: jax.P) -> jax.Array:
    if getattr(getattr(array, "sharding", None), "mesh", None) == mesh:
      return array
    if by_item(path) and (extra := -len(array) % mesh.shape[MODEL]):
      array = np.pad(array, [(0, extra)] + [(0, 0)] * (array.ndim - 1))
    return put(array, mesh, spec)

  return jax.tree.map_with_path(one, weights, specs(weights))


def fetch(array: Any) -> np.ndarray:
  """Gives every host the whole of a small array."""
  if getattr(array, "is_fully_addressable", True):
    return np.asarray(array)
  return multihost_utils.process_allgather(array, tiled=True)


def to_host(weights: Any, num_items: int) -> Any:
  """The inverse of `place`. No device ever holds a whole table."""

  def one(path: Any, array: Any) -> np.ndarray:
    if by_item(path) and not getattr(array, "is_fully_addressable", True):
      mesh = array.sharding.mesh
      parts = range(mesh.shape[MODEL])
      array = np.concatenate(
        [np.asarray(_one_shard(array, n, mesh)) for n in parts]
      )
    return np.asarray(array)[:num_items] if by_item(path) else np.asarray(array)

  return jax.tree.map_with_path(one, weights)


@functools.partial(jax.jit, static_argnames="mesh")
def _one_shard(array: jax.Array, number: int, mesh: Mesh) -> jax.Array:
  def broadcast(own: jax.Array, number: jax.Array) -> jax.Array:
    return jax.lax.psum(jnp.where(shards.first(1) == number, own, 0), MODEL)

  inputs = jax.P(MODEL), jax.P()
  return on_each(broadcast, mesh, inputs, jax.P())(array, number)


def spread(
  shared_N: jax.Array, rows: int, entries: tuple[np.ndarray, ...], mesh: Mesh
) -> jax.Array:
  """Builds [rows, N] on the devices: `shared_N` in each row, plus entries.

  Args:
    shared_N: Already split over `model`.
    rows: A multiple of the mesh's `data`.
    entries: Rows, columns, and the values to add there.
    mesh: The result is split over both of its axes.
  """
  count = len(entries[0])
  room = 4 ** max((count.bit_length() + 1) // 2, 6)  # Few shapes to compile.
  padded = [
    np.zeros(room, kind) for kind in (np.int32, np.int32, shared_N.dtype)
  ]
  for array, each in zip(padded, entries, strict=True):
    array[:count] = each
  return _spread(shared_N, argument(padded, mesh, jax.P()), rows, mesh)


@functools.partial(jax.jit, static_argnames=("rows", "mesh"))
def _spread(
  shared_N: jax.Array, entries: Any, rows: int, mesh: Mesh
) -> jax.Array:
  def fill(shared_S: jax.Array, entries: Any) -> jax.Array:
    height = rows // mesh.shape[DATA]
    row, column, values = entries
    at = shards.local(row, height, DATA), shards.local(column, len(shared_S))
    return jnp.tile(shared_S, (height, 1)).at[at].add(values, mode="drop")

  inputs = jax.P(MODEL), jax.P()
  return on_each(fill, mesh, inputs, jax.P(DATA, MODEL))(shared_N, entries)


def put_by_item(
  values_N: np.ndarray, mesh: Mesh, padding: int = 0
) -> jax.Array:
  """Splits one value an item over `model`."""
  extra = 0, -len(values_N) % mesh.shape[MODEL]
  padded = np.pad(values_N, extra, constant_values=padding)
  return put(padded, mesh, jax.P(MODEL))
