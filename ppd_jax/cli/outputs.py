"""Writes tables: CSV or Parquet for programs, xlsx for people."""

from collections.abc import Iterable, Mapping
import csv
import io
import sys
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from ppd_jax import files
from ppd_jax.errors import UserError

_SHEET_ROWS = 2**20
_ITEM_COLUMNS = {"item": "title", "similar": "similar_title"}


def check_ending(output: str | None, *endings: str) -> None:
  """Refuses a bad --output before any work is done."""
  if output is None:
    return
  endings = endings or (".csv", ".parquet", ".xlsx")
  if not output.lower().endswith(endings):
    raise UserError(f"--output must end in {' or '.join(endings)}: {output}")


def write_table(
  table: pa.RecordBatchReader, output: str | None, titles: Mapping[str, str]
) -> None:
  """Streams to a file, which appears only when whole, or to standard output."""
  if output is None:
    sys.stdout.flush()
    _write_csv(table, sys.stdout.buffer)
    return
  path = files.absolute(output)
  with files.replacing(path) as file:
    match path.suffix.lower():
      case ".parquet":
        with parquet.ParquetWriter(file, table.schema) as writer:
          for piece in table:
            writer.write_batch(piece)
      case ".xlsx":
        _write_sheet(table, file, titles)
      case _:
        _write_csv(table, file)


def _write_csv(table: pa.RecordBatchReader, file: IO[bytes]) -> None:
  # Arrow's own writer quotes every id, needed or not.
  def write(rows: Iterable[Iterable[str]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    file.write(text.getvalue().encode())

  write([table.schema.names])
  for piece in table:
    columns = (column.cast(pa.string()).to_pylist() for column in piece)
    write(zip(*columns, strict=True))


def _write_sheet(
  table: pa.RecordBatchReader, file: IO[bytes], titles: Mapping[str, str]
) -> None:
  import xlsxwriter

  names = table.schema.names
  titled = [name for name in names if name in _ITEM_COLUMNS and titles]
  with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
    sheet, as_text = book.add_worksheet(), book.add_format({"num_format": "@"})
    sheet.write_row(0, 0, names + [_ITEM_COLUMNS[name] for name in titled])
    rows = (row for piece in table for row in piece.to_pylist())
    for number, row in enumerate(rows, start=1):
      if number == _SHEET_ROWS:
        raise UserError(
          f"A sheet holds {_SHEET_ROWS:,} rows, and this needs more. Write "
          ".csv or .parquet, or ask for less with --users or --k."
        )
      cells = [*row.values(), *(titles.get(row[name], "") for name in titled)]
      for column, cell in enumerate(cells):
        if isinstance(cell, str):
          sheet.write_string(number, column, cell, as_text)
        else:
          sheet.write_number(number, column, cell)
