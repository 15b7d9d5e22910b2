"""Stretches of events, as views into flat arrays. Shapes: U histories."""

from collections.abc import Iterable, Sequence
import dataclasses
from typing import Self

import numpy as np

from ppd_jax.data.store import EventStore


@dataclasses.dataclass(frozen=True, eq=False)
class Histories:
  """History u is events starts[u]:ends[u] of `items`, oldest first.

  Attributes:
    items: Item indices, of these histories and perhaps of other events.
    opens: Beside `items`: whether an event is the first of its basket.
    starts: [U].
    ends: [U].
    times: Beside `items`: nanoseconds, or None.
  """

  items: np.ndarray
  opens: np.ndarray
  starts: np.ndarray
  ends: np.ndarray
  times: np.ndarray | None = None

  @classmethod
  def of_store(cls, store: EventStore, *, by_basket: bool) -> Self:
    """Every user's events. Without `by_basket` each is a basket of its own."""
    opens = store.opens_basket if by_basket else np.ones(len(store.items), bool)
    starts, ends = store.offsets[:-1], store.offsets[1:]
    return cls(store.items, opens, starts, ends, store.times)

  @classmethod
  def of_lists(cls, lists: Iterable[Sequence[int] | np.ndarray]) -> Self:
    rows = [np.asarray(row, np.int32) for row in lists]
    offsets = np.cumsum([0, *map(len, rows)])
    items = np.concatenate([np.zeros(0, np.int32), *rows])
    return cls(items, np.ones(len(items), bool), offsets[:-1], offsets[1:])

  @classmethod
  def concatenate(cls, parts: Sequence[Self]) -> Self:
    """Copies the histories of several logs, all with times or all without."""
    picked = [(part, part.events()[1]) for part in parts]

    def joined(name: str) -> np.ndarray:
      return np.concatenate([getattr(part, name)[at] for part, at in picked])

    bounds = np.cumsum(np.concatenate([[0], *(p.lengths for p in parts)]))
    times = None if parts[0].times is None else joined("times")
    return cls(joined("items"), joined("opens"), bounds[:-1], bounds[1:], times)

  def __len__(self) -> int:
    return len(self.starts)

  def __getitem__(self, rows: np.ndarray | list[int] | slice) -> Self:
    return self.between(self.starts[rows], self.ends[rows])

  @property
  def lengths(self) -> np.ndarray:
    return self.ends - self.starts

  def between(self, starts: np.ndarray, ends: np.ndarray) -> Self:
    """Other stretches of the same events."""
    return dataclasses.replace(self, starts=starts, ends=ends)

  def latest(self, count: int) -> Self:
    return self.between(np.maximum(self.starts, self.ends - count), self.ends)

  def padded(self, rows: int) -> Self:
    """Adds empty histories, to make `rows` in all."""
    zeros = np.zeros(rows - len(self), self.starts.dtype)
    return self.between(
      np.append(self.starts, zeros), np.append(self.ends, zeros)
    )

  def events(self) -> tuple[np.ndarray, np.ndarray]:
    """Lists every event in order: its history, and its index in `items`."""
    lengths = self.lengths
    rows = np.repeat(np.arange(len(self)), lengths)
    shift = self.starts - (np.cumsum(lengths) - lengths)
    return rows, np.arange(len(rows)) + shift[rows]

  def pairs(self) -> tuple[np.ndarray, np.ndarray]:
    """Lists every event in order: its history, and its item."""
    rows, events = self.events()
    return rows, self.items[events]

  def item_counts(self, num_items: int) -> np.ndarray:
    return np.bincount(self.pairs()[1], minlength=num_items)

  def basket_bounds(self) -> np.ndarray:
    """Where each basket of `items` starts, and where the last one ends."""
    return np.append(np.flatnonzero(self.opens), len(self.opens))
