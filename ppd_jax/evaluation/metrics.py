"""Ranking metrics, user by user. Shapes: U users, K places."""

import dataclasses

import numpy as np

from ppd_jax.config import SplitSettings
from ppd_jax.data.histories import Histories
from ppd_jax.data.splits import HeldOut
from ppd_jax.evaluation.ranker import Ranker
from ppd_jax.evaluation.scorers import Scorer

CUTOFFS = (1, 5, 10, 20)
MAIN = "ndcg@10"
_NEGATIVES = 99


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
  """Each metric's value for every user, and the catalogue coverage."""

  per_user: dict[str, np.ndarray]
  coverage: dict[str, float]

  def summary(self) -> dict[str, float]:
    means = {name: float(v.mean()) for name, v in self.per_user.items()}
    return {"users": len(self.per_user[MAIN])} | means | self.coverage


def user_metrics(
  hits_UxK: np.ndarray, targets_U: np.ndarray, best_U: np.ndarray
) -> dict[str, np.ndarray]:
  """Computes NDCG, HR and MRR: PPD+ Eq. (45) to (49).

  A hit at rank r gains 1 / log2(r + 1), and NDCG@k divides by the gain of a
  list that starts with min(k, targets) hits: with two targets and one hit, at
  rank 3, it is 0.5 / 1.63. HR is whether there is any hit, and unlike Eq. (48)
  is not divided by k. MRR has no cutoff.

  Args:
    hits_UxK: Whether each listed item is a target.
    targets_U: How many different targets each user has.
    best_U: The rank of each user's best target, or 0 for a miss.
  """
  gain = 1 / np.log2(np.arange(max(CUTOFFS)) + 2)
  gains_UxK = hits_UxK * gain[: hits_UxK.shape[1]]
  metrics = {}
  for k in CUTOFFS:
    ideal_U = np.cumsum(gain)[np.minimum(targets_U, k) - 1]
    metrics[f"ndcg@{k}"] = gains_UxK[:, :k].sum(1) / ideal_U
  for k in CUTOFFS:
    metrics[f"hr@{k}"] = hits_UxK[:, :k].any(1).astype(float)
  return metrics | {"mrr": (best_U > 0) / np.maximum(best_U, 1)}


def sample_negatives(
  held_out: HeldOut, num_items: int, settings: SplitSettings
) -> Histories | None:
  """Draws the iocrec protocol's 99 untouched items a user, or all there are.

  Untouched means up to and with the target, so that validation negatives say
  nothing of the test target.
  """
  if settings.protocol != "iocrec":
    return None
  rng = np.random.default_rng(settings.evaluation_seed)
  events, lists = held_out.histories.items, []
  for start, end in zip(
    held_out.histories.starts, held_out.targets.ends, strict=True
  ):
    touched = np.unique(events[start:end])
    free = num_items - len(touched)
    places = rng.choice(free, min(_NEGATIVES, free), replace=False)
    free_before = touched - np.arange(len(touched))
    lists.append(places + np.searchsorted(free_before, places, side="right"))
  return Histories.of_lists(lists)


def evaluate(
  ranker: Ranker,
  scorer: Scorer,
  held_out: HeldOut,
  *,
  negatives: Histories | None = None,
  seen: Histories | None = None,
  all_targets: Histories | None = None,
) -> Evaluation:
  """Scores each user. `all_targets` adds any that the model cannot score."""
  num_items = len(ranker.counts)
  ranks = ranker(
    scorer,
    held_out.histories,
    max(CUTOFFS),
    seen=seen,
    targets=held_out.targets,
    negatives=negatives,
  )
  users, items = (all_targets or held_out.targets).pairs()
  targets_U = np.bincount(np.unique(users << 32 | items) >> 32)
  per_user = user_metrics(
    np.asarray(ranks.hits), targets_U, np.asarray(ranks.best)
  )
  if negatives is not None:
    rank_U = np.asarray(ranks.sampled)
    hits_UxK = rank_U[:, None] == np.arange(1, max(CUTOFFS) + 1)
    for name, values in user_metrics(hits_UxK, targets_U, rank_U).items():
      per_user[f"sampled_{name}"] = values
  coverage = {
    f"coverage@{k}": len(np.setdiff1d(ranks.items[:, :k], [-1])) / num_items
    for k in CUTOFFS
  }
  return Evaluation(per_user, coverage)
