"""Item titles, from the table that `--items` names."""

import collections
import re
from typing import TYPE_CHECKING

from etils import epath

from ppd_jax.data import names, text
from ppd_jax.errors import UserError

if TYPE_CHECKING:
  from ppd_jax.data.database import Database
  from ppd_jax.data.tables import Table


def read_titles(
  path: epath.PathLike, encoding: str | None = None
) -> dict[str, str]:
  """Maps item ids to titles. Of several for one id, the commonest is kept.

  Args:
    path: A file, folder or glob. Without a header, the first column is the id
      and the second the title.
    encoding: For text that is not UTF-8.
  """
  from ppd_jax.data import database, opening  # These import DuckDB.

  counts: collections.Counter[tuple[str, str]] = collections.Counter()
  with database.scratch_database() as db:
    for file in opening.list_files(path):
      table = opening.open_table(db, file, encoding)
      try:
        counts.update(_count_titles(db, table))
      except text.EncodingError:
        if encoding or getattr(table, "delimiter", None) != "::":
          raise
        # MovieLens 1M publishes its `::` files in Latin-1.
        table = opening.open_table(db, file, "latin-1")
        counts.update(_count_titles(db, table))
  if not counts:
    raise UserError(
      f"Found no titles in {path}. Give --items a table with an id column, "
      "such as item_id, and a column called title, name or description."
    )
  # The commonest comes last, and so stays.
  return dict(sorted(counts, key=lambda pair: (counts[pair], pair)))


def _count_titles(
  db: "Database", table: "Table | None"
) -> dict[tuple[str, str], int]:
  if table is None or len(table.names) < 2:
    return {}
  item, title = [0], [1]
  if table.has_header:
    plain = [i for i, name in enumerate(table.names) if names.key(name) == "id"]
    item = names.candidates(table.names, "item") or plain
    title = names.candidates(table.names, "title")
  if not (item and title):
    return {}
  if len(item) > 1:
    raise UserError(
      f"The item id in {table.label} could be "
      f"{' or '.join(table.names[i] for i in item)}. Keep only the column "
      "that the log uses."
    )
  table.check_exact(item[0])
  with table.scan() as rows:
    found = db.run(f"""
      SELECT {table.cell(item[0])} AS id, {table.cell(title[0])}, count(*)
      FROM ({rows}) WHERE id IS NOT NULL GROUP BY ALL""")
  ids = whole_numbers([row[0] for row in found])
  return {
    (i, name): n for i, (_, name, n) in zip(ids, found, strict=True) if name
  }


def whole_numbers(ids: list[str]) -> list[str]:
  """As in a log, ids that were all saved as floats lose their `.0`."""
  floated = all(re.fullmatch(r"-?\d+[.,]0", each) for each in ids)
  return [each[:-2] for each in ids] if floated else ids
