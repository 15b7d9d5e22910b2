"""Every command, and then its Python twin, each in a new process.

The command line starts with no compiled program, and Python with those that
the command line left. The model is small, so that what is timed is the work
around it; `models` times the steps.
"""

import argparse
import dataclasses
import pathlib
import sys
from typing import Any, NamedTuple

from benchmarks import logs, processes
from benchmarks.speed import rounds
from ppd_jax.data.store import EventStore
from ppd_jax.flagfiles import as_flags
from ppd_jax.reports.tabular import Table

_SMALL = {"dim": 32, "num_blocks": 1, "max_len": 50, "restarts": 4, "epochs": 1}


class _Command(NamedTuple):
  flags: dict[str, Any]
  python: str | None = None
  until: str | None = None


def _commands(data: str, folder: pathlib.Path) -> dict[str, _Command]:
  """Paths go into the twins by `repr`, and so stay text."""
  reading = logs.reading(data)
  log, run, twin = (
    {"data": data, **reading},
    str(folder / "run"),
    str(folder / "twin"),
  )
  given, loaded = {"workdir": run}, f"load({run!r})"

  def into(name: str) -> dict[str, str]:
    return {"output": str(folder / name)}

  trained = reading | _SMALL
  return {
    "stats": _Command(log),
    "prepare": _Command(
      log | into("store"),
      f"prepare({data!r}, {twin + '_store'!r}, **{reading})",
    ),
    "train": _Command(
      log | given | _SMALL, f"fit({data!r}, {twin!r}, **{trained})"
    ),
    "evaluate": _Command(given, f"{loaded}.evaluate()"),
    "recommend": _Command(given | into("top.parquet"), f"{loaded}.recommend()"),
    "similar": _Command(given | into("like.parquet"), f"{loaded}.similar()"),
    "explain": _Command(
      given | {"users": folder / "users"} | into("drift.parquet"),
      f"{loaded}.explain(open({str(folder / 'users')!r}).read().splitlines())",
    ),
    "report": _Command(given),
    "export": _Command(
      given | into("export"), f"{loaded}.export({twin + '_export'!r})"
    ),
    "serve": _Command(given | {"port": 0}, f"{loaded}.serve(port=0)", "Ready"),
    "compare": _Command(
      {"workdir": f"{run},{twin}"}, f"compare({run!r}, {twin!r})"
    ),
    "tune": _Command(
      log | _SMALL | {"workdir": folder / "study", "grid": "weight_decay=0.05"},
      f"tune({data!r}, {twin + '_study'!r}, "
      f"grid={{'weight_decay': [0.05]}}, **{trained})",
    ),
  }


def _list_users(folder: pathlib.Path) -> None:
  users = EventStore.open(folder / "run" / "store").user_ids[:100]
  (folder / "users").write_text("\n".join(users))


def _row(name: str, command: _Command, folder: pathlib.Path) -> dict[str, str]:
  print(name, file=sys.stderr)
  cache = folder / f"compiled_{name}"
  how: dict[str, Any] = {
    "environment": {"JAX_COMPILATION_CACHE_DIR": str(cache)},
    "until": command.until,
  }
  line = [*processes.PPD_JAX, name, *as_flags(command.flags)]
  first = processes.cost(line, **how)
  programs, seconds, more = set(cache.glob("*-cache")), "", ""
  if command.python:
    twin = [sys.executable, "-c", f"import ppd_jax; ppd_jax.{command.python}"]
    seconds = rounds.figure(processes.cost(twin, **how).seconds)
    more = str(len(set(cache.glob("*-cache")) - programs))
  return {
    "Command": name,
    "Seconds": rounds.figure(first.seconds),
    "Of them compiling": f"{first.compile_seconds:.1f}",
    "Peak MiB": rounds.mebibytes(first.peak_bytes),
    "Then in Python, seconds": seconds,
    "Programs compiled again": more,
  }


def measure(flags: argparse.Namespace, scratch: pathlib.Path) -> list[Table]:
  tables = []
  for number, (title, data) in enumerate(flags.logs.items()):
    folder, rows = scratch / str(number), []
    for name, command in _commands(data, folder).items():
      if name == "explain":
        processes.elsewhere(_list_users, folder)
      if name in ("train", *(flags.only or [name])):
        rows.append(_row(name, command, folder))
    tables.append(rounds.table(f"{title}.", rows))
  prompt = [
    processes.cost([*processes.PPD_JAX, flag], status=status).seconds
    for flag, status in (("--help", 0), ("--epoch=3", 1))
  ]
  note = "--help takes {:.2f} s, and a mistyped flag {:.2f} s.".format(*prompt)
  return [*tables[:-1], dataclasses.replace(tables[-1], notes=[note])]
