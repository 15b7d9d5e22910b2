"""The result of `compare`, and its table."""

import dataclasses
from typing import Any

from ppd_jax.reports import tabular

_SMALLEST_P = 0.001


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
  """One run, or several that differ only in their seed.

  Attributes:
    name: Their folder, or what their folders' names start with.
    model: The model, and the flags that tell it from others of its kind.
    workdirs: Their folders.
    mean: Each metric's mean over the seeds.
    spread: Its sample standard deviation over them; None for one seed.
    seconds: The mean training time.
    cut_short: Whether the time cap stopped any of them.
  """

  name: str
  model: str
  workdirs: list[str]
  mean: dict[str, float]
  spread: dict[str, float | None]
  seconds: float
  cut_short: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Test:
  """A paired t-test over users of the row `first` minus the row `second`."""

  first: str
  second: str
  difference: float
  standard_error: float
  p: float
  p_holm: float


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(tabular.Tabulated):
  """What `ppd_jax.compare` returns.

  Attributes:
    split: "test" or "validation".
    users: How many were scored.
    protocol: As in every run.
    filter_seen: Likewise.
    metrics: The metrics shown. The first is the one tested.
    rows: The systems, in the order given.
    reference: The name of the row that the table sets the others against.
    tests: Every test that the correction covers.
  """

  split: str
  users: int
  protocol: str
  filter_seen: bool
  metrics: list[str]
  rows: list[Row]
  reference: str
  tests: list[Test]

  def records(self) -> list[dict[str, Any]]:
    records = []
    for row in self.rows:
      record: dict[str, Any] = {
        "run": row.name,
        "model": row.model,
        "split": self.split,
        "seeds": len(row.workdirs),
      }
      for name in self.metrics:
        record |= {name: row.mean[name], f"{name}_sd": row.spread[name]}
      test = self._test_of(row)
      records.append(
        record
        | {
          "difference": test and test.difference,
          "standard_error": test and test.standard_error,
          "p": test and test.p,
          "p_holm": test and test.p_holm,
          "seconds": row.seconds,
          "cut_short": row.cut_short,
        }
      )
    return records

  def table(self) -> tabular.Table:
    columns = {
      "Run": [row.name for row in self.rows],
      "Model": [row.model for row in self.rows],
    }
    notes = []
    if any(len(row.workdirs) > 1 for row in self.rows):
      columns["Seeds"] = [str(len(row.workdirs)) for row in self.rows]
      notes.append("± is the standard deviation over seeds.")
    for name in self.metrics:
      columns[tabular.metric_name(name)] = self._scores(name)
    if self.tests:
      tests = [self._test_of(row) for row in self.rows]
      columns["Difference"] = [
        f"{test.difference:+.4f}" if test else "" for test in tests
      ]
      columns["p"] = [_p_value(test.p_holm) if test else "" for test in tests]
      notes.append(self._about_tests())
    columns["Training"] = [
      tabular.duration(row.seconds, row.cut_short) for row in self.rows
    ]
    return tabular.Table(
      title=(
        f"{self.split.title()}: {self.users:,} users, {self.protocol}, seen "
        f"items {'filtered' if self.filter_seen else 'kept'}."
      ),
      header=list(columns),
      rows=list(zip(*columns.values(), strict=True)),
      labels=2,
      notes=notes,
    )

  def _test_of(self, row: Row) -> Test | None:
    """The row minus the reference; None for the reference itself."""
    for test in self.tests:
      if (test.first, test.second) == (row.name, self.reference):
        return test
      if (test.second, test.first) == (row.name, self.reference):
        return dataclasses.replace(
          test,
          first=test.second,
          second=test.first,
          difference=0 - test.difference,  # Never -0.0.
        )
    return None

  def _scores(self, name: str) -> list[str]:
    best = max(row.mean[name] for row in self.rows)
    cells = []
    for row in self.rows:
      cell = f"{row.mean[name]:.4f}"
      if row.spread[name] is not None:
        cell += f" ± {row.spread[name]:.4f}"
      wins = row.mean[name] == best and len(self.rows) > 1
      cells.append(tabular.Bold(cell) if wins else cell)
    return cells

  def _about_tests(self) -> str:
    count = len(self.tests)
    corrected = f", Holm-corrected for {count} comparisons" if count > 1 else ""
    return (
      f"The difference is in {tabular.metric_name(self.metrics[0])}, from "
      f"{self.reference}; p is from a paired t-test over users{corrected}."
    )


def _p_value(p: float) -> str:
  return f"<{_SMALLEST_P}" if p < _SMALLEST_P else f"{p:.3f}"
