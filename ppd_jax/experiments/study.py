"""The result of `tune`, and its table."""

import dataclasses
from typing import Any, Literal

from etils import epath

from ppd_jax import flagfiles
from ppd_jax.experiments.space import Space
from ppd_jax.reports import tabular

BEST_FLAGS = "best.flags"
PAGE = "study.html"
CHART = "study.svg"


@dataclasses.dataclass(kw_only=True)
class Trial:
  """One run of a study.

  Attributes:
    number: Its place in the study, from 0.
    settings: Its value of each setting searched.
    state: How it ended.
    curve: Validation NDCG@10 after each epoch.
    validation: Its metrics, once it is complete.
    seconds: Its training time, once it is complete.
    share_kept: The share of events that it kept, if its model drops some.
    cut_short: Whether the time cap stopped it.
    error: Why it failed.
  """

  number: int
  settings: dict[str, Any]
  state: Literal["running", "complete", "pruned", "failed"] = "running"
  curve: list[float] = dataclasses.field(default_factory=list)
  validation: dict[str, float] = dataclasses.field(default_factory=dict)
  seconds: float | None = None
  share_kept: float | None = None
  cut_short: bool = False
  error: str | None = None

  def folder(self, workdir: epath.Path) -> epath.Path:
    return workdir / "trials" / f"{self.number:03}"


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Study(tabular.Tabulated):
  """What `ppd_jax.tune` returns.

  Attributes:
    workdir: Its folder.
    space: The values that each setting could take.
    grid: Whether every combination of them is tried.
    metrics: The metrics shown. The first is the one maximised.
    trials: The trials that have ended.
  """

  workdir: epath.Path
  space: Space
  grid: bool
  metrics: list[str]
  trials: list[Trial]

  @property
  def complete(self) -> list[Trial]:
    return [trial for trial in self.trials if trial.state == "complete"]

  @property
  def best(self) -> Trial:
    return max(self.complete, key=self.score)

  @property
  def best_workdir(self) -> epath.Path:
    """The best trial's run, which `ppd_jax.load` opens."""
    return self.best.folder(self.workdir)

  @property
  def flagfile(self) -> epath.Path:
    return self.workdir / BEST_FLAGS

  def score(self, trial: Trial) -> float:
    return trial.validation[self.metrics[0]]

  def records(self) -> list[dict[str, Any]]:
    return [
      {"trial": trial.number, "state": trial.state}
      | {name: trial.settings[name] for name in self.space}
      | {name: trial.validation.get(name) for name in self.metrics}
      | {
        "share_kept": trial.share_kept,
        "epochs_run": len(trial.curve),
        "seconds": trial.seconds,
        "cut_short": trial.cut_short,
      }
      for trial in self.trials
    ]

  def table(self) -> tabular.Table:
    trials, best = self.trials, self.best
    columns = {"Trial": [str(trial.number) for trial in trials]}
    for name in self.space:
      columns[name] = [flagfiles.spelt(t.settings[name]) for t in trials]
    for name in self.metrics:
      columns[tabular.metric_name(name)] = [
        f"{t.validation[name]:.4f}" if t.validation else "" for t in trials
      ]
    if any(trial.share_kept is not None for trial in trials):
      columns["Events kept"] = [
        "" if t.share_kept is None else f"{t.share_kept:.0%}" for t in trials
      ]
    columns["Epochs"] = [str(len(trial.curve)) for trial in trials]
    columns["Training"] = [_outcome(trial) for trial in trials]
    rows = zip(trials, zip(*columns.values(), strict=True), strict=True)
    flags = " ".join(flagfiles.as_flags(best.settings))
    return tabular.Table(
      title=f"Validation: {best.validation['users']:,} users.",
      header=list(columns),
      rows=[
        [tabular.Bold(c) if c and trial is best else c for c in row]
        for trial, row in rows
      ],
      labels=1 + len(self.space),
      notes=[
        f"Trial {best.number} is best by "
        f"{tabular.metric_name(self.metrics[0])}: {flags}",
        *(f"Trial {t.number} failed: {t.error}" for t in trials if t.error),
      ],
    )


def _outcome(trial: Trial) -> str:
  if trial.seconds is None:
    return trial.state
  return tabular.duration(trial.seconds, trial.cut_short)
