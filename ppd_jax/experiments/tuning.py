"""Runs a study's trials, each an ordinary run that leaves the test unread."""

from collections.abc import Mapping, Sequence
import logging
from typing import TYPE_CHECKING, Any

from etils import epath

from ppd_jax import files, flagfiles
from ppd_jax.config import Config, RunSettings
from ppd_jax.data import sources, splits
from ppd_jax.data.options import RAW_ONLY, ReadSettings
from ppd_jax.data.profile import profile
from ppd_jax.errors import UserError
from ppd_jax.experiments import journal, metric_names, space, winner
from ppd_jax.experiments.journal import Journal
from ppd_jax.experiments.plan import DEFAULT_TRIALS, Plan
from ppd_jax.experiments.study import Study, Trial
from ppd_jax.reports import sweep
from ppd_jax.training import pipeline

if TYPE_CHECKING:
  from ppd_jax.experiments.sampler import Sampler

_log = logging.getLogger(__name__)


class _Pruned(Exception):
  """Carries a hopeless trial out of the training loop."""


class Tuner:
  """Reads the log once, and settles the space that the trials come from."""

  def __init__(
    self, source: Any, plan: Plan, shown: str | Sequence[str] | None
  ):
    self._source, self._plan = source, plan
    fixed = Config.of(plan.settings_at({}))
    self._metrics = metric_names.choose(shown, fixed.split.protocol)
    self._store = sources.load_events(source, fixed.read)
    train = splits.split_events(self._store, fixed.split).train
    self._profile = profile(train, self._store.num_items)
    self._start = self._config_at({})
    if plan.asked:
      self._space = space.complete(plan.asked, self._start)
    else:
      self._space = space.default(self._start, plan.given)
    self._points = space.points(self._space) if plan.grid else []
    for point in self._points:
      self._config_at(point)  # Refuses a bad one before any is trained.

  def run(self, workdir: epath.PathLike) -> Study:
    folder = files.absolute(workdir)
    with journal.claim(
      folder, self._store.fingerprint, self._identity()
    ) as log:
      flag = "grid" if self._plan.grid else "search"
      _log.info(
        "Trying %s",
        " ".join(
          f"--{flag}={name}={space.describe(values)}"
          for name, values in self._space.items()
        ),
      )
      if self._plan.grid:
        self._run_grid(log)
      else:
        self._run_search(log)
      study = self._publish(log)
    if not study.complete:
      raise UserError(f"Every trial failed. The first: {study.trials[0].error}")
    return study

  def _config_at(self, point: Mapping[str, Any]) -> Config:
    values = self._plan.settings_at(point)
    return Config.of(Config.of(values).chosen_for(self._profile) | values)

  def _identity(self) -> dict[str, Any]:
    """What may not change between attempts. A grid's values may."""
    # The fingerprint stands for the reading settings.
    free = {*ReadSettings.options(), *RunSettings.options(), *self._space}
    # Defaults are left out, so that a later version may add settings.
    usual = Config.of({"model": self._start.name}).flat() | {"model": None}
    values = {
      name: value
      for name, value in (self._plan.given | self._start.flat()).items()
      if name not in free and value != usual.get(name)
    }
    if self._plan.grid:
      return values | {"grid": " ".join(sorted(self._space))}
    ranges = (f"{k}={space.describe(v)}" for k, v in self._space.items())
    return values | {"search": " ".join(sorted(ranges))}

  def _run_grid(self, log: Journal) -> None:
    for place, point in enumerate(self._points, start=1):
      trial = next((t for t in log.trials if t.settings == point), None)
      if trial is None:
        log.trials.append(
          trial := Trial(number=len(log.trials), settings=point)
        )
      if trial.state == "running":
        self._train(trial, log, f"{place} of {len(self._points)}", None)

  def _run_search(self, log: Journal) -> None:
    from ppd_jax.experiments.sampler import Sampler  # A grid needs no Optuna.

    search = self._plan.search
    wanted = search.trials or DEFAULT_TRIALS
    # Runs of different lengths are at different stages in the same epoch.
    prune = search.prune and not {"epochs", "model"} & self._space.keys()
    for number in range(wanted):
      if number < len(log.trials) and log.trials[number].state != "running":
        continue
      sampler = Sampler(
        self._space, log.trials[:number], self._metrics[0], search.search_seed
      )
      if number == len(log.trials):
        if (point := sampler.propose(self._start.flat())) is None:
          _log.info("Every combination has been tried.")
          return
        log.trials.append(Trial(number=number, settings=point))
      place = f"{number + 1} of {wanted}"
      self._train(log.trials[number], log, place, sampler if prune else None)

  def _train(
    self, trial: Trial, log: Journal, place: str, judge: Sampler | None
  ) -> None:
    flags = " ".join(flagfiles.as_flags(trial.settings))
    _log.info("Trial %d (%s): %s", trial.number, place, flags)
    log.save()

    def on_epoch(epoch: int, score: float) -> None:
      # After a kill, the epochs since the last checkpoint come again.
      trial.curve[epoch - 1 :] = [score]
      log.save()
      epochs = self._config_at(trial.settings).train.epochs
      if judge and judge.hopeless(trial, epochs):
        raise _Pruned

    values = self._plan.settings_at(trial.settings)
    values = {k: v for k, v in values.items() if k not in RAW_ONLY}
    values |= {"test": False, "refit": False}
    folder = trial.folder(log.folder)
    try:
      run = pipeline.train(self._store, folder, values, on_epoch)
    except _Pruned:
      trial.state = "pruned"
      outcome = f"was pruned after epoch {len(trial.curve)}."
    except UserError as error:
      trial.state, trial.error = "failed", str(error)
      outcome = f"failed: {error}"
    else:
      _complete(trial, run.metrics)
      metric = self._metrics[0]
      outcome = f"has validation {metric} {trial.validation[metric]:.4f}."
    log.save()
    _log.info("Trial %d %s", trial.number, outcome)
    spent = folder / "checkpoints" if trial.state == "complete" else folder
    spent.rmtree(missing_ok=True)
    self._publish(log)

  def _publish(self, log: Journal) -> Study:
    """Writes the best flagfile and the charts, as they stand so far."""
    trials = [trial for trial in log.trials if trial.state != "running"]
    if self._plan.grid:
      trials = [t for p in self._points for t in trials if t.settings == p]
    study = Study(
      workdir=log.folder,
      space=self._space,
      grid=self._plan.grid,
      metrics=self._metrics,
      trials=trials,
    )
    if study.complete:
      best = study.best.settings
      given = self._plan.settings_at(best)
      winner.write(study, self._source, self._config_at(best), given)
      sweep.write(study)
    return study


def _complete(trial: Trial, metrics: Mapping[str, Any]) -> None:
  training = metrics["train"]
  trial.state, trial.validation = "complete", metrics["validation"]
  trial.seconds = training["seconds"]
  trial.cut_short = training["cut_short"]
  if curves := training["curves"]:
    trial.share_kept = curves[training["best_epoch"] - 1].get("share_kept")
