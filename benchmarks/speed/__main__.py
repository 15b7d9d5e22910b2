"""Times ppd_jax beside its peers, and prints Markdown tables.

  torch     PPD+'s step beside the torch reference, on --movielens
  rectools  SASRec beside RecTools', on --movielens and --beauty
  models    every model's step, on each of --logs
  commands  every command and its Python twin, on each of --logs

Run it from the repository root, on an idle machine. A log is anything that
`ppd-jax --data` takes, a .txt file of sequences, or `10x` for a simulated one
with ten times MovieLens 1M's users.
"""

import argparse
from collections.abc import Callable, Sequence
import os
import pathlib
import re
import sys
import tempfile

from benchmarks import logs, pages, processes
from benchmarks.speed import against_rectools, against_torch, commands, models
from ppd_jax.errors import UserError

_PARTS = {
  "torch": against_torch,
  "rectools": against_rectools,
  "models": models,
  "commands": commands,
}


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
  parser = argparse.ArgumentParser(
    prog="python -m benchmarks.speed",
    description=__doc__,
    formatter_class=argparse.RawDescriptionHelpFormatter,
  )
  add = parser.add_argument
  add("parts", nargs="*", choices=_PARTS, help="Default: all.")
  add("--movielens", default="movielens-1m", help="Default: %(default)s.")
  add("--beauty", help="Amazon Beauty's 5-core log. Default: left out.")
  add(
    "--logs",
    nargs="+",
    default=["1x", "10x"],
    help="Each a log, or TITLE=LOG. Default: 1x 10x.",
  )
  add("--only", nargs="+", default=[], help="Only these models or commands.")
  add("--rectools", help="The python of an environment with rectools[torch].")
  add(
    "--skip_compile",
    action="store_true",
    help="Leave out torch.compile, which takes minutes and a C++ compiler.",
  )
  add("--steps", type=_at_least(1), default=12, help="A round's. Default: 12.")
  add("--rounds", type=_at_least(3), default=3, help="Timed ones. Default: 3.")
  add("--write", type=pathlib.Path, help="A page to put the tables in.")
  flags = parser.parse_args(arguments)
  flags.parts = flags.parts or list(_PARTS)
  if "rectools" in flags.parts and not flags.rectools:
    parser.error("give --rectools, or name the other parts")
  if flags.only and flags.write:
    parser.error("--only would put part of a table in place of the whole")
  return flags


def _at_least(least: int) -> Callable[[str], int]:
  def integer(text: str) -> int:
    if int(text) < least:
      raise argparse.ArgumentTypeError(f"must be at least {least}")
    return int(text)

  return integer


def _located(log: str, folder: pathlib.Path) -> str:
  """Writes a simulated log, and leaves any other as it is."""
  if not re.fullmatch(r"\d+(\.\d+)?x", log):
    return log
  path = folder / f"{log}.csv"
  if not path.exists():
    processes.elsewhere(logs.write_movielens_shaped, path, float(log[:-1]))
  return str(path)


def _run(flags: argparse.Namespace, folder: pathlib.Path) -> None:
  flags.movielens = _located(flags.movielens, folder)
  flags.logs = {
    log.partition("=")[0]: _located(log.split("=", 1)[-1], folder)
    for log in flags.logs
    if {"models", "commands"} & set(flags.parts)
  }
  for name in flags.parts:
    scratch = folder / name
    scratch.mkdir()
    for cache in ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
      os.environ[cache] = str(scratch / cache.lower())
    tables = _PARTS[name].measure(flags, scratch)
    if not tables:
      raise UserError(f"--only names none of the {name}.")
    markdown = "\n".join(table.markdown() for table in tables)
    print(markdown, flush=True)
    if flags.write:
      pages.fill(flags.write, name, markdown)


def main(arguments: Sequence[str] | None = None) -> None:
  flags = _parse(arguments)
  # The sides share one GPU, most of which JAX would claim at once.
  os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
  with tempfile.TemporaryDirectory() as folder:
    try:
      _run(flags, pathlib.Path(folder))
    except (UserError, OSError) as error:
      sys.exit(f"Error: {error}")


if __name__ == "__main__":
  main()
