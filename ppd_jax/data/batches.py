"""Rows of events in arrays of a static shape.

Shapes: B rows, L slots, T targets a row (L or 1), W words of an item set.
"""

from typing import Any, NamedTuple

import numpy as np

from ppd_jax.data.histories import Histories

# Rows draw sampled items in groups of this many. One draw for a whole batch
# makes noisy gradients, and one for each row takes longer than the model.
ROWS_SHARING_A_SAMPLE = 4

# A new row length costs a compilation; it must save this many slots.
_SLOTS_WORTH_COMPILING = 200_000


class Batch(NamedTuple):
  """Rows of events, as NumPy or JAX arrays.

  Attributes:
    items: [B, L] item indices, 0 in padding.
    positions: [B, L] from 0 at the start of each history; 0 in padding.
    valid: [B, L] false in padding.
    opens: [B, L] whether an event is the first of its basket.
    earlier: [B, W] the items that the row's first history met before the row
      began (see `ops.item_sets`). None unless the model asks for them.
    seconds: [B, L] times, modulo 2^32, or None if the events have none.
    targets: [B, T] what follows each of the row's last T events. Training only.
    counted: [B, T] whether there is such a target.
    sources: [B, T] which of those T slots each target is forecast from, or None
      if from its own.
    seeds: [B] for each row's dropout and sampled items. Training only.
  """

  items: Any
  positions: Any
  valid: Any
  opens: Any
  earlier: Any = None
  seconds: Any = None
  targets: Any = None
  counted: Any = None
  sources: Any = None
  seeds: Any = None

  def at_sources(self, array: Any) -> Any:
    """Lines a [B, T, ...] array of forecasts up with the targets."""
    if array is None or self.sources is None:
      return array
    return array[np.arange(len(array))[:, None], self.sources]


def item_sets(histories: Histories, words: int) -> np.ndarray | None:
  """Packs each history's items into bits, as `ops.item_sets` reads them."""
  if not words:  # An empty input to `shard_map` crashes jaxlib 0.11.2.
    return None
  sets_BxW = np.zeros((len(histories), words), np.uint32)
  rows, items = histories.pairs()
  bits = np.uint32(1) << (items // words).astype(np.uint32)
  np.bitwise_or.at(sets_BxW, (rows, items % words), bits)
  return sets_BxW


def gather(
  source: Histories,
  events_BxL: np.ndarray,
  positions_BxL: np.ndarray,
  valid_BxL: np.ndarray,
  earlier_BxW: np.ndarray | None,
) -> Batch:
  """Fills rows with the events at these indices of `source.items`."""
  items_BxL = np.zeros(valid_BxL.shape, np.int32)
  opens_BxL = np.ones(valid_BxL.shape, bool)
  items_BxL[valid_BxL] = source.items[events_BxL[valid_BxL]]
  opens_BxL[valid_BxL] = source.opens[events_BxL[valid_BxL]]
  positions_BxL = (positions_BxL * valid_BxL).astype(np.int32)
  batch = Batch(items_BxL, positions_BxL, valid_BxL, opens_BxL, earlier_BxW)
  if source.times is None:
    return batch
  seconds_BxL = np.zeros(valid_BxL.shape, np.uint32)
  seconds_BxL[valid_BxL] = source.times[events_BxL[valid_BxL]] // 10**9
  return batch._replace(seconds=seconds_BxL)


def windows(histories: Histories, length: int, words: int = 0) -> Batch:
  """Puts each history's latest events at the end of a row of its own."""
  window = histories.latest(length)
  events_BxL = window.ends[:, None] + np.arange(-length, 0)
  positions_BxL = events_BxL - window.starts[:, None]
  earlier = item_sets(window.between(histories.starts, window.starts), words)
  return gather(window, events_BxL, positions_BxL, positions_BxL >= 0, earlier)


def row_lengths(
  lengths: np.ndarray, max_len: int, passes: int = 1
) -> np.ndarray:
  """Chooses a few row lengths, ascending, that hold such histories tightly."""
  longest = min(int(lengths.max(initial=1)), max_len)
  ladder = [max_len]
  while ladder[-1] >= 6:
    ladder.append(-(-ladder[-1] // 2))
  chosen = [min(rung for rung in ladder if rung >= longest)]
  for rung in ladder:
    saved = passes * (chosen[-1] - rung) * np.sum(lengths <= rung)
    if saved >= _SLOTS_WORTH_COMPILING:
      chosen.append(rung)
  return np.array(chosen[::-1])
