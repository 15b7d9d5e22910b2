"""From whatever `--data` names to an event store."""

import dataclasses
import logging
import os
from typing import Any

from ppd_jax import files
from ppd_jax.data import downloads, filters
from ppd_jax.data.options import RAW_ONLY, ReadSettings
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError

_log = logging.getLogger(__name__)

_SIMULATED = "simulated"
_TFDS = "tfds:"


def load_events(
  source: Any, settings: ReadSettings, *, check_order: bool = True
) -> EventStore:
  """Reads a log and applies the filters of `settings`."""
  return filtered(unfiltered(source, settings, check_order), settings)


def unfiltered(
  source: Any, settings: ReadSettings, check_order: bool = True
) -> EventStore:
  """Reads a log, with `--where` but no other filter.

  Args:
    source: A file, folder or glob; a pandas, Polars or Arrow table; an event
      store or the folder it was saved in; "simulated"; a public set's name; or
      "tfds:NAME".
    settings: How to read it.
    check_order: Whether to refuse a log without times that is sorted by item
      id. Histories that are only to be scored need no such check.
  """
  if isinstance(source, str) and source in downloads.PUBLIC_SETS:
    source = downloads.fetch(source)
  if isinstance(source, str) and source.startswith(_TFDS):
    from ppd_jax.data import tfds  # An extra, and slow to import.

    store = tfds.read_log(source.removeprefix(_TFDS), settings)
  elif not is_store(source):
    from ppd_jax.data import reader  # Only a raw log needs DuckDB.

    store = reader.read_log(source, settings)
    if store.times is None and settings.time_column is None and check_order:
      filters.refuse_item_order(store)
  elif misplaced := settings.changed(*RAW_ONLY):
    raise UserError(
      f"--{misplaced[0]} applies to a raw log, and this data is an event "
      "store already. Leave the flag out, or give --data the raw log."
    )
  else:
    store = _open_store(source)
  return store


def filtered(store: EventStore, settings: ReadSettings) -> EventStore:
  """Applies the filters, notes the settings, and reports what was dropped."""
  given = {
    n: getattr(settings, n) for n in settings.changed(*settings.options())
  }
  store = filters.apply(store, settings)
  if given:
    store = dataclasses.replace(store, reading=store.reading | given)
  if store.dropped:
    causes = (f"{cause} {rows:,}" for cause, rows in store.dropped.items())
    _log.warning("Rows dropped, by cause: %s.", ", ".join(causes))
  return store


def is_name(source: Any) -> bool:
  """Whether `source` names a data set, rather than a path or a table."""
  return isinstance(source, str) and (
    source in (_SIMULATED, *downloads.PUBLIC_SETS) or source.startswith(_TFDS)
  )


def is_store(source: Any) -> bool:
  """Whether `source` is an event store already, and not a raw log."""
  if not isinstance(source, str | os.PathLike):
    return isinstance(source, EventStore)
  if not os.fspath(source).strip():
    raise UserError("--data is empty. Give it a file, a folder or a glob.")
  return (
    source == _SIMULATED or (files.absolute(source) / "store.json").exists()
  )


def _open_store(source: Any) -> EventStore:
  if isinstance(source, EventStore):
    return source
  if source == _SIMULATED:
    from ppd_jax.data import simulated

    return simulated.simulate()
  return EventStore.open(files.absolute(source))
