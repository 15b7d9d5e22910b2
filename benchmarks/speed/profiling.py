"""A program's time in matrix products, and how fast products can be."""

import collections
from collections.abc import Callable
import pathlib
import re
import tempfile
from typing import Any

import jax
import numpy as np

from benchmarks.speed import sides

# These only hold other operations, whose time would count twice.
_HOLDERS = "while", "call", "conditional"
_PRODUCT = r" (?:dot|convolution)\(|__cublas"


def _products(program: str) -> set[str]:
  """Names the operations of an HLO text that are products, or fuse one."""
  bodies = re.findall(r"^%(\S+) .*\{\n((?:  .*\n)+)", program, re.MULTILINE)
  fused = {name for name, body in bodies if re.search(_PRODUCT, body)}
  return {
    name
    for name, rest in re.findall(r"%(\S+) =(.*)", program)
    if re.search(_PRODUCT, rest)
    or fused & {*re.findall(r"calls=%([\w.-]+)", rest)}
  }


def seconds(work: Callable[[], Any], program: Any) -> tuple[float, float]:
  """Profiles `work`, which runs this compiled program: products, and all."""
  with tempfile.TemporaryDirectory() as folder:
    with jax.profiler.trace(folder):
      work()
    (path,) = pathlib.Path(folder).rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
  spent: collections.Counter[str] = collections.Counter()
  for line in (line for plane in planes for line in plane.lines):
    for event in line.events:
      name = dict(event.stats).get("hlo_op")
      if name and not name.startswith(_HOLDERS):
        spent[name] += event.duration_ns / 1e9
  products = _products(program.as_text())
  return sum(spent[name] for name in products), spent.total()


def matmul_flops() -> float:
  size = sides.matmul_size(jax.default_backend() == "cpu")
  x = jax.device_put(np.random.default_rng(0).random((size, size), "float32"))
  return sides.matmul_flops(lambda: (x @ x).block_until_ready(), size)
