"""Sets JAX up, before it starts."""

import contextlib
import os

import jax

from ppd_jax.parallel import allocator

_MOST_CPU_DEVICES = 8


def prepare() -> None:
  """Sets JAX up for speed, leaving alone whatever the user has set.

  Small models use CPU cores better as a device each than as one thread pool.
  """
  allocator.keep_freed_memory()
  if not jax.config.values["jax_compilation_cache_dir"]:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(cache, "ppd_jax", "compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
  if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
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
