"""The model against the baselines, with intervals. Shapes: U users."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ppd_jax import runs
from ppd_jax.evaluation import metrics, results, significance, splice

_MOST_USERS = 50_000
_GROUPS = 5
_SHOWN = (metrics.MAIN, "hr@10", "mrr", "sampled_ndcg@10", "sampled_hr@10")


class Estimate(NamedTuple):
  """A mean over users, and its 95% confidence interval."""

  mean: float
  low: float
  high: float


class Group(NamedTuple):
  """NDCG@10 of the users whose value is from `least` to `most`."""

  least: int
  most: int
  users: int
  model: Estimate
  baseline: Estimate


@dataclasses.dataclass(frozen=True, kw_only=True)
class Accuracy:
  """What the page says of the reported split.

  Attributes:
    split: "test" or "validation".
    users: How many were scored.
    eligible: How many have a target, of whom `users` may be a sample.
    scores: By "model" or a baseline's name, and then by metric.
    coverage: By the same names, the catalogue's share in any top ten.
    best: The baseline with the highest NDCG@10.
    paired: The paired test of the model against it.
    by_length: By the number of events before the target.
    by_popularity: By the target's training events; a basket's mean.
    splice: The splice test, where it applies.
  """

  split: str
  users: int
  eligible: int
  scores: dict[str, dict[str, Estimate]]
  coverage: dict[str, float]
  best: str
  paired: dict[str, float]
  by_length: list[Group]
  by_popularity: list[Group]
  splice: dict[str, Any] | None


def measure(run: runs.Run) -> Accuracy | None:
  """Scores the weights from before any refit; None if nothing was held out."""
  name, everyone = results.reported_split(run.config, run.split)
  if everyone is None:
    return None
  held_out = everyone.sample(_MOST_USERS)
  sampled: dict[str, Any] = {name: held_out}
  split = dataclasses.replace(run.split, **sampled)
  ranker, scorer = run.tested()
  found = results.evaluate_all(run.config, run.store, split, ranker, scorer)
  main = {key: each.per_user[metrics.MAIN] for key, each in found.items()}
  model_U = main.pop("model")
  best = max(main, key=lambda key: main[key].mean())

  user, target = held_out.targets.pairs()
  popularity_U = np.bincount(user, ranker.counts[target]) / np.bincount(user)
  # A model that only counts reads no history, so a splice cannot move it.
  can_splice = run.model.batch_kind is not None and (
    np.count_nonzero(everyone.histories.lengths) >= 2
  )
  return Accuracy(
    split=name,
    users=len(held_out),
    eligible=len(everyone),
    scores={
      key: {m: estimate(each.per_user[m]) for m in _SHOWN if m in each.per_user}
      for key, each in found.items()
    },
    coverage={key: each.coverage["coverage@10"] for key, each in found.items()},
    best=best,
    paired=significance.paired_test(model_U, main[best]),
    by_length=in_groups(held_out.histories.lengths, model_U, main[best]),
    by_popularity=in_groups(popularity_U.round(), model_U, main[best]),
    splice=splice.splice_test(ranker, scorer, everyone) if can_splice else None,
  )


def estimate(values_U: np.ndarray) -> Estimate:
  """For a metric between 0 and 1. One user alone pins nothing down."""
  low, high = significance.interval(values_U) if len(values_U) > 1 else (0, 1)
  return Estimate(float(values_U.mean()), max(low, 0), min(high, 1))


def in_groups(
  values_U: np.ndarray, model_U: np.ndarray, baseline_U: np.ndarray
) -> list[Group]:
  """Cuts users into fifths by a value, keeping equal values together."""
  shares = np.arange(1, _GROUPS) / _GROUPS
  edges = np.quantile(values_U, shares, method="inverted_cdf")
  group_U = np.searchsorted(edges, values_U)
  return [
    Group(
      int(values_U[inside].min()),
      int(values_U[inside].max()),
      int(inside.sum()),
      estimate(model_U[inside]),
      estimate(baseline_U[inside]),
    )
    for inside in group_U == np.unique(group_U)[:, None]
  ]
