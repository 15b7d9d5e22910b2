"""What a refresh takes over from the old run: its settings and its events."""

from collections.abc import Mapping
import dataclasses
import logging
import os
from typing import Any

import numpy as np

from ppd_jax import runs
from ppd_jax.config import Config, RunSettings
from ppd_jax.data import reindexing, sources
from ppd_jax.data.options import RAW_ONLY, ReadSettings
from ppd_jax.data.store import EventStore
from ppd_jax.errors import NoEventsError, UserError

_log = logging.getLogger(__name__)

_EPOCHS = 3
# The settings of a model that its saved weights do not depend on.
_CHANGEABLE = ("dropout", "loss", "negatives")


def inherit(old: runs.Run, source: Any, values: Mapping[str, Any]) -> dict:
  """The old run's settings, under those that are given now."""
  before = old.config.flat() | old.store.reading
  for name in {"model", "filter_seen", *old.config.model.options()}:
    if (
      name not in _CHANGEABLE and values.get(name, before[name]) != before[name]
    ):
      raise UserError(
        f"The run of --init_from has --{name}={before[name]}, which its "
        "weights depend on. Leave the flag out, or train afresh."
      )
  dropped = {*RunSettings.options(), "judged_after", "max_minutes"}
  if sources.is_store(source):
    dropped.update(RAW_ONLY)
  elif not isinstance(source, str | os.PathLike):
    dropped.update(("format", "encoding"))
  kept = {k: v for k, v in before.items() if v is not None and k not in dropped}
  kept |= {"epochs": _EPOCHS, "refit": values.get("epochs") != 0}
  if old.store.times is not None:
    kept["judged_after"] = f"{np.datetime64(_learned_until(old), 'ns')}Z"
  return kept | dict(values)


def _learned_until(run: runs.Run) -> int:
  times, split = run.store.times, run.split
  assert times is not None
  if run.config.run.refit:
    return int(times.max())
  learned = [split.train] + (
    [split.validation.targets] if split.validation else []
  )
  return max(int(times[h.ends[h.lengths > 0] - 1].max()) for h in learned)


def read_events(
  old: runs.Run, source: Any, settings: ReadSettings
) -> EventStore:
  """Reads a whole newer log, or adds a log of recent events to the old one."""
  before = old.store
  try:
    new = sources.unfiltered(source, settings)
  except NoEventsError as error:
    _log.warning("%s The old run's events stand alone.", error)
    return dataclasses.replace(before, dropped={})
  if before.times is None or new.times is None:
    if len(new.items) < len(before.items) / 2:
      raise UserError(
        f"This log has {len(new.items):,} events to the old run's "
        f"{len(before.items):,}, and without times it cannot be added to them. "
        "Give the whole log."
      )
  else:
    middle = np.quantile(before.times, 0.5, method="lower")
    if 2 * np.sum(new.times <= middle) < np.sum(before.times <= middle):
      _log.info("Adding this log to the old run's.")
      new = reindexing.merged(before, new)
      # A newcomer who fell short tonight would start from nothing tomorrow.
      found = sources.filtered(new, dataclasses.replace(settings, min_count=1))
      return dataclasses.replace(found, reading=before.reading | found.reading)
  found = sources.filtered(new, settings)
  _log.info(
    "This log, of %s events, replaces the old run's, of %s.",
    f"{len(found.items):,}",
    f"{len(before.items):,}",
  )
  return found


def can_judge(old: runs.Run, store: EventStore, config: Config) -> bool:
  """Whether times tell which events are new. If not, none may be held out."""
  timed = store.times is not None and old.store.times is not None
  if not timed and config.split.protocol != "none":
    raise UserError(
      "--init_from needs times in both logs, to tell which events are fair to "
      "judge on. Without them, add --protocol=none."
    )
  return timed
