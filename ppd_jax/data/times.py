"""From times as written to nanoseconds since 1970 in UTC.

How a column is written is decided once, over all of it, never row by row.
"""

import logging

import duckdb

from ppd_jax.data.database import Database, literal, reason
from ppd_jax.errors import UserError

_log = logging.getLogger(__name__)

_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Each order's patterns for years of four digits, and of two.
_ORDERS = {
  "day_first": ("%d %m %Y", "%d %m %y"),
  "month_first": ("%m %d %Y", "%m %d %y"),
  "year_first": ("%Y %m %d", "%y %m %d"),
}
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?Z?)?"
_SPELLED = (
  r"^(.*?)(?:[\st_](\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?"
  r"\s*(?:([ap])\.?m\.?)?\s*(?:z|utc|gmt)?"
  r"\s*(?:([-+])(\d\d?):?(\d\d)?(?: utc| \(.*\))?)?(\s+\d{4})?)?$"
)
_PARTS = "date hour minute second fraction half sign zone_hour zone_minute year"
# A number without its local spelling. 1,234 and 1.234 stay as they are.
_DIGITS = r"""CASE WHEN try_cast(t AS DOUBLE) IS NOT NULL THEN t
  WHEN regexp_full_match(t, '\d{1,3}((,\d{3}){2,}|(\.\d{3}){2,})')
    OR regexp_full_match(t, '\d{1,3}(\p{Zs}\d{3})+')
    THEN regexp_replace(t, '\D', '', 'g')
  ELSE regexp_replace(t, '^(\d{4,}),', '\1.') END"""


def timed_rows(
  db: Database, rows: str, time_format: str | None
) -> tuple[str, str | None]:
  """Returns a query for `rows` with a column `ns`, NULL if `t` is unreadable.

  Also returns `time_format`, or else any order of dates that the rows prove.
  """
  if time_format and "%" in time_format:
    value = _by_pattern(db, time_format)
  elif time_format in (*_UNITS, "excel"):
    value = _by_unit(str(time_format))
  elif time_format and time_format not in _ORDERS:
    raise UserError(
      f"--time_format must be one of {', '.join([*_ORDERS, *_UNITS])}, excel, "
      f"or a pattern such as '%d/%m/%Y %H:%M', got {time_format!r}."
    )
  elif _mostly_numbers(db, rows):
    value = _from_numbers(db, rows)
  else:
    return _from_text(db, rows, time_format)
  return f"SELECT *, {value} AS ns FROM {rows}", time_format


def _by_pattern(db: Database, pattern: str) -> str:
  try:
    db.run(f"SELECT try_strptime('', {literal(pattern)})")
  except duckdb.Error as error:
    raise UserError(
      f"--time_format={pattern} is not a strptime pattern: {reason(error)}"
    ) from None
  moment = f"try_strptime(t, {literal(pattern)})"
  return f"try(epoch_ns(if(isfinite({moment}), {moment}, NULL)))"


def _by_unit(unit: str) -> str:
  if unit == "excel":  # Days since 1899-12-30, good to about a millisecond.
    days = f"try_cast({_DIGITS} AS DOUBLE) - 25569"
    return f"try(round(({days}) * 86400000)::BIGINT * 1000000)"
  # 1.6E+09 is what a spreadsheet leaves of a time, and is not accepted.
  return rf"""CASE
    WHEN regexp_full_match(t, '-?\d+') THEN try(t::BIGINT * {_UNITS[unit]})
    WHEN regexp_full_match({_DIGITS}, '-?\d+(\.\d+)?|\d\.\d{{9,}}[eE]\+\d+')
      THEN try(({_DIGITS}::DECIMAL(28, 9) * {_UNITS[unit]})::BIGINT) END"""


def _mostly_numbers(db: Database, rows: str) -> bool:
  (verdict,) = db.row(f"""
    SELECT 2 * count(try_cast({_DIGITS} AS DOUBLE)) > count(*)
    FROM (SELECT t FROM {rows} WHERE t IS NOT NULL LIMIT 1000)""")
  return verdict


def _from_numbers(db: Database, rows: str) -> str:
  number = f"try_cast({_DIGITS} AS DOUBLE)"
  low, high, least_stamp, total, compact = db.row(rf"""
    SELECT min(x), max(x), min(x) FILTER (x >= 1e8), count(*),
      count(*) FILTER (CASE WHEN x BETWEEN 19e6 AND 21e6 OR
        x BETWEEN 19e10 AND 21e10 OR x BETWEEN 19e12 AND 21e12
        THEN regexp_full_match(t,
          '\d{{4}}(0\d|1[0-2])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?(\.0)?') END)
    FROM (SELECT t, {number} AS x FROM {rows}) WHERE isfinite(x)""")
  if compact > 0.9 * total:
    digits = "split_part(t, '.', 1)"
    cases = " ".join(
      f"WHEN {length} THEN try(epoch_ns(strptime({digits}, '{pattern}')))"
      for length, pattern in _COMPACT.items()
    )
    return f"CASE length({digits}) {cases} END"
  if total and low >= 1e6 and high < 32e6:
    year_last = r"[0-3]?\d[0-3]\d(19|20)\d\d"
    (example,) = db.row(f"""SELECT min(t) FROM {rows}
      HAVING bool_and(regexp_full_match(t, '{year_last}'))""") or (None,)
    if example:
      raise UserError(
        f"Times such as {example} could be dates or seconds. Pass "
        "--time_format as '%d%m%Y', '%m%d%Y' or s."
      )
  if total and low >= 25569 and high < 60000:  # 1970 to 2064.
    _log.warning(
      "Times such as %g are read as a spreadsheet's count of days. Pass "
      "--time_format=s if they are seconds.",
      low,
    )
    return _by_unit("excel")
  if least_stamp and high > 300 * least_stamp:
    raise UserError(
      f"The times run from {least_stamp:.0f} to {high:.0f}, so they seem to "
      "mix units. Write them in one unit, or name it with --time_format "
      "(s, ms, us or ns) if they are in one already."
    )
  # The coarsest unit that keeps the last time before the year 2255.
  fitting = (u for u, scale in _UNITS.items() if (high or 0) * scale < 9e18)
  return _by_unit(next(fitting, "ns"))


def _from_text(
  db: Database, rows: str, order: str | None
) -> tuple[str, str | None]:
  """Reads plain ISO 8601 by a cast, and other spellings piece by piece."""
  iso = f"regexp_full_match(t, '{_ISO}')"
  spaced = "replace(replace(lower(t), '\u202f', ' '), '\xa0', ' ')"
  spaced = rf"""regexp_replace({spaced},
    '^(\d{{8}}t\d\d)(\d\d)(\d\d)', '\1:\2:\3')"""
  db.run(f"""
    CREATE TABLE spelled AS
    SELECT t, unnest(regexp_extract({spaced}, '{_SPELLED}', {_PARTS.split()}))
    FROM (SELECT DISTINCT t FROM {rows} WHERE NOT {iso})""")
  readings = ", ".join(f"{_date(name)} AS {name}" for name in _ORDERS)
  db.run(rf"""
    CREATE TABLE dates AS SELECT date, year, example, {readings}
    FROM (
      SELECT date, year, min(t) AS example, trim(regexp_replace(regexp_replace(
        replace(date, 'sept ', 'sep ') || year,
        '^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(\d)(st|nd|rd|th)\b|\bat$',
        '\2', 'g'), '[-/.,\s]+', ' ', 'g')) AS words
      FROM spelled GROUP BY date, year)""")
  orders = [order] if order else _best_orders(db)
  order = orders[0]

  def number(part: str) -> str:
    return f"coalesce(try_cast({part} AS BIGINT), 0)"

  hour = f"""CASE WHEN half = '' AND {number("hour")} < 24 THEN {number("hour")}
    WHEN {number("hour")} <= 12
    THEN {number("hour")} % 12 + if(half = 'p', 12, 0) END"""
  zone = f"""if(sign = '-', -1, 1)
    * ({number("zone_hour")} * 60 + {number("zone_minute")})"""
  seconds = f"""(({hour}) * 60 + {number("minute")} - {zone}) * 60
    + {number("second")}"""
  db.run(f"""
    CREATE TABLE moments AS SELECT t, try(epoch_ns({order})
      + ({seconds}) * 1000000000 + rpad(fraction, 9, '0')::BIGINT) AS moment
    FROM spelled JOIN dates USING (date, year)""")
  query = f"""
    SELECT * EXCLUDE (moment),
      coalesce(moment, if({iso}, try(epoch_ns(t::TIMESTAMP_NS)), NULL)) AS ns
    FROM {rows} LEFT JOIN moments USING (t)"""
  return query, order if len(orders) == 1 else None


def _date(order: str) -> str:
  """SQL for the date that `words` spell, if they are in this order."""
  long, short = _ORDERS[order]
  named = [
    pattern.replace("%b", month)
    for pattern in ("%d %b %Y", "%b %d %Y", "%Y %b %d")
    for month in ("%b", "%B")
  ]
  named_short = [pattern.replace("%Y", "%y") for pattern in named[:4]]
  return rf"""CASE
    WHEN regexp_full_match(words, '\d{{8}}') THEN try_strptime(words, '%Y%m%d')
    WHEN regexp_full_match(words, '\d{{4}} \d+ \d+')
      THEN try_strptime(words, '%Y %m %d')
    WHEN regexp_matches(words, '\d{{4}}')
      THEN try_strptime(words, {[long, *named]})
    WHEN regexp_full_match(words, '\d+ [a-z]+ \d+|[a-z]+ \d+ \d+')
      THEN try_strptime(words, {named_short})
    WHEN regexp_matches(words, '\d') THEN try_strptime(words, '{short}') END"""


def _best_orders(db: Database) -> list[str]:
  """The orders that read the most dates, provided that they read them alike."""
  counts = db.row(f"SELECT count(COLUMNS({list(_ORDERS)})) FROM dates")
  best = [o for o, n in zip(_ORDERS, counts, strict=True) if n == max(counts)]
  differ = " OR ".join(f"{best[0]} IS DISTINCT FROM {order}" for order in best)
  (example,) = db.row(f"SELECT min(example) FROM dates WHERE {differ}")
  if example:
    raise UserError(
      f"Dates such as {example!r} could be "
      f"{' or '.join(order.replace('_', '-') for order in best)}. Pass "
      f"{' or '.join(f'--time_format={order}' for order in best)}."
    )
  return best
