"""Times PPD+ training beside the torch reference, and prints a Markdown table.

    python -m benchmarks.speed

Every side starts from the same parameters and takes the same number of steps,
since the cost of the PCA follows the segments that the weights produce. The
sides then take turns at timed rounds, so that a slow spell of the machine
falls on them all. Compilation is cold, unless JAX_COMPILATION_CACHE_DIR or
TORCHINDUCTOR_CACHE_DIR names a cache.
"""

import argparse
from collections.abc import Callable, Sequence
from concurrent import futures
import contextlib
import dataclasses
import multiprocessing
import os
import statistics
import sys
import tempfile
from typing import Any

from benchmarks import logs, sides
from ppd_jax.config import SplitSettings
from ppd_jax.data.options import ReadSettings
from ppd_jax.errors import UserError

_PLAIN_ADAM = {
  "learning_rate": 1e-3,
  "schedule": "constant",
  "weight_decay": 0.0,
  "beta2": 0.999,
}
_EAGER, _COMPILED = "torch, eager", "torch.compile"
_FULL, _CAUSAL = "ppd_jax, paper settings", "ppd_jax, defaults (causal)"

# In a worker, the side that it holds.
_side: sides.Side | None = None


def _build(kind: Callable[..., sides.Side], *arguments: Any) -> None:
  global _side
  _side = kind(*arguments)


def _ask(method: str) -> Any:
  return getattr(_side, method)()


def _process() -> futures.Executor:
  return futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _elsewhere(function: Callable[..., Any], *arguments: Any) -> Any:
  """Keeps this process small, as its peak memory passes to its children."""
  with _process() as process:
    return process.submit(function, *arguments).result()


def _paper_settings() -> dict[str, Any]:
  from benchmarks import torch_reference

  return torch_reference.SETTINGS | _PLAIN_ADAM


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
  name: str
  work: sides.Work
  rounds: Sequence[sides.Round]
  compile_seconds: float
  peak_bytes: int

  @property
  def seconds(self) -> float:
    return statistics.median(one.seconds for one in self.rounds)

  @property
  def targets_a_second(self) -> float:
    return self.work.targets / self.seconds


def measure(
  log: logs.Log, flags: argparse.Namespace
) -> tuple[list[Result], dict[str, float]]:
  """Returns each side's result, and each library's matmul FLOP/s."""
  shape = {"dim": flags.dim, "max_len": flags.max_len}
  paper = _elsewhere(_paper_settings) | shape | {"batch_size": flags.prefixes}
  with contextlib.ExitStack() as stack:
    workers: dict[str, futures.Executor] = {}

    def add(name: str, *recipe: Any) -> None:
      print(f"Warming up: {name}", file=sys.stderr)
      workers[name] = stack.enter_context(_process())
      workers[name].submit(_build, *recipe).result()

    def ask(name: str, method: str) -> Any:
      return workers[name].submit(_ask, method).result()

    add(_FULL, sides.Ours, log, paper, flags.warm_up, flags.steps)
    add(_CAUSAL, sides.Ours, log, shape, flags.warm_up, flags.steps)
    start = ask(_FULL, "start")
    rivals = [_EAGER] if flags.skip_compile else [_EAGER, _COMPILED]
    for name in rivals:
      add(name, sides.Reference, start, name == _COMPILED)

    rounds: dict[str, list] = {name: [] for name in (*rivals, _FULL, _CAUSAL)}
    for number in range(flags.rounds):
      print(f"Round {number + 1} of {flags.rounds}", file=sys.stderr)
      for name, done in rounds.items():
        done.append(ask(name, "round"))
    results = [
      Result(
        name=name,
        work=ask(_FULL if name in rivals else name, "work"),
        rounds=done,
        compile_seconds=ask(name, "compile_seconds"),
        peak_bytes=ask(name, "peak_bytes"),
      )
      for name, done in rounds.items()
    ]
    return results, {
      ask(name, "describe"): ask(name, "matmul_flops")
      for name in (_EAGER, _FULL)
    }


def report(results: Sequence[Result], matmuls: dict[str, float]) -> str:
  rival = max(
    result.targets_a_second
    for result in results
    if result.name in (_EAGER, _COMPILED)
  )
  ceiling = max(matmuls.values())

  def cells(result: Result) -> dict[str, str]:
    steps, targets, flops = result.work
    spans = [1000 * one.seconds / steps for one in result.rounds]
    cuts = statistics.mean(one.cuts_per_history for one in result.rounds)
    return {
      "Side": result.name,
      "ms a step (range)": (
        f"{statistics.median(spans):.1f} ({min(spans):.1f} to {max(spans):.1f})"
      ),
      "Targets a step": f"{targets / steps:,.0f}",
      "Targets a second": f"{result.targets_a_second:,.0f}",
      "Against the faster torch": f"{result.targets_a_second / rival:.2f}x",
      "Useful FLOP/s over matmul": f"{flops / result.seconds / ceiling:.0%}",
      "Cuts a history": f"{cuts:.1f}",
      "Last loss": f"{result.rounds[-1].loss:.3f}",
      "Compile, s": f"{result.compile_seconds:.1f}",
      "Peak MiB": f"{result.peak_bytes / 2**20:,.0f}",
    }

  rows = [cells(result) for result in results]
  table = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
  speeds = (f"{f / 1e9:,.0f} GFLOP/s in {name}" for name, f in matmuls.items())
  return "\n".join(
    [
      *(f"| {' | '.join(row)} |" for row in table),
      "",
      f"A large float32 matmul: {'; '.join(speeds)}.",
    ]
  )


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
  parser = argparse.ArgumentParser(
    prog="python -m benchmarks.speed",
    description=__doc__,
    formatter_class=argparse.RawDescriptionHelpFormatter,
  )
  parser.add_argument("--data", help="Default: simulated, of ML-1M's shape.")
  parser.add_argument(
    "--skip_compile",
    action="store_true",
    help="Leave out torch.compile, which takes minutes and a C++ compiler.",
  )
  for name, default, least, meaning in (
    ("format", "auto", None, "As for training"),
    ("min_count", 1, 1, "As for training"),
    ("protocol", "ppd", None, "As for training"),
    ("dim", 128, 2, "Width of item vectors"),
    ("max_len", 200, 2, "The most events in a row"),
    ("prefixes", 128, 1, "Rows a step under the paper's settings"),
    ("warm_up", 12, 0, "Steps before one untimed round"),
    ("steps", 12, 1, "Steps a round"),
    ("rounds", 3, 3, "Timed rounds"),
  ):
    parser.add_argument(
      f"--{name}",
      type=str if least is None else _at_least(least),
      default=default,
      help=f"{meaning}. Default: {default}.",
    )
  return parser.parse_args(arguments)


def _at_least(least: int) -> Callable[[str], int]:
  def integer(text: str) -> int:
    if int(text) < least:
      raise argparse.ArgumentTypeError(f"must be at least {least}")
    return int(text)

  return integer


def main(arguments: Sequence[str] | None = None) -> None:
  flags = _parse(arguments)
  # The sides share one GPU, most of which JAX would claim at once.
  os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
  with tempfile.TemporaryDirectory() as cache:
    for variable in ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
      os.environ.setdefault(variable, os.path.join(cache, variable.lower()))
    try:
      read = ReadSettings(format=flags.format, min_count=flags.min_count)
      split = SplitSettings(protocol=flags.protocol)
      log = _elsewhere(logs.load, flags.data, read, split)
      results, matmuls = measure(log, flags)
    except UserError as error:
      sys.exit(str(error))
  print(
    f"{flags.data or 'Simulated log'}: {len(log.train):,} users, "
    f"{log.num_items:,} items, {log.train.lengths.sum():,} training events; "
    f"d {flags.dim}, up to {flags.max_len} events a row. Median of "
    f"{flags.rounds} rounds of {flags.steps} steps, after "
    f"{flags.warm_up + flags.steps} untimed.\n"
  )
  print(report(results, matmuls))


if __name__ == "__main__":
  main()
