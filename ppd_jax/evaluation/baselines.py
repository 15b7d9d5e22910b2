"""Counting baselines, which a trained model has to beat to be worth its cost.

Each counts the training events only, and breaks its ties by popularity.
"""

from collections.abc import Callable
import dataclasses
import functools

import jax
import numpy as np
from scipy import sparse

from ppd_jax.data.histories import Histories
from ppd_jax.data.store import EventStore
from ppd_jax.evaluation.scorers import Scorer
from ppd_jax.parallel import meshes

_RECENT_SHARE = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class Counts:
  """Scores a shared value by item, plus each history's own counts."""

  mesh: meshes.Mesh
  shared: np.ndarray
  own: Callable[[Histories], sparse.sparray] | None = None
  window: int = 1

  @functools.cached_property
  def _on_devices(self) -> jax.Array:
    return meshes.put_by_item(self.shared.astype(np.float32), self.mesh)

  def __call__(self, histories: Histories, length: int) -> jax.Array:
    own = sparse.coo_array(self.own(histories) if self.own else (1, 1))
    entries = own.row, own.col, own.data
    return meshes.spread(self._on_devices, len(histories), entries, self.mesh)


def _tally(
  rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
  return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def counting_baselines(
  store: EventStore, train: Histories, mesh: meshes.Mesh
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
    "popularity": Counts(mesh, counts),
    "recent_popularity": Counts(
      mesh, np.bincount(items[recent], minlength=size) + tie_break
    ),
    "user_frequency": Counts(mesh, tie_break, frequency),
    "transitions": Counts(
      mesh,
      tie_break,
      lambda histories: frequency(histories.latest(1)) @ transitions,
    ),
  }
