"""The training histories that a benchmark runs on."""

import dataclasses

import numpy as np

from ppd_jax.config import SplitSettings
from ppd_jax.data import sources, splits
from ppd_jax.data.histories import Histories
from ppd_jax.data.options import ReadSettings
from ppd_jax.data.store import EventStore

_USERS, _ITEMS, _GENRES = 6040, 3260, 20
_CHANGE_RATE = 0.1


@dataclasses.dataclass(frozen=True)
class Log:
  train: Histories
  num_items: int


def movielens_shaped(seed: int = 0) -> EventStore:
  """A million events, with about MovieLens-1M's sizes and history lengths.

  Users move among genres, and each genre has a few hits and a long tail.
  """
  rng = np.random.default_rng(seed)
  lengths = np.minimum(18 + rng.lognormal(4.4, 1.1, _USERS), 2000).astype(int)
  events = lengths.sum()
  spell = np.cumsum(rng.random(events) < _CHANGE_RATE)
  genre = rng.integers(_GENRES, size=spell[-1] + 1)[spell]
  appeal = 1 / (10 + np.arange(_ITEMS // _GENRES))
  place = rng.choice(len(appeal), events, p=appeal / appeal.sum())
  return EventStore(
    user_ids=np.array([f"{user:04}" for user in range(_USERS)], object),
    item_ids=np.array([f"{item:04}" for item in range(_ITEMS)], object),
    offsets=np.append(0, np.cumsum(lengths)),
    items=(genre * len(appeal) + place).astype(np.int32),
    times=None,
    columns={"user": "user", "item": "item"},
  )


def load(data: str | None, read: ReadSettings, split: SplitSettings) -> Log:
  """Reads and splits a log; with no `data`, the simulated one."""
  store = sources.load_events(data or movielens_shaped(), read)
  return Log(splits.split_events(store, split).train, store.num_items)
