import itertools

import numpy as np
import pytest

from ppd_jax.data import batchers, batches
from ppd_jax.data.histories import Histories
from ppd_jax.errors import UserError
from tests import logs

# Every event has its own item, so an item tells its user and its place.
_LISTS = np.split(np.arange(60), [1, 4, 23, 25, 26, 40])
_USER = np.repeat(np.arange(len(_LISTS)), [len(each) for each in _LISTS])
_PAIRS = [pair for each in _LISTS for pair in itertools.pairwise(each)]


def _batcher(kind, histories=None, **settings):
  settings = {"max_len": 6, "batch_size": 4, "seed": 0, "words": 2} | settings
  histories = histories or Histories.of_lists(_LISTS)
  if kind == "packed":
    return batchers.PackedBatcher(histories=histories, **settings)
  settings.setdefault("prefixes_per_user", 100)
  return batchers.PrefixBatcher(histories=histories, **settings)


def _epoch(batcher, epoch=0):
  steps = batcher.steps_per_epoch
  return [batcher(epoch * steps + step) for step in range(steps)]


def _pairs(epoch):
  return [
    pair
    for batch in epoch
    for pair in zip(
      batch.at_sources(batch.items[:, -batch.targets.shape[1] :])[
        batch.counted
      ],
      batch.targets[batch.counted],
      strict=True,
    )
  ]


@pytest.mark.parametrize("kind", ["packed", "prefix"])
class TestEitherKind:
  def test_an_epoch_trains_every_next_item_once(self, kind):
    batcher = _batcher(kind)

    first, second = _pairs(_epoch(batcher)), _pairs(_epoch(batcher, 1))

    assert sorted(first) == sorted(second) == _PAIRS
    assert first != second

  def test_a_batch_depends_on_the_seed_and_the_step_alone(self, kind):
    used = _batcher(kind)
    for step in (40, 3, 17):
      used(step)

    np.testing.assert_equal(used(9), _batcher(kind)(9))
    assert (used(9).seeds != _batcher(kind, seed=1)(9).seeds).all()

  def test_positions_restart_with_each_user_and_each_row(self, kind):
    for batch in _epoch(_batcher(kind)):
      for items, positions, valid in zip(*batch[:3], strict=True):
        pieces = itertools.groupby(_USER[items[valid]])
        expected = [n for _, piece in pieces for n, _ in enumerate(piece)]
        assert positions[valid].tolist() == expected
        assert not positions[~valid].any()

  def test_earlier_holds_what_came_before_the_row(self, kind):
    for batch in _epoch(_batcher(kind)):
      for row in np.flatnonzero(batch.valid.any(1)):
        first = batch.items[row][batch.valid[row]][0]
        held = [
          v for v in range(60) if batch.earlier[row, v % 2] >> (v // 2) & 1
        ]
        assert held == list(range(_LISTS[_USER[first]][0], first))

  def test_a_basket_is_forecast_from_the_end_of_the_one_before(self, kind):
    store = logs.store_of([np.arange(6), [6, 7]], [[1, 1, 2, 2, 2, 3], [3, 3]])
    batcher = _batcher(kind, Histories.of_store(store, by_basket=True))

    assert sorted(_pairs(_epoch(batcher))) == [(1, 2), (1, 3), (1, 4), (4, 5)]

  def test_every_line_of_a_basket_longer_than_a_row_is_trained(self, kind):
    store = logs.store_of([np.arange(21)], [[1] + [2] * 20])
    batcher = _batcher(kind, Histories.of_store(store, by_basket=True))

    pairs = set(_pairs(map(batcher, range(40))))

    assert pairs == {(0, item) for item in range(1, 21)}

  def test_lookahead_skips_ahead_within_the_training_events(self, kind):
    train = Histories.of_lists(_LISTS)
    train = train.between(train.starts, np.minimum(train.ends, 55))
    batcher = _batcher(kind, train, lookahead=0.4)

    items, targets = np.transpose(_pairs(map(batcher, range(200))))

    assert (_USER[items] == _USER[targets]).all()
    assert (targets > items).all() and targets.max() == 54
    far_from_the_end = (items >= 4) & (items < 14)
    direct = (targets == items + 1)[far_from_the_end]
    assert direct.mean() == pytest.approx(0.6, abs=0.12)

  def test_histories_of_one_event_are_refused(self, kind):
    with pytest.raises(UserError, match="nothing to learn"):
      _batcher(kind, Histories.of_lists([[0], [1]]))


def test_prefixes_are_sampled_afresh_each_epoch():
  batcher = _batcher("prefix", prefixes_per_user=2)

  first, second = (set(_pairs(_epoch(batcher, n))) for n in (0, 1))

  assert len(first) == len(second) == 2 * len(_LISTS)
  assert first != second


def test_a_short_row_length_is_added_only_where_it_pays():
  assert batches.row_lengths(np.array([5] * 10 + [300]), 200).tolist() == [200]
  lengths = np.array([60] * 5000 + [300])
  assert batches.row_lengths(lengths, 200).tolist() == [100, 200]
  assert batches.row_lengths(lengths[4500:], 200).tolist() == [200]
  assert batches.row_lengths(lengths[4500:], 200, 4).tolist() == [100, 200]
