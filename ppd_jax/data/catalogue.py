"""Item titles and attributes, from the table that `--items` names."""

import collections
from collections.abc import Iterator
import dataclasses
import json
import os
import re
from typing import TYPE_CHECKING, Any

from etils import epath

from ppd_jax.data import names, text
from ppd_jax.errors import UserError

if TYPE_CHECKING:
  from ppd_jax.data.database import Database
  from ppd_jax.data.tables import Table

_SEPARATORS = re.compile(r"[|;,>\[\]]")
# A JSON object whose first value is a list: {"7": ["Drama", "War"], ...
_LISTS_BY_ID = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\[')

# An id, its title, its attributes, and how many rows say so.
_Entry = tuple[str, str | None, list[str], int]


@dataclasses.dataclass(frozen=True)
class Descriptions:
  """By item id. An attribute is a column and a value, as in "genres=drama"."""

  titles: dict[str, str] = dataclasses.field(default_factory=dict)
  attributes: dict[str, list[str]] = dataclasses.field(default_factory=dict)
  encoding: str | None = None
  columns: str | None = None

  def updated(
    self, source: Any, encoding: str | None, columns: str | None
  ) -> Descriptions:
    """Reads a newer table as these were read, and keeps what it omits."""
    new = read_items(source, encoding or self.encoding, columns or self.columns)
    attributes = new.attributes or (
      self.attributes if new.columns != "none" else {}
    )
    return dataclasses.replace(
      new, titles=self.titles | new.titles, attributes=attributes
    )


def read_items(
  source: Any, encoding: str | None = None, columns: str | None = None
) -> Descriptions:
  """Reads a table of items. Of several titles for one, the commonest is kept.

  Args:
    source: A file, folder, glob or data frame. Without a header, the columns
      are the id, the title and then attributes.
    encoding: For text that is not UTF-8.
    columns: The attributes' columns with commas, or "none". By default, those
      with usual names.
  """
  counts: collections.Counter[tuple[str, str]] = collections.Counter()
  attributes = collections.defaultdict(set)
  try:
    for item, title, found, rows in _entries(source, encoding, columns):
      if title:
        counts[item, title] += rows
      if found:
        attributes[item].update(found)
  except UserError as error:  # The reader's messages name the log's flag.
    message = str(error).replace("--encoding", "--items_encoding")
    raise UserError(message) from None
  if not (counts or attributes or columns == "none"):
    raise UserError(
      "Found no titles or attributes in --items. It needs an id column, such "
      "as item_id, and one such as title, name, category, brand or genres."
    )
  return Descriptions(
    # The commonest comes last, and so stays.
    dict(sorted(counts, key=lambda pair: (counts[pair], pair))),
    {item: sorted(attributes[item]) for item in sorted(attributes)},
    encoding,
    columns,
  )


def _entries(
  source: Any, encoding: str | None, columns: str | None
) -> Iterator[_Entry]:
  from ppd_jax.data import database, opening, tables  # These import DuckDB.

  with database.scratch_database() as db:
    if not isinstance(source, str | os.PathLike):
      yield from _rows(db, tables.open_frame(db, source), columns)
      return
    for file in opening.list_files(source):
      if lists := _lists_by_id(file, encoding):
        for item, values in lists.items() if columns != "none" else ():
          yield item, None, [f"attribute={value}" for value in values], 1
        continue
      table = opening.open_table(db, file, encoding)
      try:
        yield from _rows(db, table, columns)
      except text.EncodingError:
        if encoding or getattr(table, "delimiter", None) != "::":
          raise
        # MovieLens 1M publishes its `::` files in Latin-1.
        yield from _rows(db, opening.open_table(db, file, "latin-1"), columns)


def _lists_by_id(file: epath.Path, encoding: str | None) -> dict[str, list]:
  with text.open_text(file, encoding) as stream:
    head = stream.read(1000)
    if not _LISTS_BY_ID.match(head):
      return {}
    try:
      found = json.loads(head + stream.read())
    except ValueError:  # JSON Lines, which are read as a table.
      return {}
  return found if all(isinstance(v, list) for v in found.values()) else {}


def _rows(
  db: Database, table: Table | None, columns: str | None
) -> list[_Entry]:
  if table is None or len(table.names) < 2:
    return []
  item, title = [0], [1]
  if table.has_header:
    plain = [i for i, name in enumerate(table.names) if names.key(name) == "id"]
    item = names.candidates(table.names, "item") or plain
    title = names.candidates(table.names, "title")
  if not item:
    return []
  if len(item) > 1:
    raise UserError(
      f"The item id in {table.label} could be "
      f"{' or '.join(table.names[i] for i in item)}. Keep only the column "
      "that the log uses."
    )
  table.check_exact(item[0])
  described = _attribute_columns(table, columns)
  cells = [table.cell(title[0]) if title else "NULL::VARCHAR"]
  cells += map(table.cell, described)
  with table.scan() as rows:
    found = db.run(f"""
      SELECT {table.cell(item[0])} AS id, count(*), {", ".join(cells)}
      FROM ({rows}) WHERE id IS NOT NULL GROUP BY ALL""")
  keys = [names.key(table.names[i]) for i in described]
  ids = whole_numbers([row[0] for row in found])
  return [
    (i, name, _attributes(keys, values), count)
    for i, (_, count, name, *values) in zip(ids, found, strict=True)
  ]


def _attribute_columns(table: Table, columns: str | None) -> list[int]:
  keys = [names.key(name) for name in table.names]
  if columns is None:
    if not table.has_header:
      return list(range(2, len(keys)))
    return [i for i, key in enumerate(keys) if names.ATTRIBUTE.fullmatch(key)]
  asked = [] if columns == "none" else columns.split(",")
  for name in asked:
    if names.key(name) not in keys:
      raise UserError(
        f"--attribute_columns names {name!r}, but {table.label} has "
        f"{', '.join(table.names)}."
      )
  return [keys.index(names.key(name)) for name in asked]


def _attributes(keys: list[str], cells: list[str | None]) -> list[str]:
  return [
    f"{key}={value}"
    for key, cell in zip(keys, cells, strict=True)
    for part in _SEPARATORS.split(cell or "")
    if (value := part.strip(" \t\"'").casefold())
  ]


def whole_numbers(ids: list[str]) -> list[str]:
  """As in a log, ids that were all saved as floats lose their `.0`."""
  floated = all(re.fullmatch(r"-?\d+[.,]0", each) for each in ids)
  return [each[:-2] for each in ids] if floated else ids
