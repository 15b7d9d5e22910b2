"""ppd_jax's side of a comparison of training steps."""

from collections.abc import Sequence
import dataclasses
import time
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.logs import Log
from benchmarks.speed import flops, profiling, sides
from benchmarks.speed.rounds import Round
from benchmarks.speed.sides import Side, Start
from ppd_jax import runs
from ppd_jax.config import Config
from ppd_jax.data.batchers import Batcher
from ppd_jax.data.batches import Batch
from ppd_jax.data.profile import profile
from ppd_jax.parallel import startup
from ppd_jax.training import loop, step


def _typical_steps(batcher: Batcher, count: int) -> list[int]:
  """Picks steps whose row lengths are mixed as a whole epoch's are."""
  steps = np.arange(min(batcher.steps_per_epoch, 1000))
  lengths = [batcher(int(step)).items.shape[1] for step in steps]
  middles = (2 * np.arange(count) + 1) * len(steps) // (2 * count)
  return sorted(np.argsort(lengths, kind="stable")[middles].tolist())


@dataclasses.dataclass
class _Replay:
  """A batcher that builds the batches of `first`, and then `loop` forever."""

  batcher: Batcher
  first: int
  loop: Sequence[int]

  def __getattr__(self, name: str) -> Any:
    return getattr(self.batcher, name)

  def __call__(self, step: int, rows: slice) -> Batch:
    if step >= self.first:
      step = self.loop[(step - self.first) % len(self.loop)]
    return self.batcher(step, rows)


class Ours(Side):
  """ppd_jax's own trainer, building its batches as it goes."""

  def __init__(
    self, log: Log, values: dict[str, Any], warm_up: int, steps: int
  ):
    startup.prepare()
    chosen = Config.of(values).chosen_for(profile(log.train, log.num_items))
    config = Config.of(chosen | values)
    model = runs.build_model(config, log.num_items)
    batcher = loop.make_batcher(model, log.train, config.train)
    timed = _typical_steps(batcher, steps)
    weights = step.initial_weights(
      model, batcher(0), log.train, config.train.seed
    )
    self._start = Start(
      weights,
      [batcher(number) for number in range(warm_up)],
      [batcher(number) for number in timed],
      config,
    )
    self._model = model
    self._trainer = loop.Trainer(
      model, weights, _Replay(batcher, warm_up, timed), config.train
    )
    self._run(warm_up + steps)

  def _run(self, steps: int) -> Round:
    trainer = self._trainer
    trainer.record.open_sums.clear()
    began = time.perf_counter()
    end = trainer.record.steps + steps
    while trainer.record.steps < end:
      trainer.take_steps(end - trainer.record.steps)
    trainer.wait()
    jax.block_until_ready(trainer.state)
    seconds = time.perf_counter() - began
    targets = sum(int(batch.counted.sum()) for batch in self._start.timed)
    return Round(seconds, steps, targets, trainer.record.means()["loss"])

  def start(self) -> Start:
    return self._start

  def round(self) -> Round:
    return self._run(len(self._start.timed))

  def share_waiting(self) -> float:
    """Of a round, the time spent on batches that found the devices idle."""
    trainer, waits = self._trainer, []

    def timed(numbers: Sequence[int]) -> Batch:
      began = time.perf_counter()
      batches = loop.Trainer.batches(trainer, numbers)
      if jax.tree.leaves(trainer.state)[0].is_ready():
        waits.append(time.perf_counter() - began)
      return batches

    with mock.patch.object(trainer, "batches", timed):
      seconds = self.round().seconds
    return sum(waits) / seconds

  def flops(self) -> float:
    """A mean step's, times the share of its slots that hold events."""
    timed = self._start.timed
    by_shape = {
      shape: flops.of_step(self._model, self._start.weights, batch)
      for shape, batch in {b.items.shape: b for b in timed}.items()
    }
    return np.mean([by_shape[b.items.shape] * b.valid.mean() for b in timed])

  def share_in_products(self) -> float:
    """Of the devices' busy time in a round, by the profiler."""
    trainer, found = self._trainer, []
    size = trainer.steps_a_call
    for _ in range(0, len(self._start.timed), size):
      shape = trainer.batches([trainer.record.steps]).items.shape
      found.append(
        profiling.seconds(lambda: self._run(size), trainer.compiled[shape])
      )
    products, busy = np.sum(found, 0)
    return products / busy

  def compile_seconds(self) -> float:
    return self._trainer.record.compile_seconds

  def peak_bytes(self) -> int:
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("peak_bytes_in_use") or sides.peak_resident_bytes()

  def describe(self) -> str:
    kind = jax.devices()[0].device_kind
    return f"JAX {jax.__version__} on {jax.device_count()} x {kind}"

  def matmul_flops(self) -> float:
    return profiling.matmul_flops()
