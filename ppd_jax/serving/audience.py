"""Turns the ids and histories that a caller gives into the run's indices."""

from collections.abc import Iterable, Iterator, Mapping
import dataclasses
import logging
import numbers
from typing import Any

import numpy as np

from ppd_jax.data import reindexing, sources
from ppd_jax.data.histories import Histories
from ppd_jax.data.options import ReadSettings
from ppd_jax.data.reindexing import UNKNOWN
from ppd_jax.errors import UserError
from ppd_jax.runs import Run

_log = logging.getLogger(__name__)


def as_ids(values: Iterable[Any]) -> np.ndarray:
  """Returns ids as text. One id alone stands for a list of it."""
  if isinstance(values, str | numbers.Number):
    values = [values]
  elif hasattr(values, "to_pylist") and not _is_table(values):
    values = values.to_pylist()
  if not isinstance(values, Iterable) or _is_table(values):
    raise UserError(
      f"Expected a list of ids, got a {type(values).__name__}. Give logs and "
      "histories as `histories=...`."
    )
  ids = []
  for value in values:
    if not isinstance(value, str | numbers.Integral):
      raise UserError(f"An id must be text or an integer, got {value!r}.")
    ids.append(str(value))
  return np.array(ids, object)


def _is_table(values: Any) -> bool:
  """Iterating over one of these gives its keys or columns, and not ids."""
  return isinstance(values, Mapping) or hasattr(values, "columns")


@dataclasses.dataclass(frozen=True, eq=False)
class Audience:
  """Named histories of known items."""

  names: np.ndarray
  histories: Histories

  def in_pieces(self, most: int) -> Iterator[tuple[np.ndarray, Histories]]:
    for first in range(0, len(self.names), most):
      rows = slice(first, first + most)
      yield self.names[rows], self.histories[rows]

  def only(self, users: np.ndarray) -> tuple[Audience, int]:
    """Picks from sorted names, and counts the strangers, who have no events."""
    rows = reindexing.find(self.names, users)
    found, stranger = self.histories[rows], rows == UNKNOWN
    ends = np.where(stranger, found.starts, found.ends)
    return Audience(users, found.between(found.starts, ends)), stranger.sum()


def everyone(run: Run) -> Audience:
  return Audience(run.store.user_ids, run.split.whole)


def each_alone(item_ids: np.ndarray, items: Iterable[Any] | None) -> Audience:
  """One history of one event for each of these items, or for every item."""
  ids = item_ids if items is None else as_ids(items)
  found = reindexing.find(item_ids, ids)
  if (found == UNKNOWN).any():
    raise UserError(
      f"The item {ids[found == UNKNOWN][0]!r} is not in this run's log. "
      "Give ids exactly as the log has them."
    )
  return Audience(ids, Histories.of_lists(found[:, None]))


def gather(
  run: Run,
  users: Iterable[Any] | None,
  histories: Any,
  reading: Mapping[str, Any],
) -> Audience:
  """Finds whom to serve; `Recommender` describes the arguments."""
  listed = isinstance(histories, Mapping | list | tuple | np.ndarray)
  if reading and (histories is None or listed):
    raise UserError(
      f"--{next(iter(reading))} is not a setting here, as no log is read."
    )
  if histories is None:
    given = everyone(run)
  elif listed:
    by_user = histories if isinstance(histories, Mapping) else {"": histories}
    if not by_user:
      raise UserError("`histories` is empty. Give it at least one user.")
    known = _known(run, *numbered(run, by_user.values()))
    given = Audience(as_ids(list(by_user)), known)
    if users is not None:
      order = np.argsort(given.names, kind="stable")
      given = Audience(given.names[order], known[order])
  else:
    collapse = {"collapse_repeats": run.config.read.collapse_repeats}
    settings = ReadSettings.of({**collapse, **reading})
    store = sources.load_events(histories, settings, check_order=False)
    events = Histories.of_store(store, by_basket=run.config.split.by_basket)
    known = _known(run, store.item_ids, _timed_as_trained(run, events))
    given = Audience(store.user_ids, known)
  if users is None:
    return given
  chosen, strangers = given.only(as_ids(users))
  if strangers:
    _log.warning(
      "%d of the %d users have no history.", strangers, len(chosen.names)
    )
  return chosen


def numbered(
  run: Run, histories: Iterable[Any]
) -> tuple[np.ndarray, Histories]:
  """Returns the events' ids, and histories of indices into those."""
  ids: list[str] = []
  opens, offsets = [], [0]
  for history in histories:
    for basket in _baskets(history):
      first = True
      for item in basket:
        again = len(ids) > offsets[-1] and item == ids[-1]
        if not (again and run.config.read.collapse_repeats):
          ids.append(item)
          opens.append(first or not run.config.split.by_basket)
          first = False
    offsets.append(len(ids))
  bounds = np.array(offsets)
  events = Histories(
    np.arange(len(ids)), np.array(opens, bool), bounds[:-1], bounds[1:]
  )
  return np.array(ids, object), _timed_as_trained(run, events)


def _baskets(history: Any) -> Iterable[Any]:
  if isinstance(history, list | tuple):
    return ([x] if isinstance(x, str) else as_ids(x) for x in history)
  return as_ids(history)[:, None]


def _timed_as_trained(run: Run, events: Histories) -> Histories:
  """A model that learned with times takes events without any to be all now."""
  if run.store.times is None:
    return dataclasses.replace(events, times=None)
  if events.times is None:
    return dataclasses.replace(events, times=np.zeros(len(events.items), int))
  return events


def _known(run: Run, ids: np.ndarray, events: Histories) -> Histories:
  known = reindexing.renumbered(
    events, reindexing.find(run.store.item_ids, ids)
  )
  if skipped := len(events.items) - len(known.items):
    _log.warning(
      "Skipped %d of %d events, whose items are unknown to the model.",
      skipped,
      len(events.items),
    )
  return known
