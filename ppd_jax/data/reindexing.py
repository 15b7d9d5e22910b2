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


def merged(old: EventStore, more: EventStore) -> EventStore:
  """Adds to one timed log those events of another that it lacks."""
  both = old, more
  item_ids = _union(more.item_ids, old.item_ids[np.unique(old.items)])
  user_ids = _union(more.user_ids, old.user_ids)
  users = np.concatenate(
    [np.repeat(find(user_ids, s.user_ids), np.diff(s.offsets)) for s in both]
  )
  items = np.concatenate([find(item_ids, s.item_ids)[s.items] for s in both])
  times = np.concatenate([s.times for s in both if s.times is not None])
  shared = np.flatnonzero(times >= times[len(old.items) :].min())
  events = np.column_stack([users[shared], items[shared], times[shared]])
  _, first, kind = np.unique(events, True, True, axis=0)
  again = (shared >= len(old.items)) & (shared[first[kind]] < len(old.items))
  kept = np.delete(np.arange(len(items)), shared[again])
  kept = kept[np.lexsort((times[kept], users[kept]))]
  return dataclasses.replace(
    more,
    user_ids=user_ids,
    item_ids=item_ids,
    offsets=np.searchsorted(users[kept], np.arange(len(user_ids) + 1)),
    items=items[kept].astype(np.int32),
    times=times[kept],
  )
