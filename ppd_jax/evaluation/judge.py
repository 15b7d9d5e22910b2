"""The validation split, as training and calibration may consult it."""

import dataclasses

import numpy as np

from ppd_jax.data.splits import HeldOut
from ppd_jax.evaluation import metrics
from ppd_jax.evaluation.ranker import Ranker
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models.base import Model, Weights
from ppd_jax.ops.ranking import Ranks

# A full query can cost many plain ones, so fewer users judge it.
_FULL_QUERY_USERS = 5000


@dataclasses.dataclass(frozen=True)
class Judge:
  model: Model
  ranker: Ranker
  users: HeldOut

  def ndcg(self, weights: Weights, *, plain: bool) -> np.ndarray:
    """Returns users' NDCG@10, by `plain_query` or by `query`."""
    scorer = ModelScorer(self.model, weights, plain)
    users = self.users if plain else self.users.sample(_FULL_QUERY_USERS)
    return metrics.evaluate(self.ranker, scorer, users).per_user[metrics.MAIN]

  def shortlists(self, weights: Weights, k: int) -> Ranks:
    """Returns each user's best `k` items by `plain_query`."""
    scorer = ModelScorer(self.model, weights, plain=True)
    users = self.users
    return self.ranker(scorer, users.histories, k, targets=users.targets)
