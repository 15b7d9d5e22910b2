"""Which items may be listed: one rule for models, neighbours and fallbacks."""

from collections.abc import Iterable
import logging
import numbers
from typing import Any

import numpy as np

from ppd_jax.data import reindexing
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError
from ppd_jax.serving.audience import as_ids

_log = logging.getLogger(__name__)

_NANOSECONDS_A_DAY = 86_400 * 10**9


def permitted(
  store: EventStore,
  allow: Iterable[Any] | None = None,
  block: Iterable[Any] | None = None,
  recent_days: float | None = None,
) -> np.ndarray:
  """By item: whether it is allowed, not blocked, and had an event lately."""
  found = np.full(store.num_items, allow is None)
  for listed, verdict in ((allow, True), (block, False)):
    if isinstance(listed, str) and listed not in store.item_ids:
      raise UserError(
        f"{listed!r} is not an item. In Python, `allow` and `block` take "
        "lists of ids, not the name of a file."
      )
    if listed is not None:
      items = reindexing.find(store.item_ids, as_ids(listed))
      found[items[items != reindexing.UNKNOWN]] = verdict
      if unknown := int((items == reindexing.UNKNOWN).sum()):
        kind = "allowed" if verdict else "blocked"
        _log.warning("%d %s items are not in the run.", unknown, kind)
  return found if recent_days is None else found & _recent(store, recent_days)


def _recent(store: EventStore, days: float) -> np.ndarray:
  if not (isinstance(days, numbers.Real) and days > 0):
    raise UserError(f"--recent_days must be a number above 0, got {days!r}.")
  if store.times is None:
    raise UserError("--recent_days needs times, and this run's log has none.")
  age = store.times.max() - store.times
  lately = store.items[age <= days * _NANOSECONDS_A_DAY]
  return np.bincount(lately, minlength=store.num_items) > 0
