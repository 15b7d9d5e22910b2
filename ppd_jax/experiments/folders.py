"""Finds the runs that paths, comma lists and globs name."""

from collections.abc import Iterable, Iterator
import glob
import logging
import os

from etils import epath

from ppd_jax import files, runs
from ppd_jax.errors import UserError

_log = logging.getLogger(__name__)

Named = str | os.PathLike[str]


def find(named: Iterable[Named | Iterable[Named]]) -> list[epath.Path]:
  """Lists each run's folder once, in the order given."""
  found = [folder for text in _texts(named) for folder in _expand(text)]
  if not found:
    raise UserError(
      "No run was given. Name the folders that `train` wrote, as in "
      "`compare runs/a runs/b`."
    )
  real = (os.path.realpath(f) if files.is_local(f) else str(f) for f in found)
  return list(dict(zip(real, found, strict=True)).values())


def short_names(folders: list[epath.Path]) -> list[str]:
  """The folders' paths, without the parents that they all share."""
  shared = os.path.commonpath([folder.parent for folder in folders])
  return [os.path.relpath(folder, shared) for folder in folders]


def _texts(named: object) -> Iterator[str]:
  if isinstance(named, str | os.PathLike):
    yield os.fspath(named)
  elif isinstance(named, Iterable):
    for each in named:
      yield from _texts(each)
  else:
    raise UserError(
      f"A run is named by its workdir, not by a {type(named).__name__}."
    )


def _expand(text: str) -> Iterator[epath.Path]:
  if not text.strip():
    return
  path = files.absolute(text)
  # A folder's real name may hold a comma or a bracket.
  if (path / runs.HEADER).exists():
    yield path
  elif path.is_dir():
    yield from _finished(path.iterdir(), text)
  elif path.exists():
    _log.warning("Passing over %s, which is a file.", text)
  elif "," in text:
    for part in text.split(","):
      yield from _expand(part.strip())
  elif glob.has_magic(text):
    yield from _finished(_matches(path), text)
  else:
    raise UserError(
      f"There is no folder {text}. Give the --workdir of a finished run."
    )


def _matches(pattern: epath.Path) -> Iterable[epath.Path]:
  if files.is_local(pattern):
    return map(epath.Path, glob.glob(str(pattern), recursive=True))
  root = next(p for p in pattern.parents if not glob.has_magic(str(p)))
  return root.glob(str(pattern.relative_to(root)))


def _finished(paths: Iterable[epath.Path], text: str) -> list[epath.Path]:
  found = []
  for path in sorted(paths, key=files.natural_order):
    if not (path / runs.HEADER).exists():
      continue
    if (path / runs.METRICS).exists():
      found.append(path)
    else:
      _log.warning("Passing over %s, which has not finished.", path)
  if not found:
    raise UserError(
      f"Found no finished run in {text}. Give the folders that `train` wrote."
    )
  return found
