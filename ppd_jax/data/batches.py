"""Batches, each a pure function of the histories, the seed and the step.

Shapes: B rows, L slots, T targets a row (L or 1), W words of an item set.
"""

import abc
import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from ppd_jax.data.histories import Histories
from ppd_jax.errors import UserError

BatchKind = Literal["packed", "prefix"]

# Rows draw sampled items in groups of this many. One draw for a whole batch
# makes noisy gradients, and one for each row takes longer than the model.
ROWS_SHARING_A_SAMPLE = 4

# A new row length costs a compilation; it must save this many slots a pass.
_SLOTS_WORTH_COMPILING = 200_000


class Batch(NamedTuple):
  """Rows of events, as NumPy or JAX arrays.

  Attributes:
    items: [B, L] item indices, 0 in padding.
    positions: [B, L] from 0 at the start of each history; 0 in padding.
    valid: [B, L] false in padding.
    opens: [B, L] whether an event is the first of its basket.
    earlier: [B, W] the items that the row's first history met before the row
      began (see `ops.item_sets`). W is 0 unless the model asks for them.
    targets: [B, T] what follows each of the row's last T events. Training only.
    counted: [B, T] whether there is such a target.
    seeds: [B] for each row's dropout and sampled items. Training only.
  """

  items: Any
  positions: Any
  valid: Any
  opens: Any
  earlier: Any
  targets: Any = None
  counted: Any = None
  seeds: Any = None


def _item_sets(histories: Histories, words: int) -> np.ndarray:
  sets_BxW = np.zeros((len(histories), words), np.uint32)
  if words:
    rows, items = histories.pairs()
    bits = np.uint32(1) << (items // words).astype(np.uint32)
    np.bitwise_or.at(sets_BxW, (rows, items % words), bits)
  return sets_BxW


def _gather(
  source: Histories,
  events_BxL: np.ndarray,
  positions_BxL: np.ndarray,
  valid_BxL: np.ndarray,
  earlier_BxW: np.ndarray,
) -> Batch:
  items_BxL = np.zeros(valid_BxL.shape, np.int32)
  opens_BxL = np.ones(valid_BxL.shape, bool)
  items_BxL[valid_BxL] = source.items[events_BxL[valid_BxL]]
  opens_BxL[valid_BxL] = source.opens[events_BxL[valid_BxL]]
  positions_BxL = (positions_BxL * valid_BxL).astype(np.int32)
  return Batch(items_BxL, positions_BxL, valid_BxL, opens_BxL, earlier_BxW)


def windows(histories: Histories, length: int, words: int = 0) -> Batch:
  """Puts each history's latest events at the end of a row of its own."""
  window = histories.latest(length)
  events_BxL = window.ends[:, None] + np.arange(-length, 0)
  positions_BxL = events_BxL - window.starts[:, None]
  earlier = _item_sets(window.between(histories.starts, window.starts), words)
  return _gather(window, events_BxL, positions_BxL, positions_BxL >= 0, earlier)


def row_lengths(lengths: np.ndarray, max_len: int) -> np.ndarray:
  """Chooses a few row lengths, ascending, that hold such histories tightly."""
  longest = min(int(lengths.max(initial=1)), max_len)
  ladder = [max_len]
  while ladder[-1] >= 16:
    ladder.append(-(-ladder[-1] // 2))
  chosen = [min(rung for rung in ladder if rung >= longest)]
  for rung in ladder:
    if (chosen[-1] - rung) * np.sum(lengths <= rung) >= _SLOTS_WORTH_COMPILING:
      chosen.append(rung)
  return np.array(chosen[::-1])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Batcher(abc.ABC):
  """Serves the training batch of any step.

  An event's target is a random item of its history's next basket.
  """

  histories: Histories
  max_len: int
  batch_size: int
  seed: int
  words: int = 0
  lookahead: float = 0.0

  def __post_init__(self) -> None:
    if not self._offsets[-1]:
      raise UserError(
        "There is nothing to learn from: no user has two training events at "
        "different times. Check --user_column and --time_column, or try "
        "--protocol=leave_one_out or --protocol=none."
      )

  @property
  @abc.abstractmethod
  def targets_per_epoch(self) -> int: ...

  @property
  @abc.abstractmethod
  def _rows_per_epoch(self) -> int: ...

  @abc.abstractmethod
  def _plan(self, rng: np.random.Generator) -> Any:
    """Draws whatever is fixed for one epoch."""

  @abc.abstractmethod
  def _inputs(self, plan: Any, number: int) -> tuple[Batch, np.ndarray]:
    """Returns an epoch's batch, and the [B, T] events that get a target."""

  @property
  def steps_per_epoch(self) -> int:
    return -(-self._rows_per_epoch // self.batch_size)

  def __call__(self, step: int) -> Batch:
    epoch, number = divmod(step, self.steps_per_epoch)
    batch, events_BxT = self._inputs(self._plan_of_epoch(epoch), number)
    counted_BxT = batch.valid[:, -events_BxT.shape[1] :]
    rng = np.random.default_rng([self.seed, 1, step])
    following = np.searchsorted(self._bounds, events_BxT[counted_BxT], "right")
    if self.lookahead:
      users = (
        np.searchsorted(self.histories.starts, events_BxT[counted_BxT], "right")
        - 1
      )
      last = np.searchsorted(self._bounds, self.histories.ends[users]) - 1
      following += (rng.geometric(1 - self.lookahead, len(last)) - 1) % (
        last - following + 1
      )
    chosen = rng.integers(self._bounds[following], self._bounds[following + 1])
    targets_BxT = np.zeros(events_BxT.shape, np.int32)
    targets_BxT[counted_BxT] = self.histories.items[chosen]
    seeds_B = rng.integers(2**32, size=self._rows, dtype=np.uint32)
    return batch._replace(
      targets=targets_BxT, counted=counted_BxT, seeds=seeds_B
    )

  @property
  def _rows(self) -> int:
    return min(self.batch_size, self._rows_per_epoch)

  @functools.cached_property
  def _plan_of_epoch(self) -> Any:
    return functools.lru_cache(1)(
      lambda epoch: self._plan(np.random.default_rng([self.seed, 0, epoch]))
    )

  @functools.cached_property
  def _bounds(self) -> np.ndarray:
    return self.histories.basket_bounds()

  @functools.cached_property
  def _offsets(self) -> np.ndarray:
    """Running total of events with a target: those before a last basket."""
    starts, ends = self.histories.starts, self.histories.ends
    last_basket = self._bounds[np.searchsorted(self._bounds, ends) - 1]
    sizes = np.where(ends > starts, last_basket - starts, 0)
    return np.append(0, np.cumsum(sizes))


class PackedBatcher(Batcher):
  """Joins the shuffled histories end to end, and cuts them into full rows."""

  @property
  def targets_per_epoch(self) -> int:
    return int(self._offsets[-1])

  @property
  def _rows_per_epoch(self) -> int:
    return -(-self.targets_per_epoch // self.max_len)

  def _plan(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    users = rng.permutation(len(self.histories))
    offsets = np.append(0, np.cumsum(np.diff(self._offsets)[users]))
    # Rows past the end of the stream are padding, spread over the batches.
    rows = rng.permutation(self.steps_per_epoch * self._rows)
    return users, offsets, rows.reshape(self.steps_per_epoch, -1)

  def _inputs(self, plan: Any, number: int) -> tuple[Batch, np.ndarray]:
    users, offsets, rows = plan
    slot_L = np.arange(self.max_len)
    place_BxL = rows[number][:, None] * self.max_len + slot_L
    valid_BxL = place_BxL < offsets[-1]
    place_BxL *= valid_BxL
    turn_BxL = np.searchsorted(offsets, place_BxL, side="right") - 1
    age_BxL = place_BxL - offsets[turn_BxL]
    starts_BxL = self.histories.starts[users[turn_BxL]]
    events_BxL = starts_BxL + age_BxL
    before = self.histories.between(starts_BxL[:, 0], events_BxL[:, 0])
    batch = _gather(
      self.histories,
      events_BxL,
      np.minimum(age_BxL, slot_L),
      valid_BxL,
      _item_sets(before, self.words),
    )
    return batch, events_BxL


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PrefixBatcher(Batcher):
  """Draws a fresh sample of all prefixes each epoch, grouped by length."""

  prefixes_per_user: int

  @property
  def targets_per_epoch(self) -> int:
    most = self.prefixes_per_user * len(self.histories)
    return min(int(self._offsets[-1]), most)

  @property
  def _rows_per_epoch(self) -> int:
    return self.targets_per_epoch

  def _sample(self, rng: np.random.Generator) -> Histories:
    places = rng.choice(self._offsets[-1], self._rows_per_epoch, replace=False)
    users = np.searchsorted(self._offsets, places, side="right") - 1
    starts = self.histories.starts[users]
    ends = starts + places - self._offsets[users] + 1
    return self.histories.between(starts, ends)

  @functools.cached_property
  def _row_lengths(self) -> np.ndarray:
    """One set for all epochs, whose longest holds any prefix."""
    lengths = self._sample(np.random.default_rng(0)).lengths
    longest = np.diff(self._offsets).max()
    return row_lengths(np.append(lengths, longest), self.max_len)

  def _bucket(self, prefixes: Histories) -> np.ndarray:
    return np.searchsorted(self._row_lengths[:-1], prefixes.lengths)

  def _plan(self, rng: np.random.Generator) -> tuple[Histories, np.ndarray]:
    prefixes = self._sample(rng)
    order = np.argsort(self._bucket(prefixes), kind="stable")
    return prefixes[order], rng.permutation(self.steps_per_epoch)

  def _inputs(self, plan: Any, number: int) -> tuple[Batch, np.ndarray]:
    prefixes, order = plan
    first = order[number] * self._rows
    chosen = prefixes[first : first + self._rows].padded(self._rows)
    length = int(self._row_lengths[self._bucket(chosen).max()])
    return windows(chosen, length, self.words), chosen.ends[:, None] - 1
