"""ppd_jax's side of a comparison of recommending."""

import statistics
import time
from typing import Any

import jax

from benchmarks import logs
from benchmarks.speed import flops, profiling
import ppd_jax
from ppd_jax.data import batches
from ppd_jax.evaluation import scorers
from ppd_jax.ops.shards import DATA, MODEL
from ppd_jax.parallel import meshes

_PROFILED_ROWS = 32  # On each device.


class Served:
  """A barely trained run, since the weights' values change no timing."""

  def __init__(self, data: str, values: dict[str, Any]):
    settings = logs.reading(data) | values
    self._shop = ppd_jax.fit(data, epochs=1, test=False, **settings)

  def recommend(self, lone: int) -> float:
    users, seconds = self._shop.run.store.user_ids, []
    for asked in users[:lone, None] if lone else [None]:
      began = time.perf_counter()
      self._shop.recommend(asked, k=10)
      seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)

  def bounds(self) -> tuple[float, float]:
    """Everyone's products, in seconds of a large matmul; and their share."""
    scorer, everyone = self._shop.run.served, self._shop.run.split.whole
    model, mesh, weights = scorer.model, scorer.mesh, scorer.on_device
    rows = everyone[: _PROFILED_ROWS * mesh.shape[DATA]]
    batch = batches.windows(rows, model.window, model.earlier_words)
    batch = meshes.put(batch, mesh, jax.P(DATA))
    traced = scorers.answer_on_mesh.trace(
      model, scorers.scores, weights, batch, mesh, jax.P(DATA, MODEL)
    )
    program = traced.lower().compile()
    products, busy = profiling.seconds(
      lambda: [program(weights, batch).block_until_ready() for _ in range(10)],
      program,
    )
    a_user = flops.of_program(traced.jaxpr.jaxpr) / _PROFILED_ROWS
    return a_user * len(everyone) / profiling.matmul_flops(), products / busy
