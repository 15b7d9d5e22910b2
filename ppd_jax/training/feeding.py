"""Lays training batches over the mesh. Each host builds only its own rows."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ppd_jax.data.batchers import Batcher
from ppd_jax.data.batches import ROWS_SHARING_A_SAMPLE, Batch
from ppd_jax.ops import hardware
from ppd_jax.ops.shards import DATA
from ppd_jax.parallel.meshes import Mesh

# On CPU, rows go through the model a few at a time, to stay in cache.
_CPU_SLOTS = 800
# Each turn also goes over any dense item table, which takes targets to repay.
_CPU_TARGETS = 8
_CPU_ITEMS_A_SLOT = 6


def feed(
  batcher: Batcher,
  numbers: Sequence[int],
  mesh: Mesh,
  *,
  steps: int,
  dense_items: int,
  at_once: bool,
) -> Batch:
  """Stacks batches as [steps, groups, rows], with the groups over `data`.

  Any rows that this adds are empty, and change no sum.

  Args:
    batcher: Builds them.
    numbers: Their step numbers.
    mesh: Where they go.
    steps: Room for this many, which may be more.
    dense_items: The rows of a gradient that every group pays for.
    at_once: Whether each device must have a single group.
  """
  parts = mesh.shape[DATA]
  share = _whole_samples(-(-batcher.rows // parts))
  own = [
    part
    for part, devices in enumerate(mesh.devices)
    if any(device.process_index == jax.process_index() for device in devices)
  ]
  first, span = own[0], own[-1] + 1 - own[0]
  wanted = slice(first * share, (first + span) * share)
  batches = [batcher(number, wanted) for number in numbers]
  length, targets = batches[0].items.shape[1], batches[0].targets.shape[1]
  slots = max(_CPU_SLOTS, dense_items // _CPU_ITEMS_A_SLOT)
  most = max(slots // length, _CPU_TARGETS // targets, 1)
  turns = hardware.choose(
    cpu=1 if at_once else -(-share // most), accelerator=1
  )
  size = _whole_samples(-(-share // turns))
  turns = -(-share // size)
  row = np.arange(len(batches[0].items))
  sharding = jax.NamedSharding(mesh, jax.P(None, DATA))

  def placed(*arrays: np.ndarray) -> jax.Array:
    rest = arrays[0].shape[1:]
    padded = np.zeros((steps, span, turns * size, *rest), arrays[0].dtype)
    padded[: len(arrays), row // share, row % share] = arrays

    def piece(index: Any) -> np.ndarray:
      part = (index[1].start or 0) // turns - first
      return padded[:, part].reshape(steps, turns, size, *rest)

    shape = (steps, parts * turns, size, *rest)
    return jax.make_array_from_callback(shape, sharding, piece)

  return jax.tree.map(placed, *batches)


def _whole_samples(rows: int) -> int:
  return rows + -rows % ROWS_SHARING_A_SAMPLE
