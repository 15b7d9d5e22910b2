"""Fills the templates, and works out what their charts need."""

from collections.abc import Sequence
import math
from typing import Any

import jinja2

from ppd_jax.terminal import printable


def ticks(values: Sequence[float]) -> list[float]:
  """A few round, evenly spaced numbers that enclose the values."""
  low, high = min(values), max(values)
  least = ((high - low) or abs(high) or 1) / 4
  unit = 10 ** math.floor(math.log10(least))
  step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= least)
  first = math.floor(low / step)
  last = max(math.ceil(high / step), first + 1)
  return [n * step for n in range(first, last + 1)]


def _finish(value: Any) -> Any:
  # Not `isinstance`: a macro's output is a kind of str, and has line breaks.
  if type(value) is str:
    return printable(value)
  return round(value, 2) if isinstance(value, float) else value


_TEMPLATES = jinja2.Environment(
  loader=jinja2.PackageLoader("ppd_jax.reports", ""),
  autoescape=True,
  undefined=jinja2.StrictUndefined,
  finalize=_finish,
  trim_blocks=True,
  lstrip_blocks=True,
)
_TEMPLATES.filters.update(ticks=ticks, shown=format)


def fill(template: str, **values: Any) -> str:
  return _TEMPLATES.get_template(template).render(values)
