import functools

import jax
import numpy as np
import pytest

from ppd_jax.ops import ranking
from ppd_jax.ops.ranking import NEGATIVE, SEEN, TARGET
from ppd_jax.ops.shards import DATA, MODEL
from ppd_jax.parallel import meshes

USERS, ITEMS, K = 200, 134, 7
ORDER = np.random.default_rng(0).permutation(ITEMS)


@pytest.fixture(params=[1, 2], ids=["whole", "sharded"])
def rank(request):
  if jax.device_count() % request.param:
    pytest.skip("It needs two devices.")
  by_item, both = jax.P(MODEL), jax.P(DATA, MODEL)
  ranked = meshes.on_each(
    functools.partial(ranking.rank, k=K, targets=True, negatives=True),
    meshes.mesh(request.param),
    (both, both, by_item),
    jax.P(DATA),
  )
  return lambda scores, marks: jax.device_get(
    jax.jit(ranked)(
      np.float32(scores),
      np.uint8(marks),
      np.argsort(ORDER),
    )
  )


def first_target(items, marks):
  places = [n for n, item in enumerate(items, 1) if marks[item] & TARGET]
  return places[0] if places else 0


@pytest.mark.parametrize(
  "values",
  [np.linspace(-3, 3, 1000), [-1, 2, 2.5], [-0.0, 0.0], [7]],
  ids=["distinct", "tied", "signed_zeros", "constant"],
)
def test_ranks_match_a_stable_sort(rank, values):
  rng = np.random.default_rng(1)
  scores = np.float32(rng.choice(values, (USERS, ITEMS)))
  marks = rng.choice([0, TARGET, NEGATIVE], scores.shape, p=[0.4, 0.2, 0.4])
  # From nothing forbidden to everything.
  forbidden = rng.random(scores.shape) < np.linspace(0, 1, USERS)[:, None]
  marks |= SEEN * forbidden

  found = rank(scores, marks)

  for user, own in enumerate(marks):
    ordered = ORDER[np.argsort(-scores[user, ORDER], kind="stable")]
    permitted = [item for item in ordered if not own[item] & SEEN]
    contest = [
      item for item in ordered if own[item] & NEGATIVE or own[item] == TARGET
    ]
    top = permitted[:K]
    spare = K - len(top)
    assert found.items[user].tolist() == top + [-1] * spare
    assert found.scores[user, : len(top)].tolist() == scores[user, top].tolist()
    hits = [bool(own[item] & TARGET) for item in top]
    assert found.hits[user].tolist() == hits + [False] * spare
    assert found.best[user] == first_target(permitted, own)
    assert found.sampled[user] == first_target(contest, own)


def test_a_score_that_is_not_finite_is_reported_for_its_user(rank):
  scores = np.zeros((USERS, ITEMS))
  scores[[3, 5, 8], [0, 4, 11]] = np.nan, np.inf, -np.inf

  found = rank(scores, np.zeros(scores.shape, int))

  assert np.flatnonzero(~found.finite).tolist() == [3, 5, 8]
