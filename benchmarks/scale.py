"""Measures a huge log and a huge catalogue beside small ones.

    python -m benchmarks.scale log
    python -m benchmarks.scale catalogue

`log` writes 4 GB to the temporary folder, and needs 15 GB there in all.
"""

import argparse
import pathlib
import statistics
import tempfile
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks import processes
from ppd_jax import files
from ppd_jax.data.store import EventStore

_ROWS_A_PIECE = 2_000_000


def _skewed(rng: np.random.Generator, items: int, count: int) -> np.ndarray:
  """Half are Zipf-like hits, and half are spread over the whole catalogue."""
  hits = (items ** rng.random(count)).astype(int) - 1
  return np.where(
    rng.random(count) < 0.5, hits, rng.integers(items, size=count)
  )


def write_taobao_shaped(path: pathlib.Path, rows: int) -> None:
  """A user for each 100 rows and an item for each 25, in no order."""
  rng = np.random.default_rng(0)
  options = csv.WriteOptions(include_header=False, quoting_style="none")
  with path.open("wb") as file:
    for done in range(0, rows, _ROWS_A_PIECE):
      count = min(_ROWS_A_PIECE, rows - done)
      items = _skewed(rng, rows // 25, count)
      columns = {
        "user": rng.integers(rows // 100, size=count),
        "item": items,
        "category": items % 9439,
        "behavior": pa.repeat("pv", count),
        "timestamp": rng.integers(1511539200, 1512316800, count),
      }
      csv.write_csv(pa.table(columns), file, options)


def _command(*arguments: Any) -> tuple[float, float]:
  """Runs ppd-jax, and returns its seconds and its peak memory in GiB."""
  cost = processes.cost([*processes.PPD_JAX, *arguments])
  return cost.seconds, cost.peak_bytes / 2**30


def log(folder: pathlib.Path, rows: int) -> None:
  print("| Rows | Seconds | Peak GiB |\n|---|---|---|")
  for count in (rows // 10, rows):
    path = folder / "log.csv"
    write_taobao_shaped(path, count)
    seconds, peak = _command(
      "prepare",
      f"--data={path}",
      "--format=taobao",
      f"--output={folder}/{count}",
    )
    print(f"| {count:,} | {seconds:.1f} | {peak:.1f} |", flush=True)


def _store(items: int, users: int = 2000, length: int = 100) -> EventStore:
  rng = np.random.default_rng(0)
  return EventStore(
    user_ids=np.array([f"{user:07}" for user in range(users)], object),
    item_ids=np.array([f"{item:09}" for item in range(items)], object),
    offsets=np.arange(users + 1) * length,
    items=_skewed(rng, items, users * length).astype(np.int32),
  )


def catalogue(folder: pathlib.Path, items: int, model: str) -> None:
  print("| Items | ms a step | Training GiB | Evaluating: seconds | GiB |")
  print("|---|---|---|---|---|")
  for count in (10_000, items):
    data, workdir = folder / f"log{count}", folder / f"run{count}"
    _store(count).save(files.absolute(data))
    _, trained = _command(
      f"--data={data}",
      f"--workdir={workdir}",
      f"--model={model}",
      *("--loss=sampled_softmax", "--negatives=1024", "--sparse_updates"),
      *("--dim=64", "--num_blocks=2", "--max_len=100", "--batch_size=32"),
      *("--epochs=3", "--validation_users=64", "--filter_seen"),
      *("--test=false", "--checkpoint_seconds=3600"),
    )
    record = files.read_json(files.absolute(workdir / "metrics.json"))["train"]
    epoch = statistics.median(record["epoch_seconds"])
    step = epoch * len(record["epoch_seconds"]) / record["steps"]
    seconds, peak = _command("evaluate", f"--workdir={workdir}")
    figures = 1000 * step, trained, seconds, peak
    cells = " | ".join(f"{figure:.1f}" for figure in figures)
    print(f"| {count:,} | {cells} |", flush=True)


def main() -> None:
  parser = argparse.ArgumentParser(
    prog="python -m benchmarks.scale",
    description=__doc__,
    formatter_class=argparse.RawDescriptionHelpFormatter,
  )
  parser.add_argument("what", choices=["log", "catalogue"])
  parser.add_argument("--rows", type=int, default=100_000_000)
  parser.add_argument("--items", type=int, default=1_000_000)
  parser.add_argument("--model", default="ppd_bayes")
  flags = parser.parse_args()
  with tempfile.TemporaryDirectory() as folder:
    if flags.what == "log":
      log(pathlib.Path(folder), flags.rows)
    else:
      catalogue(pathlib.Path(folder), flags.items, flags.model)


if __name__ == "__main__":
  main()
