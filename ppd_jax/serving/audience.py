"""Turns the ids and histories that a caller gives into the run's indices."""

from collections.abc import Iterable, Iterator, Mapping
import dataclasses
import logging
import numbers
from typing import Any

import numpy as np

from ppd_jax.data import sources
from ppd_jax.data.histories import Histories
from ppd_jax.data.options import ReadSettings
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError
from ppd_jax.runs import Run

_log = logging.getLogger(__name__)

_UNKNOWN = -1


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


def _find(sorted_ids: np.ndarray, ids: np.ndarray) -> np.ndarray:
  places = np.minimum(np.searchsorted(sorted_ids, ids), len(sorted_ids) - 1)
  return np.where(sorted_ids[places] == ids, places, _UNKNOWN)


@dataclasses.dataclass(frozen=True, eq=False)
class Audience:
  """Named histories of known items."""

  names: np.ndarray
  histories: Histories

  def in_pieces(self, most: int) -> Iterator[tuple[np.ndarray, Histories]]:
    for first in range(0, len(self.names), most):
      rows = slice(first, first + most)
      yield self.names[rows], self.histories[rows]

  def only(self, users: np.ndarray) -> "Audience":
    """These users, with an empty history for any that is not here."""
    order = np.argsort(self.names, kind="stable")
    rows = _find(self.names[order], users)
    if strangers := int((rows == _UNKNOWN).sum()):
      _log.warning("%d of the %d users have no history.", strangers, len(users))
    found = self.histories[order[rows]]
    ends = np.where(rows == _UNKNOWN, found.starts, found.ends)
    return Audience(users, found.between(found.starts, ends))


@dataclasses.dataclass(frozen=True, eq=False)
class Catalogue:
  """A run's item ids, sorted."""

  ids: np.ndarray

  def permitted(
    self, allow: Iterable[Any] | None, block: Iterable[Any] | None
  ) -> np.ndarray:
    permitted = np.full(len(self.ids), allow is None)
    for listed, verdict in ((allow, True), (block, False)):
      if isinstance(listed, str) and listed not in self.ids:
        raise UserError(
          f"{listed!r} is not an item. In Python, `allow` and `block` take "
          "lists of ids, not the name of a file."
        )
      if listed is not None:
        items = _find(self.ids, as_ids(listed))
        permitted[items[items != _UNKNOWN]] = verdict
        if unknown := int((items == _UNKNOWN).sum()):
          kind = "allowed" if verdict else "blocked"
          _log.warning("%d %s items are not in the run.", unknown, kind)
    return permitted

  def each_alone(self, items: Iterable[Any] | None) -> Audience:
    """One history of one event for each of these items, or for every item."""
    ids = self.ids if items is None else as_ids(items)
    found = _find(self.ids, ids)
    if (found == _UNKNOWN).any():
      raise UserError(
        f"The item {ids[found == _UNKNOWN][0]!r} is not in this run's log. "
        "Give ids exactly as the log has them."
      )
    return Audience(ids, Histories.of_lists(found[:, None]))

  def encode(self, ids: np.ndarray, histories: Histories) -> Histories:
    """Re-indexes adjoining histories over `ids`, skipping unknown items."""
    items = _find(self.ids, ids)[histories.items]
    known = items != _UNKNOWN
    if not known.all():
      _log.warning(
        "Skipped %d of %d events, whose items are unknown to the model.",
        (~known).sum(),
        len(known),
      )
    kept_before = np.append(0, np.cumsum(known))
    baskets = np.cumsum(histories.opens)[known]
    return Histories(
      items[known].astype(np.int32),
      np.diff(baskets, prepend=0) > 0,
      kept_before[histories.starts],
      kept_before[histories.ends],
      None if histories.times is None else histories.times[known],
    )


def gather(
  run: Run,
  catalogue: Catalogue,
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
    everyone = Audience(run.store.user_ids, run.split.whole)
  elif listed:
    everyone = _from_lists(run, catalogue, histories)
  else:
    store = _read(run, histories, reading)
    events = Histories.of_store(store, by_basket=run.config.split.by_basket)
    everyone = Audience(
      store.user_ids, catalogue.encode(store.item_ids, events)
    )
  return everyone if users is None else everyone.only(as_ids(users))


def _from_lists(run: Run, catalogue: Catalogue, histories: Any) -> Audience:
  by_user = histories if isinstance(histories, Mapping) else {"": histories}
  if not by_user:
    raise UserError("`histories` is empty. Give it at least one user.")
  ids: list[str] = []
  opens, offsets = [], [0]
  for history in by_user.values():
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
  numbered = Histories(
    np.arange(len(ids)), np.array(opens, bool), bounds[:-1], bounds[1:]
  )
  known = catalogue.encode(np.array(ids, object), numbered)
  return Audience(as_ids(list(by_user)), known)


def _baskets(history: Any) -> Iterable[np.ndarray]:
  if isinstance(history, list | tuple):
    return map(as_ids, history)
  return as_ids(history)[:, None]


def _read(run: Run, source: Any, reading: Mapping[str, Any]) -> EventStore:
  collapse = {"collapse_repeats": run.config.read.collapse_repeats}
  settings = ReadSettings.of({**collapse, **reading})
  return sources.load_events(source, settings, check_order=False)
