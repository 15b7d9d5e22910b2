"""Timed rounds. The sides take turns, so that noise falls on them all."""

from collections.abc import Callable, Mapping, Sequence
import statistics
import sys
from typing import Any, NamedTuple

import numpy as np

from ppd_jax.reports.tabular import Table


class Round(NamedTuple):
  seconds: float
  steps: int
  targets: int
  loss: float


def in_turn(
  sides: Mapping[str, Callable[..., Any]], rounds: int, *request: Any
) -> dict[str, list[Any]]:
  found: dict[str, list[Any]] = {name: [] for name in sides}
  for number in range(rounds):
    print(f"Round {number + 1} of {rounds}", file=sys.stderr)
    for name, side in sides.items():
      found[name].append(side(*request))
  return found


def step_seconds(rounds: Sequence[Round]) -> float:
  return statistics.median(one.seconds / one.steps for one in rounds)


def targets_a_second(rounds: Sequence[Round]) -> float:
  return statistics.median(one.targets / one.seconds for one in rounds)


def figure(value: float) -> str:
  """Three significant digits, or all that stand before the point."""
  return f"{value:,.{np.clip(2 - np.floor(np.log10(value + 1e-9)), 0, 2):.0f}f}"


def pace(rounds: Sequence[Round]) -> dict[str, str]:
  """The columns that every table of steps begins with."""
  return {
    "ms a step": figure(1000 * step_seconds(rounds)),
    "Targets a second": f"{targets_a_second(rounds):,.0f}",
  }


def mebibytes(count: int) -> str:
  return f"{count / 2**20:,.0f}"


def table(title: str, rows: Sequence[Mapping[str, str]], *notes: str) -> Table:
  cells = [list(row.values()) for row in rows]
  return Table(title=title, header=list(rows[0]), rows=cells, notes=notes)
