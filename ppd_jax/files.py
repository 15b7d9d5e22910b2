"""JSON and plain arrays on a local disk or `gs://`, written whole or not."""

from collections.abc import Iterator
import contextlib
import importlib.util
import json
import os
import re
from typing import IO, Any

from etils import epath
import filelock
import numpy as np

from ppd_jax.errors import UserError


def is_local(path: epath.PathLike) -> bool:
  return "://" not in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
  """Anchors a local path, as Orbax needs, and leaves a URL alone."""
  if is_local(path):
    path = os.path.abspath(os.path.expanduser(path))
  elif not os.fspath(path).startswith("gs://"):
    raise UserError(f"Only local and gs:// paths work, and not {path}.")
  elif not importlib.util.find_spec("gcsfs"):
    raise UserError(f"{path} needs the gcs extra: pip install 'ppd_jax[gcs]'.")
  return epath.Path(path)


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[IO[bytes]]:
  """Opens a file that takes `path`'s place only once it is complete."""
  path.parent.mkdir(parents=True, exist_ok=True)
  partial = path.with_name(f".{path.name}.partial")
  try:
    with partial.open("wb") as file:
      yield file
    partial.replace(path)
  finally:
    partial.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
  """Keeps other processes out of a local folder."""
  with contextlib.ExitStack() as held:
    if is_local(folder):
      try:
        held.enter_context(filelock.FileLock(os.fspath(folder / ".lock"), 0))
      except filelock.Timeout:
        raise UserError(
          f"Another process is working in {folder}. Wait for it, or use "
          "another --workdir."
        ) from None
    yield


def write_json(path: epath.Path, value: Any) -> None:
  with replacing(path) as file:
    file.write(json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def read_json(path: epath.Path) -> Any:
  return json.loads(path.read_bytes())


def read_versioned(path: epath.Path, supported: int) -> dict[str, Any]:
  """Reads a JSON header, unless a later ppd_jax wrote it."""
  try:
    header = read_json(path)
    later = header["format_version"] > supported
  except ValueError, KeyError, TypeError:
    raise UserError(
      f"{path} is damaged, or ppd_jax did not write it. Use another folder."
    ) from None
  if later:
    raise UserError(
      f"{path} has format version {header['format_version']}, and this "
      f"ppd_jax reads up to version {supported}. Upgrade ppd_jax."
    )
  return header


def write_array(path: epath.Path, array: np.ndarray) -> None:
  with replacing(path) as file:
    np.save(file, array, allow_pickle=False)


def read_array(path: epath.Path) -> np.ndarray:
  if is_local(path):
    return np.asarray(np.load(os.fspath(path), mmap_mode="r"))
  with path.open("rb") as file:
    return np.load(file)


def natural_order(path: epath.Path) -> tuple[str, str]:
  """A sort key that puts part-2 before part-10."""
  return re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)), str(path)
