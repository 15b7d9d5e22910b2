"""Training batches: pure functions of the histories, the seed and the step.

Shapes: B rows, L slots, T targets a row (L or 1).
"""

import abc
import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from ppd_jax.data.batches import Batch, gather, item_sets, row_lengths, windows
from ppd_jax.data.histories import Histories
from ppd_jax.errors import UserError

# A short run may compile a row length that it hardly repays.
_USUAL_EPOCHS = 10


class _Part(NamedTuple):
  """Some rows of one step's batch."""

  seed: int
  step: int
  rows: range

  def uniform(self, stream: int, width: int) -> np.ndarray:
    """[rows, width] numbers, the same whichever rows are asked for."""
    bits = np.random.PCG64([self.seed, stream, self.step])
    bits.advance(self.rows.start * width)
    return np.random.Generator(bits).random((len(self.rows), width))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Batcher(abc.ABC):
  """Serves the training batch of any step.

  Each event after a history's first basket is a target, and is forecast from
  the end of the basket before its own.
  """

  histories: Histories
  max_len: int
  batch_size: int
  seed: int
  words: int = 0
  lookahead: float = 0.0

  def __post_init__(self) -> None:
    if not self._target_offsets[-1]:
      raise UserError(
        "There is nothing to learn from: no user has two training events at "
        "different times. Check --user_column and --time_column, or try "
        "--protocol=leave_one_out or --protocol=none."
      )

  @property
  @abc.abstractmethod
  def _rows_per_epoch(self) -> int: ...

  @abc.abstractmethod
  def _plan(self, rng: np.random.Generator) -> Any:
    """Draws whatever is fixed for one epoch."""

  @abc.abstractmethod
  def _batch(self, plan: Any, number: int, part: _Part) -> Batch:
    """Returns one of an epoch's batches, without its seeds."""

  @property
  def steps_per_epoch(self) -> int:
    return -(-self._rows_per_epoch // self.batch_size)

  def __call__(self, step: int, rows: slice = slice(None)) -> Batch:
    """Builds a step's batch, or only some of its rows."""
    epoch, number = divmod(step, self.steps_per_epoch)
    part = _Part(self.seed, step, range(self.rows)[rows])
    batch = self._batch(self._plan_of_epoch(epoch), number, part)
    seeds = part.uniform(1, 1)[:, 0] * 2**32
    return batch._replace(seeds=seeds.astype(np.uint32))

  @property
  def rows(self) -> int:
    return min(self.batch_size, self._rows_per_epoch)

  @functools.cached_property
  def _plan_of_epoch(self) -> Any:
    return functools.lru_cache(1)(
      lambda epoch: self._plan(np.random.default_rng([self.seed, 0, epoch]))
    )

  @functools.cached_property
  def _bounds(self) -> np.ndarray:
    return self.histories.basket_bounds()

  def _basket_start(self, events: np.ndarray) -> np.ndarray:
    return self._bounds[np.searchsorted(self._bounds, events, "right") - 1]

  @functools.cached_property
  def _first_targets(self) -> np.ndarray:
    """Where each history's second basket starts, or else its end."""
    second = np.searchsorted(self._bounds[:-1], self.histories.starts, "right")
    return np.minimum(self._bounds[second], self.histories.ends)

  @functools.cached_property
  def _target_offsets(self) -> np.ndarray:
    return np.append(0, np.cumsum(self.histories.ends - self._first_targets))

  @functools.cached_property
  def _slots(self) -> np.ndarray:
    """Each history's events but the last, if it has any target."""
    return (self.histories.lengths - 1) * (np.diff(self._target_offsets) > 0)

  def _with_targets(
    self,
    batch: Batch,
    events: np.ndarray,
    counted: np.ndarray,
    ends: np.ndarray,
    part: _Part,
  ) -> Batch:
    """Adds [B, T] targets: `events`, or by `lookahead` some before `ends`."""
    events, ends = events[counted], ends[counted]
    if self.lookahead:
      uniform = part.uniform(2, counted.shape[1])[counted]
      skips = (np.log1p(-uniform) / np.log(self.lookahead)).astype(int)
      events = events + skips % (ends - events)
    targets = np.zeros(counted.shape, np.int32)
    targets[counted] = self.histories.items[events]
    return batch._replace(targets=targets, counted=counted)

  def _with_every_target(
    self,
    batch: Batch,
    events_BxL: np.ndarray,
    ends_BxL: np.ndarray,
    part: _Part,
  ) -> Batch:
    """Adds what follows each event, if its previous basket ends in the row."""
    next_BxL, counted_BxL = events_BxL * batch.valid + 1, batch.valid
    if len(self._bounds) <= len(self.histories.opens):  # Some share a basket.
      basket_BxL = np.searchsorted(self._bounds, next_BxL, "right") - 1
      first_BxL = self._bounds[basket_BxL]
      back_BxL = next_BxL - first_BxL
      counted_BxL = batch.valid & (back_BxL <= batch.positions)
      sources_BxL = np.arange(next_BxL.shape[1]) - back_BxL * counted_BxL
      batch = batch._replace(sources=sources_BxL.astype(np.int32))
      # The row's end may cut a basket, and any of its lines will do.
      size_Bx1 = self._bounds[basket_BxL[:, -1:] + 1] - first_BxL[:, -1:]
      turn_Bx1 = (part.uniform(3, 1) * size_Bx1).astype(int)
      turned_BxL = first_BxL + (back_BxL + turn_Bx1) % size_Bx1
      cut_BxL = basket_BxL == basket_BxL[:, -1:]
      next_BxL = np.where(cut_BxL, turned_BxL, next_BxL)
    return self._with_targets(batch, next_BxL, counted_BxL, ends_BxL, part)


class PackedBatcher(Batcher):
  """Joins the shuffled histories end to end, and cuts them into full rows.

  Of a basket that a row's end cuts, a random part as long as fits is trained.
  """

  @functools.cached_property
  def _rows_per_epoch(self) -> int:
    return -(-int(self._slots.sum()) // self.max_len)

  def _plan(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    users = rng.permutation(len(self.histories))
    offsets = np.append(0, np.cumsum(self._slots[users]))
    # Rows past the end of the stream are padding, spread over the batches.
    rows = rng.permutation(self.steps_per_epoch * self.rows)
    return users, offsets, rows.reshape(self.steps_per_epoch, -1)

  def _batch(self, plan: Any, number: int, part: _Part) -> Batch:
    users, offsets, rows = plan
    slot_L = np.arange(self.max_len)
    place_BxL = rows[number][part.rows, None] * self.max_len + slot_L
    valid_BxL = place_BxL < offsets[-1]
    place_BxL *= valid_BxL
    turn_BxL = np.searchsorted(offsets, place_BxL, side="right") - 1
    age_BxL = place_BxL - offsets[turn_BxL]
    starts_BxL = self.histories.starts[users[turn_BxL]]
    events_BxL = starts_BxL + age_BxL
    before = self.histories.between(starts_BxL[:, 0], events_BxL[:, 0])
    batch = gather(
      self.histories,
      events_BxL,
      np.minimum(age_BxL, slot_L),
      valid_BxL,
      item_sets(before, self.words),
    )
    ends_BxL = self.histories.ends[users[turn_BxL]]
    return self._with_every_target(batch, events_BxL, ends_BxL, part)


class _BucketBatcher(Batcher):
  """Gives each prefix a row, and groups the rows by length."""

  @abc.abstractmethod
  def _sample(self, rng: np.random.Generator) -> tuple[Histories, Histories]:
    """Returns prefixes, and what is left of each history from its target on."""

  @abc.abstractmethod
  def _finish(self, batch: Batch, rests: Histories, part: _Part) -> Batch:
    """Adds the targets."""

  @functools.cached_property
  def _row_lengths(self) -> np.ndarray:
    """One set for all epochs, whose longest holds any prefix."""
    lengths = self._sample(np.random.default_rng(0))[0].lengths
    longest = self.histories.lengths.max() - 1
    return row_lengths(np.append(lengths, longest), self.max_len, _USUAL_EPOCHS)

  def _bucket(self, prefixes: Histories) -> np.ndarray:
    return np.searchsorted(self._row_lengths[:-1], prefixes.lengths)

  def _plan(self, rng: np.random.Generator) -> tuple[Any, ...]:
    prefixes, rests = self._sample(rng)
    order = np.argsort(self._bucket(prefixes), kind="stable")
    return prefixes[order], rests[order], rng.permutation(self.steps_per_epoch)

  def _batch(self, plan: Any, number: int, part: _Part) -> Batch:
    *sample, order = plan
    first = order[number] * self.rows
    prefixes, rests = (
      each[first : first + self.rows].padded(self.rows) for each in sample
    )
    length = int(self._row_lengths[self._bucket(prefixes).max()])
    own = np.array(part.rows, int)
    batch = windows(prefixes[own], length, self.words)
    return self._finish(batch, rests[own], part)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PrefixBatcher(_BucketBatcher):
  """Samples the targets afresh each epoch."""

  prefixes_per_user: int

  @property
  def _rows_per_epoch(self) -> int:
    most = self.prefixes_per_user * len(self.histories)
    return min(int(self._target_offsets[-1]), most)

  def _sample(self, rng: np.random.Generator) -> tuple[Histories, Histories]:
    offsets, histories = self._target_offsets, self.histories
    places = rng.choice(offsets[-1], self._rows_per_epoch, replace=False)
    users = np.searchsorted(offsets, places, side="right") - 1
    events = self._first_targets[users] + places - offsets[users]
    return (
      histories.between(histories.starts[users], self._basket_start(events)),
      histories.between(events, histories.ends[users]),
    )

  def _finish(self, batch: Batch, rests: Histories, part: _Part) -> Batch:
    return self._with_targets(
      batch,
      rests.starts[:, None],
      batch.valid[:, -1:],
      rests.ends[:, None],
      part,
    )


class HistoryBatcher(_BucketBatcher):
  """Cuts each history into rows from its end, with a target at every slot."""

  @functools.cached_property
  def _pieces(self) -> np.ndarray:
    return -(-self._slots // self.max_len)

  @property
  def _rows_per_epoch(self) -> int:
    return int(self._pieces.sum())

  def _sample(self, rng: np.random.Generator) -> tuple[Histories, Histories]:
    counting = self.histories.between(0 * self._pieces, self._pieces)
    order = rng.permutation(self._rows_per_epoch)
    users, pieces = (each[order] for each in counting.events())
    whole = self.histories[users]
    cuts = whole.ends - 1 - pieces * self.max_len
    return whole.between(whole.starts, cuts), whole.between(cuts, whole.ends)

  def _finish(self, batch: Batch, rests: Histories, part: _Part) -> Batch:
    events_BxL = rests.starts[:, None] + np.arange(-batch.items.shape[1], 0)
    ends_BxL = np.broadcast_to(rests.ends[:, None], events_BxL.shape)
    return self._with_every_target(batch, events_BxL, ends_BxL, part)
