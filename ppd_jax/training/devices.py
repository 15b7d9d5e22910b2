"""The device mesh, and how batches are laid over it."""

from collections.abc import Sequence
import contextlib
import os

import jax
import numpy as np

from ppd_jax.data.batches import ROWS_SHARING_A_SAMPLE, Batch
from ppd_jax.ops import hardware
from ppd_jax.training import allocator

DATA = "data"

_MOST_CPU_DEVICES = 8
# On CPU, rows go through the model a few at a time, to stay in cache.
_CPU_SLOTS = 800
# Each turn also goes over the whole item table, which takes targets to repay.
_CPU_TARGETS = 8
_CPU_ITEMS_A_SLOT = 6


def prepare() -> None:
  """Sets JAX up for speed, leaving alone whatever the user has set.

  Small models use CPU cores better as a device each than as one thread pool.
  """
  allocator.keep_freed_memory()
  if not jax.config.values["jax_compilation_cache_dir"]:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(cache, "ppd_jax", "compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
  flags = os.environ.get("XLA_FLAGS", "")
  if "vector_width" not in flags:
    # XLA stops at 256 bits by default, even where AVX-512 is at hand.
    os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_prefer_vector_width=512"
  if (
    jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in flags
  ):
    # JAX refuses once it has computed anything; one device is then fine.
    with contextlib.suppress(RuntimeError):
      jax.config.update("jax_num_cpu_devices", min(_cores(), _MOST_CPU_DEVICES))


def _cores() -> int:
  if hasattr(os, "sched_getaffinity"):
    return len(os.sched_getaffinity(0))
  return os.cpu_count() or 1


def data_mesh() -> jax.sharding.Mesh:
  return jax.make_mesh(
    (jax.device_count(),), (DATA,), axis_types=(jax.sharding.AxisType.Auto,)
  )


def replicated(mesh: jax.sharding.Mesh) -> jax.NamedSharding:
  return jax.NamedSharding(mesh, jax.P())


def shard(
  batches: Sequence[Batch],
  mesh: jax.sharding.Mesh,
  num_items: int,
  *,
  steps: int,
  at_once: bool = False,
) -> Batch:
  """Stacks batches as [steps, groups, rows], with the groups over the devices.

  Any rows that this adds are empty, and change no sum. `at_once` gives each
  device a single group.
  """
  rows, length = batches[0].items.shape
  per_device = -(-rows // mesh.size)
  targets = batches[0].targets.shape[1]
  slots = max(_CPU_SLOTS, num_items // _CPU_ITEMS_A_SLOT)
  most = max(slots // length, _CPU_TARGETS // targets, 1)
  turns = hardware.choose(cpu=-(-per_device // most), accelerator=1)
  size = per_device if at_once else -(-per_device // turns)
  size += -size % ROWS_SHARING_A_SAMPLE
  groups = -(-per_device // size) * mesh.size

  def grouped(*arrays: np.ndarray) -> np.ndarray:
    rest = arrays[0].shape[1:]
    padded = np.zeros((steps, groups * size, *rest), arrays[0].dtype)
    padded[: len(arrays), :rows] = arrays
    return padded.reshape(steps, groups, size, *rest)

  return jax.device_put(
    jax.tree.map(grouped, *batches), jax.NamedSharding(mesh, jax.P(None, DATA))
  )


def memory_bytes() -> float:
  """The memory that each device's copy of the train state must fit in."""
  statistics = jax.local_devices()[0].memory_stats()
  if statistics:
    return statistics["bytes_limit"]
  if not hasattr(os, "sysconf"):
    return float("inf")
  physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
  return physical / jax.local_device_count()
