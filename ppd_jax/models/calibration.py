"""What PPD-Bayes fits on validation: its blend of counts, and its hazard.

Shapes: U users, K shortlisted items, F features.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

from ppd_jax.data import batches
from ppd_jax.evaluation import significance
from ppd_jax.evaluation.judge import Judge
from ppd_jax.models import evidence
from ppd_jax.models.base import Weights
from ppd_jax.models.settings import PPDBayesSettings

_HAZARDS = (0.003, 0.02, 0.1)
_SHORTLIST = 150
_MOST_ROWS, _MOST_SCORES = 128, 2**23
# The precision of a normal prior that holds the blend near the bare model.
_PRIOR = 10.0


def before_validation(settings: PPDBayesSettings) -> dict[str, Any]:
  hazard = _HAZARDS[1] if settings.hazard is None else settings.hazard
  return {
    "blend": np.zeros(len(evidence.NAMES), np.float32),
    "hazard": np.float32(hazard),
  }


def choose(
  settings: PPDBayesSettings, weights: Weights, judge: Judge
) -> tuple[Weights, dict[str, float]]:
  """Returns the weights with what was chosen in them, and that by name."""
  chosen: dict[str, float] = {}
  if settings.blend:
    blend_F = _blend(weights, judge)
    blended = _having(weights, blend=blend_F)
    gain = judge.ndcg(blended, plain=True) - judge.ndcg(weights, plain=True)
    if gain.mean() > 0:
      weights = blended
      chosen = dict(zip(evidence.NAMES, blend_F.tolist(), strict=True))
  if settings.hazard is None:
    chosen["hazard"] = _hazard(weights, judge)
    weights = _having(weights, hazard=chosen["hazard"])
  return weights, chosen


def _having(weights: Weights, **values: Any) -> Weights:
  state = {name: np.float32(value) for name, value in values.items()}
  return weights | {"state": weights["state"] | state}


def _hazard(weights: Weights, judge: Judge) -> float:
  """The largest within a paired standard error of the best.

  Real histories hold too few sharp changes to show all that it is worth.
  """
  scores = {
    hazard: judge.ndcg(_having(weights, hazard=hazard), plain=False)
    for hazard in _HAZARDS
  }
  best = max(scores.values(), key=np.mean)
  return max(
    hazard
    for hazard, each in scores.items()
    if (best - each).mean() <= significance.standard_error(best - each)
  )


@jax.jit
def _features_of(
  tables: Any, batch: batches.Batch, items: jax.Array
) -> jax.Array:
  each = evidence.features(tables, batch, batch.valid.astype(float))
  return jnp.stack([jnp.take_along_axis(x, items, 1) for x in each], -1)


def _blend(weights: Weights, judge: Judge) -> np.ndarray:
  lists = jax.tree.map(np.asarray, judge.shortlists(weights, _SHORTLIST))
  histories = judge.users.histories
  users = np.flatnonzero(lists.hits.any(1) & (histories.lengths > 0))
  if not len(users):
    return np.zeros(len(evidence.NAMES))
  tables, found = jax.device_put(weights["counts"]["evidence"]), []
  size = np.clip(_MOST_SCORES // judge.model.task.num_items, 1, _MOST_ROWS)
  for rows in np.resize(users, (-(-len(users) // size), size)):
    batch = batches.windows(histories[rows], judge.model.window)
    found.append(_features_of(tables, batch, lists.items[rows]))
  return fit_blend(
    lists.scores[users], np.concatenate(found)[: len(users)], lists.hits[users]
  )


def fit_blend(
  scores_UxK: np.ndarray, features_UxKxF: np.ndarray, hits_UxK: np.ndarray
) -> np.ndarray:
  """Fits a softmax over each list, and returns weights relative to the score's.

  Each user's hits share a weight of 1. A score of -inf marks an empty place.
  """
  listed_UxK = np.isfinite(scores_UxK)
  inputs = np.dstack([np.where(listed_UxK, scores_UxK, 0), features_UxKxF])
  inputs = inputs.astype(float).reshape(listed_UxK.size, -1)
  wanted = (hits_UxK / hits_UxK.sum(1, keepdims=True)).ravel() @ inputs
  bare = np.eye(inputs.shape[1])[0]

  def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
    logits_UxK = (inputs @ weights).reshape(listed_UxK.shape)
    logits_UxK[~listed_UxK] = -np.inf
    normalisers = special.logsumexp(logits_UxK, 1, keepdims=True)
    expected = np.exp(logits_UxK - normalisers).ravel() @ inputs
    pull = _PRIOR * (weights - bare)
    value = normalisers.sum() - wanted @ weights + pull @ (weights - bare) / 2
    return value, expected - wanted + pull

  bounds = [(0.1, None)] + [(None, None)] * (len(bare) - 1)
  best = optimize.minimize(loss, bare, jac=True, bounds=bounds, tol=1e-7).x
  return best[1:] / best[0]
