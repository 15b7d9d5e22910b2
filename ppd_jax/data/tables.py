"""Files and data frames, each opened as a table whose cells are all text."""

import abc
from collections.abc import Iterator, Sequence
import contextlib
import glob
import itertools
import json
import re
import shutil
from typing import Any

import duckdb
from etils import epath
import pyarrow as pa

from ppd_jax import files
from ppd_jax.data import text
from ppd_jax.data.database import Database, identifier, literal, reason
from ppd_jax.errors import UserError

SAMPLE_ROWS = 200
MAX_LINE_BYTES = 16 << 20


class Table(abc.ABC):
  """Rows under named or numbered columns.

  Attributes:
    label: What messages call it.
    names: The header, or "0", "1", ... where there is none.
    has_header: None if the first row could be either a header or data.
    sample: The first rows, with "" for an empty cell.
  """

  label: str
  names: list[str]
  has_header: bool | None = True
  sample: Sequence[Sequence[str]] = ()

  @abc.abstractmethod
  def scan(self) -> contextlib.AbstractContextManager[str]:
    """Yields a query for every row, in order, with columns c0, c1, ..."""

  def place(self, row: int) -> str:
    """Where a person finds the row that `scan` gives at this index."""
    return f"{self.label}, row {row + 1}"

  def check_exact(self, column: int) -> None:  # noqa: B027
    """Raises if the column's type cannot hold ids or times faithfully."""

  @staticmethod
  def cell(column: int) -> str:
    """SQL for a scanned cell without stray spaces, NULL if nothing is left."""
    name = f"c{column}"
    # Trimming is slow, so spare the cells that begin and end in plain ASCII.
    return f"""CASE WHEN ascii({name}) BETWEEN 33 AND 126
      AND ascii(right({name}, 1)) BETWEEN 33 AND 126 THEN {name}
      ELSE nullif(trim({name}, ' \t\r\n\xa0\ufeff\u200b'), '') END"""


@contextlib.contextmanager
def _reading(label: str) -> Iterator[None]:
  try:
    yield
  except duckdb.OutOfMemoryException:
    raise
  except (duckdb.Error, pa.ArrowException) as error:
    raise UserError(
      f"Could not read {label}: {reason(error)} Check it, or export it again."
    ) from None


def _nested(table: Table, column: int) -> UserError:
  return UserError(
    f"Column {table.names[column]!r} of {table.label} holds lists or records. "
    "Give each event a row of its own, with plain values."
  )


class _Typed(Table):
  """A table whose columns have types, which are turned to text exactly."""

  def __init__(self, db: Database, label: str, relation: str) -> None:
    self.label, self._db, self._relation = label, db, relation
    with _reading(label):
      described = db.run(f"DESCRIBE FROM {relation}")
      self.names = [row[0] for row in described]
      self._types = [row[1] for row in described]
      cells = (f"{self._as_text(i)} AS c{i}" for i in range(len(described)))
      self._query = f"SELECT {', '.join(cells)} FROM {relation}"
      rows = db.run(f"{self._query} LIMIT {SAMPLE_ROWS}")
    self.sample = [[(value or "").strip() for value in row] for row in rows]
    self.has_header = self.names != [str(i) for i in range(len(self.names))]

  @contextlib.contextmanager
  def scan(self) -> Iterator[str]:
    with _reading(self.label):
      yield self._query

  def check_exact(self, column: int) -> None:
    name, kind = self.names[column], self._types[column]
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
      raise _nested(self, column)
    if bits := {"FLOAT": 24, "DOUBLE": 53}.get(kind):
      size = f"abs(nullif({identifier(name)}, 'nan'))"
      large = f"FROM {self._relation} WHERE {size} >= {2**bits} LIMIT 1"
      if self._db.row(f"SELECT 1 {large}"):
        raise UserError(
          f"Column {name!r} of {self.label} holds floats too large to have "
          "kept their last digits. Load it as text or as 64-bit integers."
        )

  def _as_text(self, column: int) -> str:
    value, kind = identifier(self.names[column]), self._types[column]
    if kind in ("FLOAT", "DOUBLE"):
      value = f"nullif({value}, 'nan')"
    elif kind == "TIMESTAMP WITH TIME ZONE":
      value = f"make_timestamp(epoch_us({value}))"
    return f"{value}::VARCHAR"


def open_parquet(db: Database, path: epath.Path) -> Table:
  local = str(path)
  if not files.is_local(path):
    local = str(db.scratch / f"{len(list(db.scratch.iterdir()))}.parquet")
    with text.open_bytes(path) as source, open(local, "wb") as copy:
      shutil.copyfileobj(source, copy)
  pattern = literal(glob.escape(local))
  return _Typed(db, str(path), f"read_parquet({pattern})")


def open_frame(db: Database, frame: Any) -> Table:
  """Opens a pandas, Polars or Arrow table."""
  with _reading("the table"):
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
      levels = [n for n in frame.index.names if n and n not in frame.columns]
      frame = (frame.reset_index(levels) if levels else frame).copy(deep=False)
      for name in frame.select_dtypes("datetimetz"):
        frame[name] = frame[name].dt.tz_convert(None)
    elif hasattr(frame, "__arrow_c_stream__"):
      frame = pa.table(frame)
      # DuckDB keeps nanoseconds only in times without a zone.
      frame = frame.cast(pa.schema(map(_without_zone, frame.schema)))
    else:
      raise UserError(
        "The events must be a path or a pandas, Polars or Arrow table, got "
        f"{type(frame).__name__}."
      )
    db.connection.register("frame", frame)
  return _Typed(db, "the table", "frame")


def _without_zone(field: pa.Field) -> pa.Field:
  if pa.types.is_timestamp(field.type):
    return field.with_type(pa.timestamp(field.type.unit))
  return field


class JsonFile(Table):
  """JSON Lines, or one array of objects."""

  def __init__(
    self, db: Database, path: epath.Path, encoding: str | None, head: str
  ) -> None:
    self.label = str(path)
    self._db, self._path, self._encoding = db, path, encoding
    self._is_array = head.lstrip().startswith("[")
    records = list(_leading_objects(head))
    if not records:
      raise self._malformed() or UserError(
        f"{path} holds no JSON objects. Write one event as one object."
      )
    self._records = records[:SAMPLE_ROWS]
    self.names = list(dict.fromkeys(itertools.chain(*records)))
    self.sample = [
      [str(record.get(name) or "") for name in self.names]
      for record in self._records
    ]

  @contextlib.contextmanager
  def scan(self) -> Iterator[str]:
    # As VARCHAR, a number keeps its digits however many it has.
    types = ", ".join(f"{literal(n)}: 'VARCHAR'" for n in self.names if n)
    cells = ", ".join(
      f"{identifier(name) if name else 'NULL::VARCHAR'} AS c{i}"
      for i, name in enumerate(self.names)
    )
    layout = "array" if self._is_array else "unstructured"
    with (
      text.plain_copy(self._path, self._encoding, self._db.scratch) as copy,
      _reading(self.label),
    ):
      try:
        yield f"""SELECT {cells} FROM read_json({literal(copy)},
          format = '{layout}', records = true, columns = {{{types}}})"""
      except duckdb.InvalidInputException as error:
        raise self._malformed() or error from None

  def place(self, row: int) -> str:
    if not self._is_array and not self._malformed():
      number, _ = next(itertools.islice(self._lines(), row, None))
      return f"{self.label}, line {number}"
    return f"{self.label}, object {row + 1}"

  def check_exact(self, column: int) -> None:
    values = (record.get(self.names[column]) for record in self._records)
    if any(isinstance(value, list | dict) for value in values):
      raise _nested(self, column)

  def _lines(self) -> Iterator[tuple[int, str]]:
    with text.open_text(self._path, self._encoding) as file:
      yield from ((n, line) for n, line in enumerate(file, 1) if line.strip())

  def _malformed(self) -> UserError | None:
    for number, line in () if self._is_array else self._lines():
      with contextlib.suppress(ValueError):
        if isinstance(json.loads(line), dict):
          continue
      return UserError(
        f"{self.label}, line {number}, is not one JSON object: "
        f"{line.strip()[:80]!r}. Mend or remove the line."
      )
    return None


def _leading_objects(head: str) -> Iterator[dict[str, Any]]:
  decoder, between, end = json.JSONDecoder(), re.compile(r"[^\s,\[]"), 0
  with contextlib.suppress(ValueError):  # The head may end inside an object.
    while start := between.search(head, end):
      record, end = decoder.raw_decode(head, start.start())
      if not isinstance(record, dict):
        return
      yield record


class SequenceFile(Table):
  """A user and then their items on each line, as one row an event."""

  def __init__(
    self, db: Database, path: epath.Path, encoding: str | None
  ) -> None:
    self.label, self.names = str(path), ["user", "item"]
    self._db, self._path, self._encoding = db, path, encoding

  @contextlib.contextmanager
  def scan(self) -> Iterator[str]:
    with (
      text.plain_copy(self._path, self._encoding, self._db.scratch) as copy,
      _reading(self.label),
    ):
      yield f"""
        SELECT ids[1] AS c0, unnest(if(len(ids) > 1, ids[2:], [NULL])) AS c1
        FROM (
          SELECT list_filter(
            string_split(translate(line, '\t\xa0', '  '), ' '),
            lambda id: id != '') AS ids
          FROM read_csv({literal(copy)}, columns = {{line: 'VARCHAR'}},
            auto_detect = false, header = false, delim = '\x1f', quote = '',
            max_line_size = {MAX_LINE_BYTES}))
        WHERE len(ids) > 0"""

  def place(self, row: int) -> str:
    with text.open_text(self._path, self._encoding) as file:
      for number, line in enumerate(file, 1):
        if ids := line.split():
          row -= max(len(ids) - 1, 1)
        if row < 0:
          return f"{self.label}, line {number}"
    return self.label
