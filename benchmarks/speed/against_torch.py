"""PPD+'s training step beside the torch reference's.

Every side starts from the same parameters and takes the same number of steps,
since the cost of the PCA follows the segments that the weights produce.
"""

import argparse
from collections.abc import Sequence
import contextlib
import pathlib
from typing import Any

from benchmarks import logs, processes
from benchmarks.speed import rounds, sides
from ppd_jax.data.batches import Batch
from ppd_jax.reports.tabular import Table

_SHAPE = {"model": "ppd_plus", "dim": 128, "max_len": 200}
_PLAIN_ADAM = {
  "batch_size": 128,
  "learning_rate": 1e-3,
  "schedule": "constant",
  "weight_decay": 0.0,
  "beta2": 0.999,
}
_WARM_UP = 12
_EAGER, _COMPILED = "torch, eager", "torch.compile"
_FULL, _CAUSAL = "ppd_jax, paper settings", "ppd_jax, defaults (causal)"


def _paper_settings() -> dict[str, Any]:
  from benchmarks import torch_reference

  return torch_reference.SETTINGS | _PLAIN_ADAM | _SHAPE


def _useful_flops(batches: Sequence[Batch], s: Any, num_items: int) -> float:
  """The products that a mean step needs, whichever library takes it."""
  scored = num_items if s.loss == "softmax" else s.negatives
  scored += s.negatives if s.encoder_weight else 0
  products = 0.0
  for batch in batches:
    past = (batch.positions + 1.0) * batch.valid
    # Looking both ways, n events make n^2 = sum(2 t - 1) pairs.
    pairs = past if s.context == "causal" else 2 * past - batch.valid
    cls_pairs = past[:, -batch.counted.shape[1] :] * batch.counted
    products += s.dim * (
      batch.valid.sum() * (4.0 * s.dim + s.clusters)  # No event needs a key.
      + 2 * (pairs.sum() + cls_pairs.sum())
      + batch.counted.sum() * (5.0 * s.dim + scored)
    )
  # Two operations a product, and twice as many backwards as forwards.
  return 6 * products / len(batches)


def measure(flags: argparse.Namespace, _: pathlib.Path) -> list[Table]:
  log = processes.elsewhere(
    logs.load, flags.movielens, min_count=10, protocol="ppd"
  )
  paper = processes.elsewhere(_paper_settings)
  with contextlib.ExitStack() as stack:

    def worker(*recipe: Any) -> processes.Worker:
      return stack.enter_context(processes.Worker(*recipe))

    ours = {
      name: worker(sides.OURS, log, values, _WARM_UP, flags.steps)
      for name, values in ((_FULL, paper), (_CAUSAL, _SHAPE))
    }
    starts = {name: side("start") for name, side in ours.items()}
    rivals = {
      name: worker(sides.TORCH, starts[_FULL], name == _COMPILED)
      for name in ([_EAGER] if flags.skip_compile else [_EAGER, _COMPILED])
    }
    workers = rivals | ours
    found = rounds.in_turn(workers, flags.rounds, "round")
    peaks = {name: side("peak_bytes") for name, side in workers.items()}
    compiling = {
      name: side("compile_seconds") for name, side in workers.items()
    }
    profiled = (f"{side('share_in_products'):.0%}" for side in ours.values())
    products = " and ".join(profiled)
    matmuls = {
      side("describe"): side("matmul_flops")
      for side in (rivals[_EAGER], ours[_FULL])
    }
  best = max(rounds.targets_a_second(found[name]) for name in rivals)

  def row(name: str) -> dict[str, str]:
    start = starts.get(name, starts[_FULL])
    flops = _useful_flops(start.timed, start.config.model, log.num_items)
    step, rate = (
      rounds.step_seconds(found[name]),
      rounds.targets_a_second(found[name]),
    )
    return {
      "Side": name,
      **rounds.pace(found[name]),
      "Against torch": f"{rounds.figure(rate / best)}x",
      "Useful over matmul": f"{flops / step / max(matmuls.values()):.0%}",
      "Last loss": f"{found[name][-1].loss:.3f}",
      "Compiling, s": f"{compiling[name]:.0f}",
      "Peak MiB": rounds.mebibytes(peaks[name]),
    }

  speeds = (f"{f / 1e9:,.0f} GFLOP/s in {name}" for name, f in matmuls.items())
  return [
    rounds.table(
      f"{len(log.train):,} users and {log.num_items:,} items; width "
      f"{_SHAPE['dim']}, and up to {_SHAPE['max_len']} events a row.",
      list(map(row, workers)),
      f"A large float32 matmul: {'; '.join(speeds)}.",
      f"Matrix products take {products} of our two rows' time.",
    )
  ]
