"""`--where`: an SQL condition on columns that were all read as text."""

from collections.abc import Collection, Mapping
import itertools
import re

import duckdb

from ppd_jax.data import names
from ppd_jax.data.database import Database, identifier, reason
from ppd_jax.errors import UserError

_WORD = re.compile(r"""'[^']*'|"((?:[^"]|"")+)"|\b([^\W\d]\w*)\b(?!\s*\()""")
_MAX_ATTEMPTS = 256


def mentioned(condition: str, known: Collection[str]) -> list[str]:
  """The words of a condition that name a column, as they are spelled there."""
  words = (q.replace('""', '"') or w for q, w in _WORD.findall(condition))
  named = (word for word in words if word and names.key(word) in known)
  return list({word.lower(): word for word in named}.values())


def judge(
  db: Database,
  rows: str,
  condition: str,
  columns: Mapping[str, str],
  times: Collection[str],
  header: Collection[str],
) -> str:
  """A query for `rows` with a column `meets`: true, false or NULL.

  A column is a number if all its values are, else a time if it is the log's
  time, else text. Where the condition cannot be worked out so, as with LIKE on
  digits, the next of those types is tried.

  Args:
    db: The database.
    rows: A relation with the columns `place` and `ns`.
    condition: The user's SQL.
    columns: The column of `rows` behind each word that the condition mentions.
    times: Those of the words that name the log's time.
    header: The log's column names, for messages.
  """
  try:
    expression = duckdb.SQLExpression(condition).alias("meets")
  except duckdb.Error as error:
    raise _refusal(condition, reason(error), header) from None
  # The condition is stored with a run, and must not reach files when reused.
  db.run("SET enable_external_access = false")
  choices = [
    [
      f"{value} AS {identifier(word)}"
      for value in (
        *_as_value(db, rows, column),
        *["make_timestamp_ns(ns)"] * (word in times),
        column,
      )
    ]
    for word, column in columns.items()
  ]
  causes = []
  for typed in itertools.islice(itertools.product(*choices), _MAX_ATTEMPTS):
    selected = ", ".join(['place AS "#"', *typed])
    try:
      verdicts = db.connection.sql(f"SELECT {selected} FROM {rows}").select(
        duckdb.ColumnExpression("#").alias("place"), expression
      )
      if verdicts.types[1:] != ["BOOLEAN"]:
        raise _refusal(condition, "It is neither true nor false.", header)
      verdicts.to_table("verdicts")
      return f"FROM {rows} JOIN verdicts USING (place)"
    except duckdb.OutOfMemoryException:
      raise
    except duckdb.Error as error:
      causes.append(reason(error))
  raise _refusal(condition, causes[0], header)


def _as_value(db: Database, rows: str, column: str) -> list[str]:
  """SQL for the column as a number or a truth value, if all of it is one."""
  # 007 is a code, and the comma of 1,000 may not be a decimal one.
  whole = r"[-+]?(0|[1-9]\d{0,36})"
  real = rf"({whole}?\.\d+|{whole}(,\d\d?)?)([eE][-+]?\d+)?"
  is_whole, is_real, is_short, is_flag = db.row(f"""
    SELECT bool_and(regexp_full_match(v, '{whole}')),
      bool_and(regexp_full_match(v, '{real}')), max(length(v)) < 19,
      bool_and(lower(v) IN ('true', 'false'))
    FROM (SELECT DISTINCT {column} AS v FROM {rows})""")
  if is_flag:
    return [f"{column}::BOOLEAN"]
  if is_whole is not False:
    return [f"{column}::{'BIGINT' if is_short else 'HUGEINT'}"]
  return [f"replace({column}, ',', '.')::DOUBLE"] * is_real


def _refusal(condition: str, cause: str, header: Collection[str]) -> UserError:
  if "VARCHAR" in cause or "convert string" in cause:
    cause += (
      " A column counts as text unless all its values are numbers; "
      "try_cast(name AS DOUBLE) reads those that are."
    )
  return UserError(
    f"--where={condition!r} cannot be applied: {cause} Write an SQL condition "
    f"on the columns {', '.join(header)}, with text in 'single quotes'."
  )
