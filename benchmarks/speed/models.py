"""Every model's training step, at its defaults for each log."""

import argparse
import pathlib
import sys

from benchmarks import logs, processes
from benchmarks.speed import rounds, sides
from ppd_jax.models import registry
from ppd_jax.reports.tabular import Table


def _row(
  model: str, log: logs.Log, flags: argparse.Namespace
) -> dict[str, str]:
  print(model, file=sys.stderr)
  values = {"model": model}
  with processes.Worker(sides.OURS, log, values, 0, flags.steps) as side:
    found = [side("round") for _ in range(flags.rounds)]
    step, peak = rounds.step_seconds(found), side("peak_bytes")
    return {
      "Model": model,
      **rounds.pace(found),
      "Share of matmul": f"{side('flops') / step / side('matmul_flops'):.0%}",
      "Time in products": f"{side('share_in_products'):.0%}",
      "Waiting for batches": f"{side('share_waiting'):.1%}",
      "Compiling, s": f"{side('compile_seconds'):.0f}",
      "Peak MiB": rounds.mebibytes(peak),
    }


def measure(flags: argparse.Namespace, _: pathlib.Path) -> list[Table]:
  names = [
    name
    for name, entry in registry.MODELS.items()
    if entry.settings().batch_kind and name in (flags.only or [name])
  ]
  tables = []
  for title, data in flags.logs.items() if names else ():
    log = processes.elsewhere(logs.load, data)
    rows = [_row(name, log, flags) for name in names]
    tables.append(rounds.table(f"{title}.", rows))
  return tables
