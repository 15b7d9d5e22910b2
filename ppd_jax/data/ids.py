"""What spreadsheets and data frames do to ids, undone or refused."""

from collections.abc import Callable
import logging

from ppd_jax.data.database import Database
from ppd_jax.errors import UserError

_log = logging.getLogger(__name__)

_NOBODY = r"('na', 'n/a', 'nan', 'null', 'none', '\n', '#n/a')"


def restored(
  db: Database, rows: str, column: str, role: str, place: Callable[[int], str]
) -> str:
  """SQL for the ids in `column` of `rows`, as they were before any export."""
  decimal = rf"regexp_full_match({column}, '-?\d+[.,]0')"
  rounded = rf"regexp_full_match({column}, '\d([.,]\d+)?[eE]\+\d+')"
  db.run(f"""
    CREATE OR REPLACE TABLE seen AS
    SELECT part, {column}, min(place) AS place, count(*) AS events
    FROM {rows} WHERE {column} IS NOT NULL GROUP BY ALL""")
  if found := db.row(
    f"SELECT place, {column} FROM seen WHERE {rounded} ORDER BY place LIMIT 1"
  ):
    raise UserError(
      f"{place(found[0])}, has the {role} id {found[1]!r}: a spreadsheet has "
      "rounded it, and different ids may now look alike. Export the log again "
      "with that column as text."
    )
  for name, events in db.run(f"""
    SELECT {column}, sum(events) FROM seen
    WHERE lower({column}) IN {_NOBODY} GROUP BY ALL ORDER BY ALL"""):
    _log.warning(
      "%r is read as an ordinary %s id, in %d row(s). If it means that there "
      "is none, drop them with --where.",
      *(name, role, events),
    )
  # File by file: a day without guests is exported without the `.0`.
  (floated,) = db.row(f"""
    SELECT bool_and(every) FROM (
      SELECT bool_and({decimal}) AS every FROM seen
      GROUP BY part HAVING bool_or({decimal}))""")
  if floated:
    _log.info("The %s ids were whole numbers, and lose their '.0'.", role)
    return f"if({decimal}, {column}[:-3], {column})"
  if floated is not None:
    _log.warning("Only some %s ids end in '.0', so they keep it.", role)
  return column
