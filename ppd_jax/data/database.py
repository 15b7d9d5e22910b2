"""A scratch DuckDB database, and the quoting that keeps text out of SQL."""

from collections.abc import Iterator
import contextlib
import dataclasses
import os
import pathlib
import tempfile
from typing import Any

import duckdb

from ppd_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Database:
  connection: duckdb.DuckDBPyConnection
  scratch: pathlib.Path  # Removed with the database.

  def run(self, query: str) -> list[tuple[Any, ...]]:
    return self.connection.execute(query).fetchall()

  def row(self, query: str) -> tuple[Any, ...]:
    """The query's first row, or () if it has none."""
    return next(iter(self.run(query)), ())


@contextlib.contextmanager
def scratch_database() -> Iterator[Database]:
  """Opens a database that spills to the system's temporary folder."""
  with tempfile.TemporaryDirectory(prefix="ppd_jax_") as scratch:
    config: dict[str, Any] = {
      "temp_directory": os.path.join(scratch, "spill"),
      "memory_limit": "3GB",
      "autoinstall_known_extensions": False,
      "python_enable_replacements": False,
    }
    try:
      with duckdb.connect(config=config) as connection:
        db = Database(connection, pathlib.Path(scratch))
        (cores,) = db.row("SELECT current_setting('threads')")
        db.run(f"SET threads = {min(cores, 8)}")  # Each needs its own buffers.
        db.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield db
    except duckdb.OutOfMemoryException as error:
      raise UserError(
        f"Out of room while reading: {reason(error)} Point TMPDIR at a disk "
        "with a few times the size of the log free."
      ) from None


def literal(text: str) -> str:
  return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
  return '"' + name.replace('"', '""') + '"'


def reason(error: Exception) -> str:
  """The first line of an error, without DuckDB's name for its kind."""
  return (
    str(error).partition("\n")[0].split(" Error: ", 1)[-1].rstrip(".!") + "."
  )
