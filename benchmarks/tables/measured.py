"""Our figures, in a file that is committed so that they outlive the runs."""

import json
import pathlib
from typing import Any

import filelock

from benchmarks.tables.definitions import HERE
from ppd_jax import files

DEFAULT = HERE / "measured.json"

Result = dict[str, Any]


def read(path: pathlib.Path) -> dict[str, Result]:
  return json.loads(path.read_text()) if path.exists() else {}


def update(
  path: pathlib.Path, key: str, result: Result | None, root: pathlib.Path
) -> None:
  """Sets or removes a cell, keeping what other commands have just written."""
  root.mkdir(parents=True, exist_ok=True)
  with filelock.FileLock(root / ".measured.lock"):
    results = read(path) | {key: result}
    # One line a cell, so that a diff names the cells that changed.
    lines = (
      f"{json.dumps(name)}: {json.dumps(each)}"
      for name, each in sorted(results.items())
      if each is not None
    )
    with files.replacing(files.absolute(path)) as file:
      file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())
