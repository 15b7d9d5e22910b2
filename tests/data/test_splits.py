import numpy as np
import pytest

from ppd_jax.config import SplitSettings
from ppd_jax.data.profile import profile
from ppd_jax.data.splits import split_events
from ppd_jax.errors import UserError
from tests import logs


def _lists(histories):
  bounds = zip(histories.starts, histories.ends, strict=True)
  return [histories.items[start:end].tolist() for start, end in bounds]


def _cases(held_out):
  """Maps each user to their history and targets."""
  pairs = zip(_lists(held_out.histories), _lists(held_out.targets), strict=True)
  return dict(zip(held_out.users.tolist(), pairs, strict=True))


def _split(protocol, histories, times=None, **settings):
  store = logs.store_of(histories, times)
  return split_events(store, SplitSettings(protocol=protocol, **settings))


_SHOP = [[0, 1, 2, 3, 4, 5], [6, 7, 8], [9]]
# The second user's first time equals the first user's last.
_SHOP_TIMES = [[1, 1, 2, 2, 3, 3], [3, 3, 4], [5]]


def test_last_basket_holds_out_whole_baskets():
  split = _split("last_basket", _SHOP, _SHOP_TIMES)

  assert _lists(split.train) == [[0, 1], [6, 7, 8], [9]]
  assert _cases(split.validation) == {0: ([0, 1], [2, 3])}
  assert _cases(split.test) == {0: ([0, 1, 2, 3], [4, 5])}


@pytest.mark.parametrize(
  ("protocol", "times"),
  [
    ("leave_one_out", _SHOP_TIMES),
    ("iocrec", _SHOP_TIMES),
    ("last_basket", None),
  ],
)
def test_leave_one_out_holds_out_single_events(protocol, times):
  split = _split(protocol, _SHOP, times)

  assert _lists(split.train) == [[0, 1, 2, 3], [6], [9]]
  assert _cases(split.validation) == {0: ([0, 1, 2, 3], [4]), 1: ([6], [7])}
  assert _cases(split.test) == {0: ([0, 1, 2, 3, 4], [5]), 1: ([6, 7], [8])}


def test_ppd_splits_each_history_70_10_20():
  split = _split("ppd", [list(range(20)), [0, 1, 2], [5, 6]])

  assert _lists(split.train) == [list(range(14)), [0, 1], [5, 6]]
  # The last of the second user's first 80% is a training event, not a target.
  assert _cases(split.validation) == {0: (list(range(15)), [15])}
  assert _cases(split.test) == {0: (list(range(19)), [19]), 1: ([0, 1], [2])}


def test_temporal_cuts_every_user_at_the_same_two_times():
  histories = [[0, 1, 2, 3, 4], [5, 6, 7], [8, 9]]
  times = [[1, 6, 6, 7, 9], [2, 3, 4], [8, 10]]

  # The sorted times are 1 2 3 4 | 6 6 7 | 8 9 10.
  split = _split(
    "temporal", histories, times, validation_from=0.4, test_from=0.7
  )

  assert _lists(split.train) == [[0], [5, 6, 7], []]
  assert _cases(split.validation) == {0: ([0], [1, 2])}
  assert _cases(split.test) == {0: ([0, 1, 2, 3], [4]), 2: ([], [8])}


def test_none_trains_on_everything():
  split = _split("none", _SHOP)

  assert _lists(split.train) == _SHOP
  assert split.validation is None and split.test is None


@pytest.mark.parametrize(
  ("protocol", "times", "advice"),
  [
    ("temporal", None, "--time_column"),
    ("temporal", [[1, 1, 1]], "--validation_from"),
    ("last_basket", [[1, 1, 2]], "--protocol=leave_one_out"),
  ],
)
def test_a_protocol_without_targets_names_a_way_on(protocol, times, advice):
  with pytest.raises(UserError, match=advice):
    _split(protocol, [[0, 1, 2]], times)


def test_only_an_earlier_baskets_item_is_a_repeat():
  # The first user's 0 twice in one basket is no repeat; the later 0 and 1 are.
  split = _split(
    "none", [[0, 0, 1, 0, 1, 2], [0, 1]], [[1, 1, 1, 2, 2, 2], [1, 2]]
  )

  data = profile(split.train, num_items=3)

  assert data.repeat_rate == 2 / 8
  assert data.typical_length == np.median([6] * 6 + [2] * 2)
