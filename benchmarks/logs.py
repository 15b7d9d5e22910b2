"""The logs that a benchmark runs on."""

import dataclasses
import pathlib
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ppd_jax.config import SplitSettings
from ppd_jax.data import sources, splits
from ppd_jax.data.histories import Histories
from ppd_jax.data.options import ReadSettings

_USERS, _ITEMS, _GENRES = 6040, 3260, 20
_CHANGE_RATE = 0.1


@dataclasses.dataclass(frozen=True)
class Log:
  train: Histories
  num_items: int


def write_movielens_shaped(path: pathlib.Path, times: float) -> None:
  """MovieLens 1M's catalogue and history lengths, with `times` its users.

  Users move among genres, and each genre has a few hits and a long tail.
  """
  rng, users = np.random.default_rng(0), round(times * _USERS)
  lengths = np.minimum(18 + rng.lognormal(4.4, 1.1, users), 2000).astype(int)
  events = lengths.sum()
  spell = np.cumsum(rng.random(events) < _CHANGE_RATE)
  genre = rng.integers(_GENRES, size=spell[-1] + 1)[spell]
  appeal = 1 / (10 + np.arange(_ITEMS // _GENRES))
  place = rng.choice(len(appeal), events, p=appeal / appeal.sum())
  columns = {
    "user": np.repeat(np.arange(users), lengths),
    "item": genre * len(appeal) + place,
    "timestamp": 10**9 + np.arange(events),
  }
  csv.write_csv(pa.table(columns), path)


def reading(data: str) -> dict[str, Any]:
  """The benchmarks take a .txt file to be prepared sequences."""
  return {"format": "sequences"} if data.endswith(".txt") else {}


def load(data: str, **values: Any) -> Log:
  """Reads and splits a log, by those of `values` that say how."""
  store = sources.load_events(data, ReadSettings.pick(reading(data) | values))
  split = splits.split_events(store, SplitSettings.pick(values))
  return Log(split.train, store.num_items)
