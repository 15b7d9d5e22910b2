"""From a raw log to an event store, through DuckDB.

Every file is copied, as text, into one table `raw`, whose rowid is the order
of the log. The steps after that are queries on it.
"""

import bisect
import dataclasses
import functools
import logging
import os
import re
from typing import Any

import numpy as np

from ppd_jax import schemas
from ppd_jax.data import columns, conditions, ids, names, opening, tables, times
from ppd_jax.data.database import Database, literal, scratch_database
from ppd_jax.data.options import ReadSettings
from ppd_jax.data.store import EventStore
from ppd_jax.errors import NoEventsError, UserError

_log = logging.getLogger(__name__)

# These have a user and an item, and may be saved beside a log.
_OUR_OUTPUTS = [schemas.RECOMMENDATIONS.names, schemas.EXPLANATIONS.names]


@dataclasses.dataclass
class _Part:
  table: tables.Table
  columns: columns.Columns
  start: int = 0  # The rowid of its first row.

  @property
  def described(self) -> dict[str, str | None]:
    return self.columns.described(self.table)


def read_log(source: Any, settings: ReadSettings) -> EventStore:
  """Reads a path or a data frame, and applies `settings.where`."""
  with scratch_database() as db:
    parts = _open(db, source, settings)
    first = parts[0]
    _announce(first, settings)
    timed = bool(first.columns.time)
    words = conditions.mentioned(settings.where or "", first.columns.by_name)
    _ingest(db, parts, words)
    place = functools.partial(_place, parts)

    dropped = dict(
      db.run("""SELECT fault, count(*) FROM raw WHERE fault IS NOT NULL
        GROUP BY ALL ORDER BY ALL""")
    )
    rows = "(SELECT rowid AS place, * FROM raw WHERE fault IS NULL)"
    user = ids.restored(db, rows, "u", "user", place)
    item = ids.restored(db, rows, "i", "item", place)
    reading = {}
    if timed:
      unit = "s" if settings.format == "taobao" else None
      query, proven = times.timed_rows(db, rows, settings.time_format or unit)
      rows = f"({query})"
      reading = {"time_format": proven} if proven else {}
    else:
      rows = f"(SELECT *, 0::BIGINT AS ns FROM {rows})"
    db.run(f"""CREATE TABLE events AS SELECT * EXCLUDE (part, fault, delay)
      REPLACE ({user} AS u, {item} AS i, ns + delay AS ns) FROM {rows};
      DROP TABLE raw""")

    rows = "(SELECT *, true AS meets FROM events)"
    if settings.where is not None:
      rows = f"({_judged(db, first, settings.where, words)})"
    # A row that the condition rules out need not have a time.
    if unread := db.row(f"""SELECT place, t FROM {rows}
      WHERE ns IS NULL AND meets IS NOT false ORDER BY place LIMIT 1"""):
      raise _unreadable(place(unread[0]), unread[1], first, settings)
    (unmet,) = db.row(f"SELECT count(*) FROM {rows} WHERE meets IS NOT true")
    if unmet:
      dropped["where"] = unmet
    store = _encode(db, f"(FROM {rows} WHERE meets)", timed)
  if not len(store.items):
    causes = ", ".join(f"{cause} {n:,}" for cause, n in dropped.items())
    raise NoEventsError(
      f"{first.table.label} has no events"
      + (f" left (rows dropped: {causes})" if causes else "")
      + f". Check {'--where' if unmet else 'the log and its columns'}."
    )
  return dataclasses.replace(
    store, columns=first.described, dropped=dropped, reading=reading
  )


def _open(db: Database, source: Any, settings: ReadSettings) -> list[_Part]:
  """Opens the log's tables, leaving out other tables that lie beside them."""
  if not isinstance(source, str | os.PathLike):
    if misplaced := settings.changed("format", "encoding"):
      raise UserError(f"--{misplaced[0]} is for files, not tables. Drop it.")
    frame = tables.open_frame(db, source)
    return [_Part(frame, columns.choose(frame, settings))]
  given = (settings.user_column, settings.item_column, settings.time_column)
  asked = [name for name in given if name and name.lower() != "none"]
  parts, others = [], []
  paths = opening.list_files(source)
  for path in paths:
    table = opening.open_table(
      db, path, settings.encoding, settings.format, asked
    )
    if table and len(paths) > 1 and list(table.names) in _OUR_OUTPUTS:
      _log.warning("Not read, as ppd_jax wrote it: %s.", table.label)
      continue
    try:
      if table:
        parts.append(_Part(table, columns.choose(table, settings)))
    except UserError as error:
      assert table
      others.append((table, error))
  if not parts:
    if others:
      raise max(others, key=lambda other: len(other[0].names))[1]
    raise NoEventsError(
      f"{source} is empty. Give --data a log with events in it."
    )
  for table, fault in others:
    if _resembles(table, parts[0].table):
      raise fault
    _log.warning("Not read, as it is not a log of events: %s.", table.label)
  for part in parts[1:]:
    if not _agree(parts[0], part):
      raise UserError(
        f"{parts[0].table.label} and {part.table.label} have different "
        "columns, so they do not seem to be one log. Give --data one file, "
        "or a glob of those that belong together."
      )
  return parts


def _keys(table: tables.Table) -> set[str]:
  return set(map(names.key, table.names)) - {""}


def _resembles(table: tables.Table, log: tables.Table) -> bool:
  """Whether a table that is no log is more likely a damaged part of one."""
  stems = {re.sub(r"\d", "", os.path.basename(t.label)) for t in (table, log)}
  if table.has_header and log.has_header:
    alike = 2 * len(_keys(table) & _keys(log)) > len(_keys(log))
  else:
    alike = len(table.names) == len(log.names)
  return alike or len(stems) == 1


def _agree(a: _Part, b: _Part) -> bool:
  """Whether two tables are one log. Columns may move, or be added in time."""
  roles = [[names.key(n or "") for n in p.described.values()] for p in (a, b)]
  ours, theirs = _keys(a.table), _keys(b.table)
  return roles[0] == roles[1] and (ours <= theirs or theirs <= ours)


def _announce(part: _Part, settings: ReadSettings) -> None:
  if not part.table.has_header:
    _log.info(
      "No header. Counting from 0, column %(user)s is read as the user, "
      "%(item)s as the item and %(time)s as the time.",
      {role: name or "none" for role, name in part.described.items()},
    )
  if part.columns.time:
    return
  if settings.time_format:
    raise UserError(
      f"--time_format is set, but {part.table.label} has no time column. "
      "Name one with --time_column, or leave --time_format out."
    )
  _log.log(
    logging.INFO if settings.format == "sequences" else logging.WARNING,
    "The log has no time column, so events keep the order of the file.",
  )


def _ingest(db: Database, parts: list[_Part], words: list[str]) -> None:
  """Fills `raw`, with a column w0, w1, ... for each word of `--where`."""
  extra = "".join(f", w{n} VARCHAR" for n in range(len(words)))
  db.run(f"""CREATE TABLE raw (part INTEGER,
    fault ENUM ('missing_item', 'missing_user', 'repeated_header'),
    u VARCHAR, i VARCHAR, t VARCHAR, delay BIGINT{extra})""")
  start = 0
  for index, part in enumerate(parts):
    table, at = part.table, part.columns
    for column in (at.user, at.item, *at.time):
      table.check_exact(column)
    time = " || ' ' || ".join(map(table.cell, at.time)) or "NULL"
    delay = "0"
    if at.offset is not None:
      delay = f"try({table.cell(at.offset)}::BIGINT * 1000000)"
    extra = ""
    for n, word in enumerate(words):
      found = at.by_name.get(names.key(word))
      extra += f", {'NULL' if found is None else table.cell(found)} AS w{n}"
    # Files joined end to end repeat their header.
    user, item = (literal(table.names[i]) for i in (at.user, at.item))
    header = f"u = {user} AND i = {item}" if table.has_header else "false"
    with table.scan() as rows:
      (count,) = db.row(f"""
        INSERT INTO raw SELECT {index}, CASE
          WHEN u IS NULL THEN 'missing_user' WHEN i IS NULL THEN 'missing_item'
          WHEN {header} THEN 'repeated_header' END, *
        FROM (
          SELECT {table.cell(at.user)} AS u, {table.cell(at.item)} AS i,
            {time} AS t, {delay} AS delay{extra}
          FROM ({rows}))""")
    part.start, start = start, start + count


def _place(parts: list[_Part], rowid: int) -> str:
  part = parts[bisect.bisect_right([p.start for p in parts], rowid) - 1]
  return part.table.place(rowid - part.start)


def _judged(db: Database, part: _Part, where: str, words: list[str]) -> str:
  at = part.columns
  position = {word: at.by_name[names.key(word)] for word in words}
  restored = {at.user: "u", at.item: "i"}
  return conditions.judge(
    db,
    "events",
    where,
    {w: restored.get(position[w], f"w{n}") for n, w in enumerate(words)},
    times=[word for word in words if position[word] in at.time[:1]],
    header=part.table.names
    if part.table.has_header
    else [name for name in at.by_name if not name.isdecimal()],
  )


def _unreadable(
  place: str, value: str | None, part: _Part, settings: ReadSettings
) -> UserError:
  if value is None:
    return UserError(
      f"{place}, has no time. Mend the row, or leave such rows out with "
      '--where="time IS NOT NULL".'
    )
  how = settings.time_format
  return UserError(
    f"{place}, has a time that cannot be read"
    f"{f' as {how}' if how else ' like the others'}: {value[:80]!r} in column "
    f"{part.described['time']!r}. Mend the row, or give the spelling with "
    "--time_format, such as '%d/%m/%Y %H:%M'."
  )


def _encode(db: Database, rows: str, timed: bool) -> EventStore:
  """Numbers the ids, and streams the sorted events into arrays."""
  # DuckDB compares UTF-8 bytes, which is the order of code points.
  for table, column in (("users", "u"), ("items", "i")):
    db.run(f"""CREATE TABLE {table} AS
      SELECT {column}, count(*) AS events,
        (row_number() OVER (ORDER BY {column}) - 1)::INTEGER AS code
      FROM {rows} GROUP BY {column}""")
  users = db.connection.sql("FROM users ORDER BY code").fetchnumpy()
  items = db.connection.sql("FROM items ORDER BY code").fetchnumpy()
  offsets = np.concatenate([[0], np.cumsum(users["events"])]).astype(np.int64)
  codes = np.empty(offsets[-1], np.int32)
  moments = np.empty(offsets[-1], np.int64) if timed else None
  ordered = db.connection.sql(f"""
    SELECT items.code, ns FROM {rows} JOIN users USING (u) JOIN items USING (i)
    ORDER BY users.code, ns, place""")
  done = 0
  for batch in ordered.to_arrow_reader(1 << 20):
    span = slice(done, done := done + len(batch))
    codes[span] = batch[0].to_numpy()
    if moments is not None:
      moments[span] = batch[1].to_numpy()
  return EventStore(
    user_ids=np.asarray(users["u"], object),
    item_ids=np.asarray(items["i"], object),
    offsets=offsets,
    items=codes,
    times=moments,
  )
