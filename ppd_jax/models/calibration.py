"""The three numbers of PPD-Bayes that are chosen on validation."""

import numpy as np

from ppd_jax.evaluation import significance
from ppd_jax.models.base import Task, Validator, Weights
from ppd_jax.models.settings import PPDBayesSettings

# In the order they are chosen: the candidates, and the value until then.
_CHOICES = {
  "repeat_boost": ((1.0, 2.0, 4.0, 8.0), 1.0),
  "follower_weight": ((0.0, 0.1, 0.2, 0.4, 0.8), 0.0),
  "hazard": ((0.003, 0.02, 0.1), 0.02),
}


def before_validation(settings: PPDBayesSettings) -> dict[str, float]:
  given = {name: getattr(settings, name) for name in _CHOICES}
  return {k: _CHOICES[k][1] if v is None else v for k, v in given.items()}


def choose(
  settings: PPDBayesSettings, task: Task, weights: Weights, validate: Validator
) -> tuple[Weights, dict[str, float]]:
  """Takes the best of each one that the user left unset.

  The hazard is the largest within a paired standard error of the best, as real
  histories hold too few sharp changes to show all that it is worth.
  """
  chosen: dict[str, float] = {}

  def having(values: dict[str, float]) -> Weights:
    state = {name: np.float32(value) for name, value in values.items()}
    return weights | {"state": weights["state"] | state}

  for name, (candidates, _) in _CHOICES.items():
    unused = name == "repeat_boost" and task.filter_seen
    if unused or getattr(settings, name) is not None:
      continue
    scores = {
      value: validate(having(chosen | {name: value}), plain=name != "hazard")
      for value in candidates
    }
    chosen[name] = max(scores, key=lambda value: scores[value].mean())
    if name == "hazard":
      gaps = {value: scores[chosen[name]] - s for value, s in scores.items()}
      chosen[name] = max(
        value
        for value, gap in gaps.items()
        if gap.mean() <= significance.standard_error(gap)
      )
  return having(chosen), chosen
