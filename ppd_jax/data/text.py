"""From a file's bytes to UTF-8 text with plain line ends."""

from collections.abc import Iterator
import contextlib
import gzip
import io
import pathlib
import shutil
from typing import IO, Any
import zlib

from etils import epath

from ppd_jax.errors import UserError


class EncodingError(UserError):
  """A file is not in the encoding it was read with."""

  def __init__(self, place: str, encoding: str | None) -> None:
    super().__init__(
      f"{place} is not {encoding or 'UTF-8'} text. Name the file's encoding, "
      "such as --encoding=cp1252 (Windows) or --encoding=utf-16."
    )


@contextlib.contextmanager
def open_bytes(path: epath.Path) -> Iterator[IO[bytes]]:
  """Opens a file, through gzip if it is compressed."""
  try:
    with path.open("rb") as file:
      zipped = file.read(2) == b"\x1f\x8b"
      file.seek(0)
      stream: Any = gzip.GzipFile(fileobj=file) if zipped else file
      yield stream
  except (OSError, EOFError, zlib.error) as error:
    raise UserError(
      f"Could not read {path}: {error}. Check that the file is whole and "
      "readable."
    ) from None


@contextlib.contextmanager
def open_text(
  path: epath.Path, encoding: str | None, errors: str = "replace"
) -> Iterator[IO[str]]:
  """Opens a file as text, past its byte-order mark."""
  with open_bytes(path) as stream:
    try:
      file = io.TextIOWrapper(stream, encoding or "utf-8", errors)
    except LookupError:
      raise UserError(
        f"--encoding={encoding} is not a known encoding. Usual ones are "
        "utf-8, cp1252, latin-1 and utf-16."
      ) from None
    try:
      if file.read(1) != "\ufeff":
        file.seek(0)
      yield file
    except UnicodeError:
      place = str(path)
      if errors == "strict":
        with open_text(path, encoding) as lines:
          bad = (n for n, line in enumerate(lines, 1) if "\ufffd" in line)
          place = f"{path}, line {next(bad, 1)},"
      raise EncodingError(place, encoding) from None


@contextlib.contextmanager
def plain_copy(
  path: epath.Path, encoding: str | None, scratch: pathlib.Path, skip: int = 0
) -> Iterator[str]:
  """Yields the path of a copy that DuckDB can read, and in parallel.

  DuckDB knows few encodings, and stops at a change of line ends. The first
  `skip` lines are left blank, so that the others keep their numbers.
  """
  copy = scratch / "plain"
  with (
    open_text(path, encoding, "strict") as source,
    copy.open("w", encoding="utf-8", newline="\n") as target,
  ):
    for _ in range(skip):
      source.readline()
      target.write("\n")
    shutil.copyfileobj(source, target, 1 << 20)
  yield str(copy)
  copy.unlink()
