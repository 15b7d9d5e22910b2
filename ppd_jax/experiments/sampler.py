"""Optuna's part in a search: what to try next, and what to give up on.

Each answer is a function of the seed and the trials so far, so a search that
was killed goes on exactly as one that was not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppd_jax.errors import UserError
from ppd_jax.experiments.space import Range, Space, Values
from ppd_jax.experiments.study import Trial

try:
  import optuna
except ImportError:
  raise UserError(
    "Searching needs Optuna. Install the tune extra (pip install '.[tune]' in "
    "a clone), or give --grid, which does not need it."
  ) from None

_RANDOM_TRIALS = 6
_TRIALS_BEFORE_PRUNING = 4
# Stronger regularisation starts slower, so each trial gets this much of a run.
_EPOCHS_BEFORE_PRUNING = 1 / 3


class Sampler:
  """Knows the trials that have ended, and advises on the next one."""

  def __init__(
    self, space: Space, ended: Sequence[Trial], metric: str, seed: int
  ):
    self._space = space
    self._distributions = {k: _distribution(v) for k, v in space.items()}
    self._tried = [trial.settings for trial in ended]
    tpe = optuna.samplers.TPESampler(
      n_startup_trials=_RANDOM_TRIALS,
      seed=int(np.random.default_rng([seed, len(ended)]).integers(2**32)),
    )
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    self._study = optuna.create_study(direction="maximize", sampler=tpe)
    optuna.logging.set_verbosity(verbosity)
    for trial in ended:
      # Optuna ignores a failed trial, but steers away from a pruned one.
      state = "COMPLETE" if trial.state == "complete" else "PRUNED"
      self._study.add_trial(
        self._frozen(trial, state, trial.validation.get(metric))
      )

  def propose(self, start: Mapping[str, Any]) -> dict[str, Any] | None:
    """New settings, `start` first of all; None if there seem to be no more."""
    if not self._tried:
      self._study.enqueue_trial(
        {k: start.get(k) for k, v in self._space.items() if start.get(k) in v}
      )
    for attempt in range(1000):
      if attempt == 1:  # TPE would go on naming its favourite.
        self._study.sampler = optuna.samplers.RandomSampler(len(self._tried))
      drawn = self._study.ask(self._distributions).params
      point = {
        name: _rounded(drawn[name], values, start.get(name))
        for name, values in self._space.items()
      }
      if point not in self._tried:
        return point
    return None

  def hopeless(self, trial: Trial, epochs: int) -> bool:
    """Whether its best score is below the complete trials' median by now."""
    pruner = optuna.pruners.MedianPruner(
      n_startup_trials=_TRIALS_BEFORE_PRUNING,
      n_warmup_steps=max(round(_EPOCHS_BEFORE_PRUNING * epochs), 1),
    )
    return len(trial.curve) < epochs and bool(
      pruner.prune(self._study, self._frozen(trial, "RUNNING", None))
    )

  def _frozen(self, trial: Trial, state: str, value: float | None) -> Any:
    return optuna.trial.create_trial(
      state=optuna.trial.TrialState[state],
      value=value,
      params=trial.settings,
      distributions=self._distributions,
      intermediate_values=dict(enumerate(trial.curve, start=1)),
    )


def _distribution(values: Values) -> Any:
  kinds = optuna.distributions
  if not isinstance(values, Range):
    return kinds.CategoricalDistribution(values)
  whole = isinstance(values.low, int)
  kind = kinds.IntDistribution if whole else kinds.FloatDistribution
  return kind(values.low, values.high, log=values.log)


def _rounded(value: Any, values: Values, start: Any) -> Any:
  """Keeps a drawn float short enough to read in a table or a flagfile."""
  if not isinstance(values, Range) or isinstance(value, int) or value == start:
    return value
  scale = value if values.log else values.high - values.low
  short = round(value, 2 - int(np.floor(np.log10(scale))))
  return min(max(short, values.low), values.high)
