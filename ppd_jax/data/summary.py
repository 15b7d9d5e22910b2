"""What `stats` says about a log."""

from typing import Any

import numpy as np

from ppd_jax.data.store import EventStore

_TOP_ITEMS = 10


def summarise(store: EventStore) -> dict[str, Any]:
  """Counts, time span, columns used, most frequent items and rows dropped."""
  events = np.bincount(store.items, minlength=store.num_items)
  top = np.argsort(-events, kind="stable")[:_TOP_ITEMS]
  times = store.times
  return {
    **store.counts,
    "first_time": None if times is None else _iso(times.min()),
    "last_time": None if times is None else _iso(times.max()),
    "columns": dict(store.columns),
    "top_items": [
      {"item": store.item_ids[i], "events": int(events[i])} for i in top
    ],
    "dropped": dict(store.dropped),
  }


def _iso(nanoseconds: int) -> str:
  text = str(np.datetime64(int(nanoseconds), "ns"))
  while text.endswith("000"):
    text = text[:-3]
  return text.removesuffix(".") + "Z"
