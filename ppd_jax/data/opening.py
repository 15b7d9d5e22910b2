"""Which files a path stands for, and which kind of table each one is."""

from collections.abc import Collection
import glob
import logging
import os
import re

from etils import epath

from ppd_jax import files
from ppd_jax.data import delimited, tables, text
from ppd_jax.data.database import Database
from ppd_jax.errors import UserError

_log = logging.getLogger(__name__)

_HEAD_CHARACTERS = 1 << 20
_DATA_FILE = re.compile(
  r"(.*\.(csv|tsv|tab|txt|dat|data|log|inter|json|jsonl|ndjson|parquet|pq)"
  r"|part-[^.]*)(\.gz)?",
  re.IGNORECASE,
)
# Notes, and what editors, Spark and file managers leave behind.
_CLUTTER = re.compile(r"[._~]|readme|licen[cs]e", re.IGNORECASE)
_FOREIGN = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd", b"\xfd7zX")


def list_files(source: epath.PathLike) -> list[epath.Path]:
  """The files of a path, folder or glob, with part-2 before part-10."""
  path = files.absolute(source)
  if path.is_dir():
    found = _folder_files(path)
  elif path.exists():
    if files.is_local(path) and not os.path.isfile(path):
      raise UserError(f"{path} is a pipe or a device. Save it to a file.")
    return [path]
  else:
    found = [
      file
      for match in _matches(os.fspath(source))
      if not _CLUTTER.match(match.name)
      for file in (_folder_files(match) if match.is_dir() else [match])
    ]
  if not found:
    raise UserError(
      f"Found no data file at {source}. Give the path of a CSV, TSV, JSON "
      "Lines or Parquet file, or a folder or glob of them."
    )
  return sorted(set(found), key=files.natural_order)


def open_table(
  db: Database,
  path: epath.Path,
  encoding: str | None,
  layout: str = "auto",
  asked: Collection[str] = (),
) -> tables.Table | None:
  """Opens a file as what its content says it is. None if it is empty.

  `asked` holds column names that the user gave, which help find the header.
  """
  with text.open_bytes(path) as stream:
    magic = stream.read(4)
  if magic == b"PAR1":
    if layout != "auto" or encoding:
      flag = "--encoding" if encoding else "--format"
      raise UserError(f"{flag} is for text, and {path} is Parquet. Drop it.")
    return tables.open_parquet(db, path)
  if magic in _FOREIGN:
    raise UserError(
      f"{path} is a workbook or an archive. Save it as CSV, or unpack it."
    )
  with text.open_text(path, encoding) as file:
    head = file.read(_HEAD_CHARACTERS)
  if "\0" in head[:64]:  # As in UTF-16, or in what is not text at all.
    raise text.EncodingError(str(path), encoding)
  if not head.strip():
    return None
  is_json = re.match(r'\s*(\[\s*)?\{\s*"', head)
  if is_json or ".jsonl" in path.name:
    if layout != "auto":
      raise UserError(f"{path} is JSON, so leave out --format={layout}.")
    return tables.JsonFile(db, path, encoding, head)
  if layout == "sequences":
    return tables.SequenceFile(db, path, encoding)
  table = delimited.DelimitedFile(db, path, encoding, head, layout, asked)
  return table if table.names else None


def _folder_files(folder: epath.Path) -> list[epath.Path]:
  """A folder's data files, or those of its subfolders if it has none."""
  entries = [p for p in folder.iterdir() if not _CLUTTER.match(p.name)]
  found = {p for p in entries if _DATA_FILE.fullmatch(p.name)}
  found = {p for p in found if not p.is_dir()}
  if not found:
    return [f for p in entries if p.is_dir() for f in _folder_files(p)]
  if others := sorted(p.name for p in entries if p not in found):
    _log.warning("Not read in %s: %s.", folder, ", ".join(others))
  return list(found)


def _matches(pattern: str) -> list[epath.Path]:
  if files.is_local(pattern):
    found = glob.glob(os.path.expanduser(pattern), recursive=True)
    return [files.absolute(match) for match in found]
  if parts := re.fullmatch(r"([^*?\[]*)/(.*[*?\[].*)", pattern):
    return list(epath.Path(parts[1]).glob(parts[2]))
  return []
