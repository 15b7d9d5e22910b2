import dataclasses

import numpy as np
import pytest
from scipy import stats

from ppd_jax.config import SplitSettings
from ppd_jax.data.histories import Histories
from ppd_jax.data.splits import split_events
from ppd_jax.evaluation import baselines, metrics, significance, splice
from ppd_jax.evaluation.ranker import Ranker
from ppd_jax.parallel import meshes
from tests import logs


@dataclasses.dataclass
class Fixed:
  """Gives everyone the same scores."""

  scores: np.ndarray
  window: int = 1

  def __call__(self, histories, length):
    return np.tile(np.float32(self.scores), (len(histories), 1))


def _evaluate(store, *, filter_seen, protocol="last_basket", **settings):
  """Evaluates the ranking 0, 1, 2, ... with popularity the other way round."""
  settings = SplitSettings(protocol=protocol, **settings)
  held_out = split_events(store, settings).test
  order = np.arange(store.num_items)
  return metrics.evaluate(
    Ranker(counts=order, filter_seen=filter_seen, mesh=meshes.mesh(1)),
    Fixed(-order),
    held_out,
    negatives=metrics.sample_negatives(held_out, store.num_items, settings),
  ).summary()


def test_a_basket_is_scored_against_its_ideal_list():
  # The last basket is {0, 3, 9}. With 0 and 1 seen, the list is 2 3 4 5 6 ...
  store = logs.store_of([[0, 1, 0, 3, 3, 9]], [[1, 2, 3, 3, 3, 3]], 30)

  found = _evaluate(store, filter_seen=True)

  ideal = 1 + 1 / np.log2(3) + 1 / np.log2(4)
  assert found["ndcg@5"] == pytest.approx(1 / np.log2(3) / ideal)
  assert found["ndcg@10"] == pytest.approx(
    (1 / np.log2(3) + 1 / np.log2(9)) / ideal
  )
  assert (found["hr@1"], found["hr@5"], found["mrr"]) == (0, 1, 1 / 2)
  assert found["coverage@10"] == 10 / 30


def test_a_filtered_target_is_a_miss_and_its_user_still_counts():
  store = logs.store_of([[0, 1, 0], [4, 5, 0]], num_items=30)

  filtered = _evaluate(store, filter_seen=True)

  assert (filtered["users"], filtered["mrr"], filtered["hr@20"]) == (
    2,
    0.5,
    0.5,
  )
  assert _evaluate(store, filter_seen=False)["mrr"] == 1


def test_a_user_with_no_history_is_ranked_by_popularity():
  store = logs.store_of([[0, 1, 2], [28]], [[1, 2, 3], [4]], 30)

  found = _evaluate(
    store,
    filter_seen=True,
    protocol="temporal",
    validation_from=0.5,
    test_from=0.75,
  )

  assert (found["users"], found["mrr"]) == (1, 1 / 2)


def test_sampled_metrics_rank_among_untouched_items_only():
  # Under 99 items are untouched, so all are drawn; 1 and 3 of them beat 4.
  store = logs.store_of([[0, 2, 4]], num_items=30)

  found = _evaluate(store, filter_seen=False, protocol="iocrec")

  assert (found["sampled_mrr"], found["mrr"]) == (1 / 3, 1 / 5)


def test_negatives_are_99_distinct_untouched_items_drawn_evenly():
  store = logs.store_of([[5, 0, 199, 7]] * 400, num_items=200)
  settings = SplitSettings(protocol="iocrec")
  held_out = split_events(store, settings).test

  drawn = metrics.sample_negatives(held_out, 200, settings).items

  assert all(len(set(row)) == 99 for row in drawn.reshape(400, 99))
  counts = np.bincount(drawn, minlength=200)
  assert np.flatnonzero(counts == 0).tolist() == [0, 5, 7, 199]
  assert np.abs(counts[counts > 0] - 400 * 99 / 196).max() < 45  # SD 10.
  again = metrics.sample_negatives(held_out, 200, settings).items
  np.testing.assert_array_equal(drawn, again)


def test_counting_baselines_by_hand():
  histories = [[0, 1, 0, 1], [0, 2, 0], [1, 3, 3]]
  store = logs.store_of(histories, [[1, 2, 3, 4], [1, 2, 3], [5, 9, 9]])
  train = Histories.of_store(store, by_basket=True)

  scorers = baselines.counting_baselines(store, train, meshes.mesh(1))

  asked = Histories.of_lists([[2, 2, 0]]).padded(64)
  orders = {
    name: np.argsort(-scorer(asked, 1)[0]).tolist()
    for name, scorer in scorers.items()
  }
  assert orders == {
    "popularity": [0, 1, 3, 2],
    "recent_popularity": [3, 0, 1, 2],
    "user_frequency": [2, 0, 1, 3],
    # The second user's last 0 is not followed by the third user's 1.
    "transitions": [1, 2, 0, 3],
  }
  assert int(scorers["transitions"](asked, 1)[0, 1]) == 2


def test_significance_agrees_with_scipy():
  first, second = np.random.default_rng(0).random((2, 30))

  found = significance.paired_test(first, second)

  assert found["p"] == pytest.approx(stats.ttest_rel(first, second).pvalue)
  interval = stats.ttest_1samp(first, 0).confidence_interval()
  assert significance.interval(first) == pytest.approx(tuple(interval))


def test_join_puts_a_donor_in_front_and_opens_a_basket_there():
  store = logs.store_of([[0, 1, 2], [3, 4, 5]], [[1, 1, 1], [1, 2, 2]])
  both = Histories.of_store(store, by_basket=True)

  joined = splice.join(both[::-1], both.latest(1))

  assert joined.items.tolist() == [3, 4, 5, 2, 0, 1, 2, 5]
  assert joined.opens.tolist() == [1, 1, 0, 1, 1, 0, 0, 1]
  assert joined.lengths.tolist() == [4, 4]


def test_find_cut_by_hand():
  # The first user's 9 is padding and their 8 a first event; neither competes.
  drift = np.array([[9, 8, 0, 5, 1], [0, 7, 5, 5, 1]])

  found = splice.find_cut(drift, np.arange(5) > [[1], [0]], kept=2)

  assert found == {"exact_cut": 0.5, "auc": (1 + (0 + 0.5 + 1) / 3) / 2}
