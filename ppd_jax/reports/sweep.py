"""Draws a study: its metric against each setting, as SVG and as a page."""

import collections
from collections.abc import Callable
import math
from typing import Any, NamedTuple

from ppd_jax import files, flagfiles
from ppd_jax.experiments.space import Range, Values
from ppd_jax.experiments.study import CHART, PAGE, Study
from ppd_jax.reports import drawing, tabular

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


class Dot(NamedTuple):
  across: float  # From 0 to 1.
  score: float
  best: bool
  hint: str


class Series(NamedTuple):
  name: str
  colour: str
  dots: list[Dot]


class Panel(NamedTuple):
  """One setting's chart. `marks` are labels by their place across it."""

  name: str
  marks: dict[float, str]
  series: list[Series]
  joined: bool


def write(study: Study) -> None:
  values = {
    "panels": panels(study),
    "metric": f"Validation {tabular.metric_name(study.metrics[0])}",
    "scores": [study.score(trial) for trial in study.complete],
    "table": study.table(),
    "best": study.trials.index(study.best),
  }
  for name, template in ((CHART, "sweep_chart.html"), (PAGE, "sweep.html")):
    with files.replacing(study.workdir / name) as file:
      file.write(f"{drawing.fill(template, **values)}\n".encode())


def panels(study: Study) -> list[Panel]:
  varied = [
    name
    for name, values in study.space.items()
    if isinstance(values, Range) or len(values) > 1
  ] or list(study.space)
  numeric = [name for name in varied if _numeric(study.space[name])]
  # In a grid, a word such as the model makes a line in the numbers' charts.
  drawn = numeric if study.grid and numeric else varied
  return [_panel(study, name, varied) for name in drawn]


def _panel(study: Study, name: str, varied: list[str]) -> Panel:
  others = [other for other in varied if other != name and study.grid]
  across, marks = _axis(study.space[name])
  lines = collections.defaultdict(list)
  for trial in study.complete:
    settings, score = trial.settings, study.score(trial)
    label = " ".join(f"{k}={flagfiles.spelt(settings[k])}" for k in others)
    hint = f"Trial {trial.number}: {score:.4f}"
    lines[label].append(
      Dot(across(settings[name]), score, trial is study.best, hint)
    )
  legible = len(lines) <= len(_COLOURS)
  shown = lines if legible else {"": [d for v in lines.values() for d in v]}
  return Panel(
    name,
    {across(mark): _short(mark) for mark in marks},
    [
      Series(label, colour, sorted(dots))
      for (label, dots), colour in zip(shown.items(), _COLOURS, strict=False)
    ],
    joined=study.grid and legible and _numeric(study.space[name]),
  )


def _axis(values: Values) -> tuple[Callable[[Any], float], list[Any]]:
  """Where a value lies from 0 to 1, and the values to label."""
  if not isinstance(values, Range):
    listed = sorted(values) if _numeric(values) else values
    return lambda value: (listed.index(value) + 0.5) / len(listed), listed
  scale: Callable[[float], float] = math.log if values.log else float
  low, high = scale(values.low), scale(values.high)
  middle = math.exp((low + high) / 2) if values.log else (low + high) / 2
  middle = round(middle) if isinstance(values.low, int) else middle
  return (
    lambda value: 0.05 + 0.9 * (scale(value) - low) / (high - low),
    [values.low, float(f"{middle:.3g}"), values.high],
  )


def _numeric(values: Values) -> bool:
  return isinstance(values, Range) or all(
    type(value) in (int, float) for value in values
  )


def _short(value: Any) -> str:
  return f"{value:.4g}" if isinstance(value, float) else flagfiles.spelt(value)
