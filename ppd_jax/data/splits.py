"""The protocols: which events train, and which are held out as targets."""

import dataclasses

import numpy as np

from ppd_jax.config import SplitSettings
from ppd_jax.data.histories import Histories
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError

# Per user: where the training events end, then where the validation and the
# test target begin, or _NO_TARGET.
_Marks = tuple[np.ndarray, np.ndarray, np.ndarray]
_NO_TARGET = -1


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOut:
  """For each of `users`, a basket to predict from all the events before it."""

  users: np.ndarray
  histories: Histories
  targets: Histories

  def __len__(self) -> int:
    return len(self.users)

  def __getitem__(self, rows: np.ndarray) -> HeldOut:
    return HeldOut(self.users[rows], self.histories[rows], self.targets[rows])

  def sample(self, most: int) -> HeldOut:
    """At most `most` of the users, always the same ones."""
    return self[np.sort(np.random.default_rng(0).permutation(len(self))[:most])]


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
  whole: Histories
  train: Histories
  validation: HeldOut | None
  test: HeldOut | None


def split_events(store: EventStore, settings: SplitSettings) -> Split:
  """Applies a protocol. A user too short for targets trains on everything."""
  whole = Histories.of_store(store, by_basket=settings.by_basket)
  if settings.protocol == "none":
    return Split(whole, whole, None, None)
  bounds = whole.basket_bounds()
  news = first_after(store, settings.judged_after)
  if settings.protocol == "temporal":
    marks = _by_time(store, settings, news)
  elif settings.protocol == "ppd":
    marks = _by_share(whole)
  else:
    marks = _last_two(whole, bounds)
  marks = np.maximum(marks[0], news), marks[1], marks[2]
  too_little = 2 * np.sum(marks[0] - news) < np.sum(whole.ends - news)
  if settings.judged_after and too_little and settings.protocol != "temporal":
    marks = _sparing_half(whole, marks)

  def held_out(name: str, begins: np.ndarray) -> HeldOut | None:
    users = np.flatnonzero(begins >= news)
    if not len(users):
      if settings.judged_after:  # A quiet day is no reason to skip a refresh.
        return None
      raise UserError(_no_targets(name, settings))
    begins = begins[users]
    ends = bounds[np.searchsorted(bounds, begins, side="right")]
    histories = whole.between(whole.starts[users], begins)
    return HeldOut(users, histories, whole.between(begins, ends))

  return Split(
    whole,
    whole.between(whole.starts, marks[0]),
    held_out("validation", marks[1]),
    held_out("test", marks[2]),
  )


def first_after(store: EventStore, time: str | None) -> np.ndarray:
  """Where each user's events after an ISO time begin; with none, all do."""
  if time is None:
    return store.offsets[:-1]
  if store.times is None:
    raise UserError("--judged_after needs times, and this log has none.")
  try:
    moment = np.datetime64(time.removesuffix("Z"), "ns").astype(np.int64)
  except ValueError:
    raise UserError(
      f"--judged_after must be like 2024-05-01T00:00:00Z, got {time!r}."
    ) from None
  return _first_not(store, store.times <= moment)


def _sparing_half(whole: Histories, marks: _Marks) -> _Marks:
  """Lets every other user with a target train on it instead.

  After one day most users have one new basket, and holding them all out would
  judge a refresh that has learned nothing.
  """
  spared = np.cumsum(marks[0] < whole.ends) % 2 == 0
  return (
    np.where(spared, whole.ends, marks[0]),
    np.where(spared, _NO_TARGET, marks[1]),
    np.where(spared, _NO_TARGET, marks[2]),
  )


def _first_not(store: EventStore, early: np.ndarray) -> np.ndarray:
  before = np.append(0, np.cumsum(early))
  return store.offsets[:-1] + np.diff(before[store.offsets])


def _last_two(whole: Histories, bounds: np.ndarray) -> _Marks:
  after = np.searchsorted(bounds, whole.ends)
  enough = after - np.searchsorted(bounds, whole.starts) >= 3
  second_to_last, last = bounds[after - 2], bounds[after - 1]
  return (
    np.where(enough, second_to_last, whole.ends),
    np.where(enough, second_to_last, _NO_TARGET),
    np.where(enough, last, _NO_TARGET),
  )


def _by_share(whole: Histories) -> _Marks:
  enough = whole.lengths >= 3
  train_ends = whole.starts + whole.lengths * 7 // 10
  validation = whole.starts + whole.lengths * 8 // 10 - 1
  return (
    np.where(enough, train_ends, whole.ends),
    np.where(enough & (validation >= train_ends), validation, _NO_TARGET),
    np.where(enough, whole.ends - 1, _NO_TARGET),
  )


def _by_time(
  store: EventStore, settings: SplitSettings, news: np.ndarray
) -> _Marks:
  times = store.times
  if times is None:
    raise UserError(
      "--protocol=temporal needs times, and this log has none. Name their "
      "column with --time_column, or use --protocol=leave_one_out."
    )

  old = int((news - store.offsets[:-1]).sum())

  def first_from(share: float) -> np.ndarray:
    place = min(old + int(share * (len(times) - old)), len(times) - 1)
    return _first_not(store, times < np.partition(times, place)[place])

  first = first_from(settings.validation_from)
  second = first_from(settings.test_from)
  return (
    first,
    np.where(first < second, first, _NO_TARGET),
    np.where(second < store.offsets[1:], second, _NO_TARGET),
  )


def _no_targets(name: str, settings: SplitSettings) -> str:
  causes = {
    "last_basket": (
      "nobody has events at three different times. Use "
      "--protocol=leave_one_out to hold out single events"
    ),
    "temporal": (
      "the log has too few different times. Move --validation_from and "
      "--test_from apart"
    ),
  }
  cause = causes.get(
    settings.protocol, "the histories are too short. Check --user_column"
  )
  return (
    f"--protocol={settings.protocol} leaves no {name} target: {cause}, or "
    "train on everything with --protocol=none."
  )
