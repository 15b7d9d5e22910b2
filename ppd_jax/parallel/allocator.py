"""Tunes the C allocator for steps that free and refill large buffers."""

import ctypes
import os
import platform

# Each option's variable, its number in glibc's malloc.h, and our value.
_OPTIONS = (
  ("MALLOC_MMAP_MAX_", -4, 0),
  ("MALLOC_TOP_PAD_", -2, 2**26),
  ("MALLOC_TRIM_THRESHOLD_", -1, 2**30),
)
AS_VARIABLES = {name: str(value) for name, _, value in _OPTIONS}


def keep_freed_memory() -> None:
  """Stops glibc from returning each step's large buffers to the system.

  Faulting them in again took a quarter of a wide model's step.
  """
  tuned = any(name.startswith("MALLOC_") for name in os.environ)
  if platform.libc_ver()[0] == "glibc" and not tuned:
    for _, option, value in _OPTIONS:
      ctypes.CDLL(None).mallopt(option, value)
