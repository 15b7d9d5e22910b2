"""SASRec's training and recommending beside RecTools'."""

import argparse
from collections.abc import Callable, Iterator
import contextlib
import json
import os
import pathlib
import statistics
import subprocess
from typing import Any

import numpy as np

from benchmarks import logs, processes
from benchmarks.speed import rounds, sides
from ppd_jax.errors import UserError
from ppd_jax.flagfiles import as_flags
from ppd_jax.parallel import allocator
from ppd_jax.reports.tabular import Table

_SPLIT = {"protocol": "leave_one_out", "min_count": 5}
_SASREC = {"dim": 64, "num_blocks": 2, "num_heads": 1, "dropout": 0.2}
_MOVIELENS = _SASREC | {"max_len": 200, "loss": "softmax"}
_THEIR_NAMES = {
  "dim": "n_factors",
  "num_blocks": "n_blocks",
  "num_heads": "n_heads",
  "dropout": "dropout_rate",
  "max_len": "session_max_len",
  "loss": "loss",
  "negatives": "n_negatives",
}
_QUICK = "launch/flags/ml1m_quick.flags"
_LONE_USERS = 50
# Each of RecTools' steps takes 128 histories, and a second or two.
_OUR_STEPS_TO_THEIRS = 3


@contextlib.contextmanager
def _rectools(
  flags: argparse.Namespace, log: logs.Log, values: dict, folder: pathlib.Path
) -> Iterator[Callable[..., Any]]:
  script = pathlib.Path(__file__).with_name("rectools_side.py")
  with subprocess.Popen(
    [flags.rectools, "-P", "-Wignore", script],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    text=True,
    env=os.environ | allocator.AS_VARIABLES,
  ) as process:

    def ask(*request: Any) -> Any:
      print(json.dumps(request), file=process.stdin, flush=True)
      if not (answer := process.stdout.readline()):
        raise UserError("RecTools stopped. Has --rectools got rectools[torch]?")
      found = json.loads(answer)
      return rounds.Round(*found) if request[0] == "round" else found

    np.save(events := folder / "events.npy", log.train.pairs())
    settings = {_THEIR_NAMES[name]: value for name, value in values.items()}
    ask("build", str(events), -(-flags.steps // _OUR_STEPS_TO_THEIRS), settings)
    yield ask


def _row(work: str, ours: float, theirs: float, lead: float) -> dict[str, str]:
  return {
    "Work": work,
    "ppd_jax": rounds.figure(ours),
    "RecTools": rounds.figure(theirs),
    "Lead": f"{rounds.figure(lead)}x",
  }


def _training(
  flags: argparse.Namespace, log: logs.Log, values: dict, theirs: Any
) -> tuple[float, float, str]:
  """Each side's targets a second, and a sentence on what they took."""
  settings = values | {"model": "sasrec"}
  with processes.Worker(sides.OURS, log, settings, 0, flags.steps) as ours:
    both = {"ours": ours, "theirs": theirs}
    found = rounds.in_turn(both, flags.rounds, "round")
    peaks = [rounds.mebibytes(side("peak_bytes")) for side in both.values()]
    rate = ours("flops") / rounds.step_seconds(found["ours"])
    note = (
      f"{' against '.join(peaks)} MiB, and {ours('compile_seconds'):.0f} s to "
      f"compile. Our step runs at {rate / ours('matmul_flops'):.0%} of the "
      f"matmul, with {ours('share_in_products'):.0%} of its time in products"
    )
  return *map(rounds.targets_a_second, found.values()), note


def _recommending(
  flags: argparse.Namespace, theirs: Any
) -> tuple[list[dict], list[str]]:
  """Rows, and a sentence on what bounds each of our models."""
  rows, notes = [], []
  models = {
    "sasrec": _MOVIELENS,
    # Its defaults, but for the validation that only a trained model repays.
    "ppd_bayes": {"hazard": 0.02, "validation_users": 64},
  }
  with contextlib.ExitStack() as stack:
    every = {
      name: stack.enter_context(
        processes.Worker(
          sides.SERVED, flags.movielens, _SPLIT | values | {"model": name}
        )
      )
      for name, values in models.items()
    } | {"theirs": theirs}
    for lone, work, unit in (
      (0, "Top 10 for every user, s", 1),
      (_LONE_USERS, "One history, ms", 1000),
    ):
      found = rounds.in_turn(every, 1 + flags.rounds, "recommend", lone)
      warm = {k: unit * statistics.median(v[1:]) for k, v in found.items()}
      for name in models:
        ours, rival = warm[name], warm["theirs"]
        rows.append(_row(f"{work}, {name}", ours, rival, rival / ours))
    for name in models:
      least, share = every[name]("bounds")
      notes.append(
        f"Every user, {name}: products take {share:.0%} of the model's time, "
        f"and would take {rounds.figure(least)} s at the matmul's rate."
      )
  return rows, notes


def _time_to_accuracy(data: str, folder: pathlib.Path, epoch: float) -> dict:
  values = {"data": data, **logs.reading(data), "workdir": folder / "quick"}
  seconds = processes.cost(
    [*processes.PPD_JAX, f"--flagfile={_QUICK}", *as_flags(values)],
    environment={"JAX_COMPILATION_CACHE_DIR": str(folder / "quick_compiled")},
  ).seconds
  metrics = json.loads((folder / "quick" / "metrics.json").read_text())
  work = (
    f"Seconds to a test NDCG@10 of {metrics['test']['ndcg@10']:.4f}, against "
    "three epochs at RecTools' rate"
  )
  return _row(work, seconds, 3 * epoch, 3 * epoch / seconds)


def measure(flags: argparse.Namespace, folder: pathlib.Path) -> list[Table]:
  cases = [("MovieLens 1M", flags.movielens, _MOVIELENS)]
  for loss in ("softmax", "sampled_softmax") if flags.beauty else ():
    values = _SASREC | {"max_len": 50, "loss": loss, "negatives": 256}
    cases.append(("Beauty", flags.beauty, values))
  trained, notes = [], []
  for title, data, values in cases:
    log = processes.elsewhere(logs.load, data, **_SPLIT)
    with _rectools(flags, log, values, folder) as theirs:
      ours, rival, note = _training(flags, log, values, theirs)
      name = f"{title}, {values['loss']}"
      trained.append(
        _row(f"Targets a second: {name}", ours, rival, ours / rival)
      )
      notes.append(f"{name}: {note}.")
      if values is _MOVIELENS:
        # RecTools trains on each user's last window only.
        targets = np.minimum(log.train.lengths - 1, values["max_len"]).sum()
        others, bounds = _recommending(flags, theirs)
        others.append(_time_to_accuracy(data, folder, targets / rival))
      peer = theirs("describe")
  return [rounds.table(f"Against {peer}.", trained + others, *notes, *bounds)]
