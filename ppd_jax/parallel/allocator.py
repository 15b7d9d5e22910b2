"""Tunes the C allocator for steps that free and refill large buffers."""

import ctypes
import os
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


def keep_freed_memory() -> None:
  """Stops glibc from returning each step's large buffers to the system.

  Faulting them in again took a quarter of a wide model's step.
  """
  tuned = any(name.startswith("MALLOC_") for name in os.environ)
  if platform.libc_ver()[0] == "glibc" and not tuned:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TOP_PAD, 2**26)
    mallopt(_M_TRIM_THRESHOLD, 2**30)
