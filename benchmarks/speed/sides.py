"""The sides of the speed comparison. Each lives in a process of its own.

Workers import a side by its name, so that neither library's threads or memory
count against the other.
"""

import abc
from collections.abc import Callable
import resource
import time
from typing import Any, NamedTuple

import numpy as np

from benchmarks import processes
from benchmarks.speed.rounds import Round
from ppd_jax.config import Config
from ppd_jax.data.batches import Batch

OURS = "benchmarks.speed.our_side:Ours"
SERVED = "benchmarks.speed.served_side:Served"
TORCH = "benchmarks.speed.torch_side:Reference"


class Start(NamedTuple):
  """All that another side needs to repeat a run."""

  weights: dict[str, Any]
  warm_up: list[Batch]
  timed: list[Batch]
  config: Config


class Side(abc.ABC):
  """Warms up when it is built, and then repeats one list of batches."""

  @abc.abstractmethod
  def round(self) -> Round: ...

  @abc.abstractmethod
  def compile_seconds(self) -> float: ...

  @abc.abstractmethod
  def peak_bytes(self) -> int:
    """On an accelerator, its memory; otherwise the process's."""

  @abc.abstractmethod
  def describe(self) -> str:
    """The library, its version and its devices."""

  @abc.abstractmethod
  def matmul_flops(self) -> float:
    """FLOP/s on a large float32 product. Ask for `peak_bytes` first."""


def peak_resident_bytes() -> int:
  return processes.resident_bytes(resource.getrusage(resource.RUSAGE_SELF))


def matmul_size(on_cpu: bool) -> int:
  return 2048 if on_cpu else 8192


def matmul_flops(multiply: Callable[[], object], size: int) -> float:
  seconds = []
  for _ in range(6):
    began = time.perf_counter()
    multiply()
    seconds.append(time.perf_counter() - began)
  return 2 * size**3 / float(np.median(seconds[1:]))
