"""Saves a log as an event store, which then opens at once on any host."""

from typing import Any

from etils import epath

from ppd_jax import files, terminal
from ppd_jax.data import sources
from ppd_jax.data.options import ReadSettings
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError


@terminal.showing_logs()
def prepare(events: Any, output: epath.PathLike, **reading: Any) -> EventStore:
  """Reads `events` as `fit` would, and saves them in the folder `output`."""
  settings, folder = ReadSettings.of(reading), files.absolute(output)
  if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
    raise UserError(
      f"{folder} is not empty, and a run may be reading it. Give --output a "
      "new folder, or delete this one."
    )
  store = sources.load_events(events, settings)
  store.save(folder)
  return store
