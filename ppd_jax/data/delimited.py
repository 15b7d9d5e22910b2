"""CSV, TSV and `::` files: where the table starts, and its rows."""

from collections.abc import Collection, Iterable, Iterator
import contextlib
import csv
import itertools
import logging
import re
import statistics

import duckdb
from etils import epath

from ppd_jax.data import names, tables, text
from ppd_jax.data.database import Database, literal, reason
from ppd_jax.errors import UserError

_log = logging.getLogger(__name__)


class DelimitedFile(tables.Table):
  """Text with one row a line. Blank rows and titles above it are passed by."""

  def __init__(
    self,
    db: Database,
    path: epath.Path,
    encoding: str | None,
    head: str,
    layout: str,
    asked: Collection[str],
  ) -> None:
    self.label = str(path)
    self._db, self._path, self._encoding = db, path, encoding
    lines = head.split("\n")[: tables.SAMPLE_ROWS]
    self.delimiter, self._escape = _dialect(db, lines)
    self._quoted = layout != "unquoted" and self.delimiter != "::"
    headerless = layout in ("headerless", "taobao")
    records = list(self._records(line + "\n" for line in lines))
    self.names = []
    if not records:
      return
    rows = [row for _, _, row in records]
    start = None if headerless else names.find_header(rows, asked)
    if start is None:
      start = next((i for i, row in enumerate(rows) if not _is_title(row)), 0)
      start += not headerless and _is_numbering(rows[start:])
      self.has_header = not headerless and names.starts_with_header(
        rows[start:]
      )
    first_line, last_line, first = records[start]
    self._titles = start
    if self.has_header:
      self.names, self.sample = first, rows[start + 1 :]
      self._skip = last_line
      # A delimiter at the end of the header opens no column.
      while not any(any(row[len(first) - 1 :]) for row in rows[start:]):
        first.pop()
    else:
      self.sample = rows[start:]
      width = statistics.mode(map(len, self.sample))
      self.names = [str(i) for i in range(width)]
      self._skip = first_line - 1
    self._first = start + bool(self.has_header)

  @contextlib.contextmanager
  def scan(self) -> Iterator[str]:
    if self._titles:
      _log.warning(
        "%s: passed over %d row(s) above the table.", self.label, self._titles
      )
    columns = range(len(self.names))
    types = ", ".join(f"c{i}: 'VARCHAR'" for i in columns)
    filled = " OR ".join(f"{self.cell(i)} IS NOT NULL" for i in columns)
    quote, escape = ('"', self._escape) if self._quoted else ("", "")
    wanted = (
      f"CASE WHEN ascii(c0) BETWEEN 33 AND 126 THEN true ELSE {filled} END"
    )
    if self._quoted and self.delimiter == "\t":
      cells = ", ".join(f"c{i}" for i in columns)
      swallowed = f"regexp_matches(concat({cells}), {literal(self._run_on)})"
      wanted = f"if({swallowed}, error('Rows lie within quotes'), {wanted})"
    scratch = self._db.scratch
    with text.plain_copy(
      self._path, self._encoding, scratch, self._skip
    ) as copy:
      try:
        yield f"""FROM read_csv({literal(copy)}, columns = {{{types}}},
          auto_detect = false, header = false,
          delim = {literal(self.delimiter)}, quote = {literal(quote)},
          escape = {literal(escape)}, comment = '', store_rejects = true,
          max_line_size = {tables.MAX_LINE_BYTES})
          WHERE {wanted}"""
      except duckdb.InvalidInputException as error:
        with open(copy, encoding="utf-8") as file:
          for line, _, row in self._records(file):
            if re.search(self._run_on, "".join(row)):
              raise self._stray_quote(line) from None
        raise UserError(
          f"Could not read {self.label}: {reason(error)} Look for a quote "
          "that is never closed."
        ) from None
      self._refuse_rejects(copy)

  def place(self, row: int) -> str:
    with text.open_text(self._path, self._encoding) as file:
      rest = itertools.islice(self._records(file), self._first + row, None)
      for line, _, _ in rest:
        return f"{self.label}, line {line}"
    return super().place(row)

  def _records(
    self, lines: Iterable[str]
  ) -> Iterator[tuple[int, int, list[str]]]:
    """Yields the first line, last line and cells of each row not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), tables.MAX_LINE_BYTES))
    delimiter = self.delimiter
    if delimiter == "::":  # The csv module takes one character.
      delimiter, lines = "\x1f", (x.replace("::", "\x1f") for x in lines)
    reader = csv.reader(
      lines,
      delimiter=delimiter,
      quoting=csv.QUOTE_MINIMAL if self._quoted else csv.QUOTE_NONE,
      escapechar="\\" if self._quoted and self._escape == "\\" else None,
      skipinitialspace=True,
    )
    previous = 0
    with contextlib.suppress(csv.Error):  # The scan reports what is wrong.
      for row in reader:
        if any(cells := [value.strip() for value in row]):
          yield previous + 1, reader.line_num, cells
        previous = reader.line_num

  def _refuse_rejects(self, copy: str) -> None:
    rejected = self._db.row(r"""
      SELECT line_byte_position, csv_line, error_type FROM reject_errors
      WHERE NOT regexp_full_match(csv_line, '[\s\xa0\x1a",;|]*')
      ORDER BY line_byte_position LIMIT 1""")
    self._db.run("DROP TABLE reject_errors; DROP TABLE reject_scans")
    if not rejected:
      return
    position, row, kind = rejected
    # DuckDB numbers rows, and a quoted cell may span several lines.
    with open(copy, "rb") as file:
      ends = itertools.accumulate(map(len, file))
      line = 1 + sum(1 for _ in itertools.takewhile(position.__gt__, ends))
    line += len(row) - len(row.lstrip("\n"))
    if "COLUMNS" not in kind:
      raise self._stray_quote(line)
    raise UserError(
      f"{self.label}, line {line}, does not have the table's "
      f"{len(self.names)} columns: {row.strip()[:80]!r}. Mend or remove the "
      "line."
    )

  @property
  def _run_on(self) -> str:
    """Matches a cell that has swallowed a row.

    Tab-separated text is often unquoted, and a cell may start with a quote.
    """
    return rf"\n([^\t\n]*\t){{{max(len(self.names) - 1, 1)}}}"

  def _stray_quote(self, line: int) -> UserError:
    return UserError(
      f"{self.label}, line {line}, has a stray quote. Mend the line, or pass "
      "--format=unquoted if the file puts no cell in quotes."
    )


def _dialect(db: Database, lines: list[str]) -> tuple[str, str]:
  """The delimiter and the character that escapes a quote."""
  lines = [line for line in lines if line.strip()]
  # DuckDB reads `::` when told to, and never looks for it.
  if 2 * sum(bool(re.match("[^,;\t]*::", x)) for x in lines) > len(lines):
    return "::", '"'
  sample = db.scratch / "head"
  sample.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
  # Unchecked, the search passes over a header to split at commas in the cells.
  # And one odd row makes a strict search settle on a single column.
  lenient = ", null_padding = true, strict_mode = false"
  for options in (", skip = 0", "", lenient):
    with contextlib.suppress(duckdb.InvalidInputException):
      delimiter, escape, width, skipped = db.row(f"""
        SELECT Delimiter, Escape, len(Columns), SkipRows
        FROM sniff_csv({literal(str(sample))}, all_varchar = true,
          header = false, quote = '"', comment = ''{options})""")
      if width > 1 and (options or 2 * skipped < len(lines)):
        return delimiter, "\\" if escape == "\\" else '"'
  return ",", '"'


def _is_title(row: list[str]) -> bool:
  """Whether a row is words in one cell, which an event cut short is not."""
  return not any(row[1:]) and bool(re.search(r"^\D+$|\s", row[0]))


def _is_numbering(rows: list[list[str]]) -> bool:
  """Whether the first row is the 0, 1, 2 that pandas gives unnamed columns."""
  if len(rows) < 2 or len(rows[0]) < 3:
    return False
  timed = any(
    names.STAMP.fullmatch(x) or names.DATE.fullmatch(x) for x in rows[1]
  )
  return timed and rows[0] == [str(i) for i in range(len(rows[0]))]
