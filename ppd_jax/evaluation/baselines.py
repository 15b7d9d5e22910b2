"""Counting baselines, which a trained model has to beat to be worth its cost.

Each counts the training events only, and breaks its ties by popularity.
"""

from collections.abc import Callable
import dataclasses

import numpy as np
from scipy import sparse

from ppd_jax.data.histories import Histories
from ppd_jax.data.store import EventStore
from ppd_jax.evaluation.scorers import Scorer

_RECENT_SHARE = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class _Counts:
  """Scores a shared value by item, plus each history's own counts."""

  shared: np.ndarray
  own: Callable[[Histories], sparse.sparray] | None = None
  window: int = 1

  def __call__(self, histories: Histories, length: int) -> np.ndarray:
    scores = np.tile(self.shared.astype(np.float32), (len(histories), 1))
    if self.own is not None:
      counts = sparse.coo_array(self.own(histories))
      scores[counts.row, counts.col] += counts.data
    return scores


def _tally(
  rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
  return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def counting_baselines(
  store: EventStore, train: Histories
) -> dict[str, Scorer]:
  """Builds the baselines, by name.

  - popularity: an item's events;
  - recent_popularity: its events among the latest tenth of the log, or, with
    no times, among the latest tenth of each history;
  - user_frequency: its events in the user's own history;
  - transitions: how often it came straight after the user's latest item.
  """
  size = store.num_items
  users, events = train.events()
  items = train.items[events]
  counts = np.bincount(items, minlength=size)
  tie_break = counts / (2 * counts.max(initial=1))

  if store.times is None:
    recent = train.ends[users] - events <= np.ceil(
      _RECENT_SHARE * train.lengths[users]
    )
  else:
    times = store.times[events]
    recent = times >= np.quantile(times, 1 - _RECENT_SHARE, method="lower")
  follows = users[1:] == users[:-1]
  transitions = _tally(items[:-1][follows], items[1:][follows], (size, size))

  def frequency(histories: Histories) -> sparse.csr_array:
    return _tally(*histories.pairs(), (len(histories), size))

  return {
    "popularity": _Counts(counts),
    "recent_popularity": _Counts(
      np.bincount(items[recent], minlength=size) + tie_break
    ),
    "user_frequency": _Counts(tie_break, frequency),
    "transitions": _Counts(
      tie_break, lambda histories: frequency(histories.latest(1)) @ transitions
    ),
  }
