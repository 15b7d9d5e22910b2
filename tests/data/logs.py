"""Helpers for the tests of reading."""

import calendar
import gzip

from ppd_jax.data.options import ReadSettings
from ppd_jax.data.sources import load_events


def load(source, **settings):
  return load_events(source, ReadSettings(**settings))


def write(path, content):
  """Writes text or bytes as they are, through gzip if the name says so."""
  content = content.encode() if isinstance(content, str) else content
  path.parent.mkdir(parents=True, exist_ok=True)
  path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
  return path


def read(folder, content, name="log.csv", **settings):
  return load(write(folder / name, content), **settings)


def histories(store):
  """Each user's item ids, oldest first."""
  items = store.item_ids[store.items].tolist()
  spans = zip(store.offsets, store.offsets[1:], strict=False)
  return {
    user: items[start:stop]
    for user, (start, stop) in zip(store.user_ids, spans, strict=True)
  }


def utc(year, month, day, hour=0, minute=0, second=0, nanosecond=0):
  seconds = calendar.timegm((year, month, day, hour, minute, second))
  return seconds * 10**9 + nanosecond
