"""Which events of a store are kept: a sample, no repeats, the k-core."""

import collections
import dataclasses
import hashlib

import numpy as np

from ppd_jax.data.options import ReadSettings
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError

# Fewer steps than this may all go one way in an honest log.
_STEPS_TO_PROVE_SORTED = 50


def apply(store: EventStore, settings: ReadSettings) -> EventStore:
  """Samples users, then drops repeats and rare ids until none is left."""
  if not settings.changed("sample_users", "collapse_repeats", "min_count"):
    return store
  users, items, times = _owners(store), store.items, store.times
  dropped = collections.Counter(store.dropped)

  def keep(mask: np.ndarray, cause: str) -> None:
    nonlocal users, items, times
    if not mask.all():
      dropped[cause] += int((~mask).sum())
      users, items = users[mask], items[mask]
      times = None if times is None else times[mask]

  if settings.sample_users is not None:
    drawn = _draw(store.user_ids, settings.sample_users, settings.sample_seed)
    keep(drawn[users], "sample_users")
  before = None
  while before != len(items):
    before = len(items)
    if settings.collapse_repeats:
      fresh = np.ones(len(items), bool)
      fresh[1:] = (users[1:] != users[:-1]) | (items[1:] != items[:-1])
      keep(fresh, "collapse_repeats")
    active = np.bincount(users) >= settings.min_count
    common = np.bincount(items) >= settings.min_count
    keep(active[users] & common[items], "min_count")
  if not len(items):
    raise UserError(
      f"--min_count={settings.min_count} leaves no events. Lower it."
    )
  lengths = np.bincount(users, minlength=store.num_users)
  present = np.bincount(items, minlength=store.num_items) > 0
  return dataclasses.replace(
    store,
    user_ids=store.user_ids[lengths > 0],
    item_ids=store.item_ids[present],
    offsets=np.concatenate([[0], np.cumsum(lengths[lengths > 0])]),
    items=(np.cumsum(present, dtype=np.int32) - 1)[items],
    times=times,
    dropped=dict(dropped),
  )


def refuse_item_order(store: EventStore) -> None:
  """Raises if every history runs through the item ids in one direction."""
  users = _owners(store)
  moves = (users[1:] == users[:-1]) & (store.items[1:] != store.items[:-1])
  if moves.sum() < _STEPS_TO_PROVE_SORTED or store.num_users == 1:
    return
  as_text = np.arange(store.num_items, dtype=np.int32)
  # Shorter first is the order of 9 and 10, and of i9 and i10.
  by_length = np.argsort([len(i) for i in store.item_ids], kind="stable")
  for rank in (as_text, np.argsort(by_length).astype(np.int32)):
    rising = np.diff(rank[store.items])[moves] > 0
    if rising.all() or not rising.any():
      raise UserError(
        "The log has no time column and each user's rows are sorted by item "
        "id, so it holds no order to learn. Export it with times, or pass "
        "--time_column=none if the events did happen in this order."
      )


def _owners(store: EventStore) -> np.ndarray:
  users = np.arange(store.num_users, dtype=np.int32)
  return np.repeat(users, np.diff(store.offsets))


def _draw(user_ids: np.ndarray, count: int, seed: int) -> np.ndarray:
  """[U] who is drawn. A user's lot depends on their id and the seed alone."""
  lots = b"".join(
    hashlib.blake2b(f"{seed}:{user}".encode(), digest_size=8).digest()
    for user in user_ids
  )
  drawn = np.zeros(len(user_ids), bool)
  drawn[np.argsort(np.frombuffer(lots, "<u8"), kind="stable")[:count]] = True
  return drawn
