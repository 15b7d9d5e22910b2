"""Moves events from one list of ids to another. Every list is sorted."""

from collections.abc import Iterable
import dataclasses

import numpy as np

from ppd_jax.data.histories import Histories
from ppd_jax.data.store import EventStore

UNKNOWN = -1


def find(sorted_ids: np.ndarray, ids: np.ndarray) -> np.ndarray:
  places = np.minimum(np.searchsorted(sorted_ids, ids), len(sorted_ids) - 1)
  return np.where(sorted_ids[places] == ids, places, UNKNOWN)


def renumbered(histories: Histories, numbers: np.ndarray) -> Histories:
  """Gives each item its entry of `numbers`, and skips the UNKNOWN ones."""
  items = numbers[histories.items]
  known = items != UNKNOWN
  kept_before = np.append(0, np.cumsum(known))
  baskets = np.cumsum(histories.opens)[known]
  return Histories(
    items[known].astype(np.int32),
    np.diff(baskets, prepend=0) > 0,
    kept_before[histories.starts],
    kept_before[histories.ends],
    None if histories.times is None else histories.times[known],
  )


def _union(ids: np.ndarray, others: Iterable[str]) -> np.ndarray:
  return np.array(sorted({*ids, *others}), object)


def with_items(store: EventStore, more: Iterable[str]) -> EventStore:
  """Adds items that have no events to the catalogue."""
  ids = _union(store.item_ids, more)
  if len(ids) == store.num_items:
    return store
  items = find(ids, store.item_ids).astype(np.int32)[store.items]
  return dataclasses.replace(store, item_ids=ids, items=items)


def appended(earlier: EventStore, later: EventStore) -> EventStore:
  """Joins two timed logs, the second of which begins after the first ends."""
  both = earlier, later
  used = earlier.item_ids[np.unique(earlier.items)]
  item_ids = _union(later.item_ids, used)
  user_ids = _union(later.user_ids, earlier.user_ids)
  users = np.concatenate(
    [np.repeat(find(user_ids, s.user_ids), np.diff(s.offsets)) for s in both]
  )
  order = np.argsort(users, kind="stable")
  items = np.concatenate([find(item_ids, s.item_ids)[s.items] for s in both])
  return dataclasses.replace(
    later,
    user_ids=user_ids,
    item_ids=item_ids,
    offsets=np.searchsorted(users[order], np.arange(len(user_ids) + 1)),
    items=items[order].astype(np.int32),
    times=np.concatenate([s.times for s in both if s.times is not None])[order],
  )
