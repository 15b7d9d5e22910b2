"""Rebuilds a results table from flagfiles, and prints it as Markdown.

Run from the repository root. A cell that has been measured with its present
flags is skipped, and one that was interrupted resumes.
"""

import argparse
from collections.abc import Sequence
import glob
import pathlib
import shutil
import sys

from benchmarks import pages
from benchmarks.tables import definitions, layout, measured
from benchmarks.tables.cells import Cell
from ppd_jax.errors import UserError


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
  parser = argparse.ArgumentParser(
    prog="python -m benchmarks.tables", description=__doc__
  )
  add = parser.add_argument
  add("name", help=f"{', '.join(definitions.NAMES)}, or a .toml file.")
  action = parser.add_mutually_exclusive_group().add_argument
  action("--print", action="store_true", help="Train nothing.")
  action(
    "--again",
    action="store_true",
    help="First delete the chosen cells' figures and runs.",
  )
  for flag, meaning in (
    ("--rows", "Only these rows, with commas."),
    (
      "--data",
      "Only these data sets, with commas. NAME=PATH reads one from a local "
      "file, and a .txt file as sequences.",
    ),
  ):
    add(flag, type=_commas, action="extend", default=[], help=meaning)
  add(
    "--max_minutes",
    type=float,
    default=45,
    help="The time cap of each cell; 0 for none. Default: %(default)s.",
  )
  add(
    "--workdir",
    type=pathlib.Path,
    default="runs/tables",
    help="Where the runs are kept. Default: %(default)s.",
  )
  add(
    "--measured",
    type=pathlib.Path,
    default=measured.DEFAULT,
    help="The file of our figures. Default: benchmarks/tables/measured.json.",
  )
  add("--write", type=pathlib.Path, help="A page to put the table in.")
  return parser.parse_args(arguments)


def _commas(text: str) -> list[str]:
  return text.split(",")


def _forget(cell: Cell, flags: argparse.Namespace) -> None:
  measured.update(flags.measured, cell.key, None, flags.workdir)
  for workdir in flags.workdir.glob(f"{glob.escape(cell.key)}-??????"):
    shutil.rmtree(workdir)


def _train(
  cells: list[Cell], logs: dict[str, str], flags: argparse.Namespace
) -> list[str]:
  """Goes on past a cell that fails, and returns what went wrong."""
  failures = []
  for number, cell in enumerate(cells, start=1):
    if cell.gave(measured.read(flags.measured).get(cell.key)):
      continue
    print(f"\nCell {number} of {len(cells)}: {cell.key}", file=sys.stderr)
    try:
      log = logs[cell.data] or None
      result = cell.train(flags.workdir, log, flags.max_minutes)
    except UserError as error:
      failures.append(f"{cell.key} failed: {error}")
      print(failures[-1], file=sys.stderr)
    else:
      measured.update(flags.measured, cell.key, result, flags.workdir)
  return failures


def _rebuild(flags: argparse.Namespace) -> list[str]:
  named = dict(text.partition("=")[::2] for text in flags.data)
  table = definitions.Definition.load(flags.name).only(flags.rows, list(named))
  logs = {data.name: named.get(data.name, "") for data in table.data}
  cells = [Cell.of(table, d, row) for d in table.data for row in table.rows]
  for cell in cells if flags.again else ():
    _forget(cell, flags)
  failures = [] if flags.print else _train(cells, logs, flags)
  markdown = layout.markdown(table, measured.read(flags.measured))
  print(markdown, end="")
  if flags.write:
    pages.fill(flags.write, flags.name, markdown)
  return failures


def main(arguments: Sequence[str] | None = None) -> int:
  try:
    failures = _rebuild(_parse(arguments))
  except (UserError, OSError) as error:
    failures = [str(error)]
  except KeyboardInterrupt:
    print("Stopped. The same command resumes.", file=sys.stderr)
    return 130
  for failure in failures:
    print(f"Error: {failure}", file=sys.stderr)
  return 1 if failures else 0


if __name__ == "__main__":
  sys.exit(main())
