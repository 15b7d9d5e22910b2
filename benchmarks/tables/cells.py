"""One system on one data set: its flags, its workdir and its training."""

import dataclasses
import functools
import hashlib
import json
import pathlib
import shlex
import subprocess
import sys
from typing import Any, Self

from benchmarks import logs, processes
from benchmarks.tables.definitions import DataSet, Definition, Row
from benchmarks.tables.measured import Result
from ppd_jax.cli import parsing
from ppd_jax.data.options import RAW_ONLY
from ppd_jax.errors import UserError
from ppd_jax.flagfiles import as_flags, spelt

# Relative, as are the flagfiles that these include.
FLAGS = pathlib.Path("launch/flags/paper")
# Statistics of the epoch that was kept, which a table may show as metrics.
FROM_CURVES = {"share_kept": "Share kept"}


@dataclasses.dataclass(frozen=True)
class Cell:
  data: str
  model: str
  split: str
  overrides: dict[str, Any]

  @classmethod
  def of(cls, table: Definition, data: DataSet, row: Row) -> Self:
    overrides = data.flags | row.flags
    if table.split == "validation":
      overrides["test"] = False
    return cls(data.name, row.model or row.name, table.split, overrides)

  @property
  def key(self) -> str:
    """The same in every table that has this cell, so that it trains once."""
    changes = (f"{k}={spelt(v)}" for k, v in sorted(self.overrides.items()))
    return f"{self.data}/{'+'.join([self.model, *changes])}"

  def flagfiles(self) -> list[pathlib.Path]:
    own = FLAGS / f"{self.data}_{self.model}.flags"
    pair = [FLAGS / f"{self.data}.flags", FLAGS / f"models/{self.model}.flags"]
    return [own] if own.exists() else pair

  @functools.cached_property
  def values(self) -> dict[str, Any]:
    for path in self.flagfiles():
      if not path.exists():
        raise UserError(
          f"There is no {path}. Run from the repository root, or write it."
        )
    named = [f"--flagfile={path}" for path in self.flagfiles()]
    _, values = parsing.parse(
      [*named, *as_flags(self.overrides), "--workdir=."]
    )
    assert values is not None
    del values["workdir"]
    return values

  @property
  def recipe(self) -> str:
    """Every flag that decides the result, wherever the data lies."""
    values = {k: v for k, v in sorted(self.values.items()) if k != "data"}
    return " ".join(as_flags(values))

  def gave(self, result: Result | None) -> bool:
    """Whether the result is of the flags that the cell has now."""
    try:
      return result is not None and result["flags"] == self.recipe
    except UserError:
      return False

  def workdir(self, root: pathlib.Path, minutes: float) -> pathlib.Path:
    """Changes with the flags, as a used workdir would refuse new ones."""
    digest = hashlib.sha256(f"{self.recipe} {minutes:g}".encode()).hexdigest()
    return root / f"{self.key}-{digest[:6]}"

  def arguments(
    self, workdir: pathlib.Path, log: str | None, minutes: float
  ) -> list[str]:
    values = self.values | {"workdir": workdir}
    if log is not None:
      values["data"] = log
    if log is not None and logs.reading(log):
      # Prepared sequences have no columns or times for such flags to act on.
      values = {k: v for k, v in values.items() if k not in RAW_ONLY}
      values |= logs.reading(log)
    return as_flags(values | ({"max_minutes": minutes} if minutes else {}))

  def train(
    self, root: pathlib.Path, log: str | None, minutes: float
  ) -> Result:
    """Trains or resumes in another process, and returns what is to be kept."""
    workdir = self.workdir(root, minutes)
    arguments = self.arguments(workdir, log, minutes)
    print(f"ppd-jax {shlex.join(arguments)}", file=sys.stderr, flush=True)
    command = [*processes.PPD_JAX, *arguments]
    # Standard output is kept for the table.
    if status := subprocess.run(command, stdout=2).returncode:
      raise UserError(f"Training ended with status {status}.")
    metrics = json.loads((workdir / "metrics.json").read_text())
    header = json.loads((workdir / "run.json").read_text())
    training, scores = metrics["train"], metrics[self.split]
    if scores is None:
      raise UserError(f"Its flags leave the {self.split} split unscored.")
    best = (training["curves"] or [{}])[training["best_epoch"] - 1]
    scores |= {name: best[name] for name in FROM_CURVES if name in best}
    return {
      "scores": {name: round(value, 6) for name, value in scores.items()},
      "seconds": round(training["seconds"], 1),
      "epochs": len(training["epoch_seconds"]),
      "cut_short": training["cut_short"],
      "hardware": hardware(),
      "data": metrics["data"] | {"digest": header["data_fingerprint"][:12]},
      "flags": self.recipe,
    }


@functools.cache
def hardware() -> str:
  """Asked of another process, so that this one holds no accelerator."""
  script = (
    "import jax; from ppd_jax.parallel import startup; startup.prepare();"
    "print(jax.device_count(), 'x', jax.devices()[0].device_kind)"
  )
  found = subprocess.check_output([sys.executable, "-c", script], text=True)
  count, kind = found.strip().split(" x ", 1)
  cores = f"{count} CPU core{'s' * (count != '1')}"
  return cores if kind == "cpu" else f"{count} x {kind}"
