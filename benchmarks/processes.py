"""Runs what is measured in processes of its own."""

from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
import contextlib
import multiprocessing
import os
import pkgutil
import re
import subprocess
import sys
import time
from typing import Any, NamedTuple

from ppd_jax.errors import UserError

PPD_JAX = sys.executable, "-m", "ppd_jax.main"
_COMPILED = re.compile(r"Finished XLA compilation of .* in ([\d.e-]+) sec")

# In a worker, the object that it holds.
_held: Any = None


def _build(kind: str, *arguments: Any) -> None:
  global _held
  _held = pkgutil.resolve_name(kind)(*arguments)


def _ask(method: str, *arguments: Any) -> Any:
  return getattr(_held, method)(*arguments)


def _process() -> futures.Executor:
  return futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def elsewhere(function: Callable[..., Any], *given: Any, **named: Any) -> Any:
  """Keeps this process small, as its peak memory passes to its children."""
  with _process() as process:
    return process.submit(function, *given, **named).result()


class Worker(contextlib.AbstractContextManager):
  """Builds a `module:Class` in another process, and calls its methods there."""

  def __init__(self, kind: str, *arguments: Any):
    self._process = _process()
    self._process.submit(_build, kind, *arguments).result()

  def __call__(self, method: str, *arguments: Any) -> Any:
    return self._process.submit(_ask, method, *arguments).result()

  def __exit__(self, *_: Any) -> None:
    self._process.shutdown()


def resident_bytes(usage: Any) -> int:
  return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Cost(NamedTuple):
  seconds: float
  compile_seconds: float
  peak_bytes: int


def cost(
  command: Sequence[Any],
  *,
  environment: Mapping[str, str] | None = None,
  status: int = 0,
  until: str | None = None,
) -> Cost:
  """Runs a command to its end, or to a line that starts with `until`."""
  began, lines = time.perf_counter(), []
  with subprocess.Popen(
    list(map(str, command)),
    stdout=subprocess.PIPE,
    stderr=subprocess.STDOUT,
    text=True,
    env={**os.environ, "JAX_LOG_COMPILES": "1", **(environment or {})},
  ) as process:
    for line in process.stdout or ():
      lines.append(line)
      if until and line.startswith(until):
        process.kill()
        status = -9
    _, ended, usage = os.wait4(process.pid, 0)
  seconds = time.perf_counter() - began
  if os.waitstatus_to_exitcode(ended) != status:
    raise UserError(f"{process.args} failed:\n{''.join(lines[-10:])}")
  compiling = sum(map(float, _COMPILED.findall("".join(lines))))
  return Cost(seconds, compiling, resident_bytes(usage))
