"""The sides of the speed comparison. Each lives in a process of its own.

A side imports its library only when it is built, so that neither one's threads
or memory count against the other.
"""

import abc
from collections.abc import Callable, Sequence
import dataclasses
import resource
import time
from typing import Any, NamedTuple

import numpy as np

from benchmarks import processes
from benchmarks.logs import Log
from benchmarks.speed.rounds import Round
from ppd_jax.config import Config
from ppd_jax.data.batchers import Batcher
from ppd_jax.data.batches import Batch
from ppd_jax.data.profile import profile
from ppd_jax.parallel import allocator


class Start(NamedTuple):
  """All that another side needs to repeat a run."""

  weights: dict[str, Any]
  warm_up: list[Batch]
  timed: list[Batch]
  config: Config


class Side(abc.ABC):
  """Warms up when it is built, and then repeats one list of batches."""

  @abc.abstractmethod
  def round(self) -> Round: ...

  @abc.abstractmethod
  def compile_seconds(self) -> float: ...

  @abc.abstractmethod
  def peak_bytes(self) -> int:
    """On an accelerator, its memory; otherwise the process's."""

  @abc.abstractmethod
  def describe(self) -> str:
    """The library, its version and its devices."""

  @abc.abstractmethod
  def matmul_flops(self) -> float:
    """FLOP/s on a large float32 product. Ask for `peak_bytes` first."""


def _peak_resident_bytes() -> int:
  return processes.resident_bytes(resource.getrusage(resource.RUSAGE_SELF))


def _matmul_size(on_cpu: bool) -> int:
  return 2048 if on_cpu else 8192


def _matmul_flops(multiply: Callable[[], object], size: int) -> float:
  seconds = []
  for _ in range(6):
    began = time.perf_counter()
    multiply()
    seconds.append(time.perf_counter() - began)
  return 2 * size**3 / float(np.median(seconds[1:]))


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
    from ppd_jax import runs
    from ppd_jax.parallel import startup
    from ppd_jax.training import loop, step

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
    import jax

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

  def batch_seconds(self) -> float:
    """What building and placing a step's batch takes the host."""
    numbers = len(self._start.warm_up) + np.arange(len(self._start.timed))
    began = time.perf_counter()
    for first in range(0, len(numbers), size := self._trainer.steps_a_call):
      self._trainer.batches(numbers[first : first + size].tolist())
    return (time.perf_counter() - began) / len(numbers)

  def flops(self) -> float:
    """A mean step's, times the share of its slots that hold events."""
    from benchmarks.speed import flops

    timed = self._start.timed
    by_shape = {
      shape: flops.of_step(self._model, self._start.weights, batch)
      for shape, batch in {b.items.shape: b for b in timed}.items()
    }
    return np.mean([by_shape[b.items.shape] * b.valid.mean() for b in timed])

  def share_in_products(self) -> float:
    """Of the devices' busy time in a round, by the profiler."""
    from benchmarks.speed import profiling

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
    import jax

    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("peak_bytes_in_use") or _peak_resident_bytes()

  def describe(self) -> str:
    import jax

    kind = jax.devices()[0].device_kind
    return f"JAX {jax.__version__} on {jax.device_count()} x {kind}"

  def matmul_flops(self) -> float:
    import jax

    size = _matmul_size(jax.default_backend() == "cpu")
    x = jax.device_put(np.random.default_rng(0).random((size, size), "float32"))
    return _matmul_flops(lambda: (x @ x).block_until_ready(), size)


class Reference(Side):
  """The torch model. Its batches are built and moved before the clock runs."""

  def __init__(self, start: Start, compiled: bool):
    import torch

    from benchmarks import torch_reference

    torch.manual_seed(0)
    self._on_cpu = not torch.cuda.is_available()
    self._device = "cpu" if self._on_cpu else "cuda"
    if self._on_cpu:
      # XLA does so too, and denormals would slow torch alone.
      torch.set_flush_denormal(True)
      allocator.keep_freed_memory()  # As ours does.
    else:
      torch.set_float32_matmul_precision("high")  # TF32, as is JAX's default.
    self._model = torch_reference.from_weights(start.weights).to(self._device)
    self._optimiser = torch_reference.make_optimiser(
      self._model, start.config.train.learning_rate
    )
    warm_up, self._timed = (
      [torch_reference.tensors(batch, self._device) for batch in batches]
      for batches in (start.warm_up, start.timed)
    )
    self._compile_seconds = 0.0
    if compiled:
      self._compile(warm_up + self._timed)
    self._run(warm_up + self._timed)

  def _compile(self, batches: Sequence[tuple[Any, ...]]) -> None:
    self._model.compile_dense_parts()
    began = time.perf_counter()
    for batch in {batch[0].shape: batch for batch in batches}.values():
      self._model(*batch).loss.backward()
    self._wait()
    self._compile_seconds = time.perf_counter() - began

  def _wait(self) -> None:
    import torch

    if not self._on_cpu:
      torch.cuda.synchronize()

  def _run(self, batches: Sequence[tuple[Any, ...]]) -> Round:
    from benchmarks import torch_reference

    loss = targets = 0
    began = time.perf_counter()
    for batch in batches:
      outputs = torch_reference.train_step(self._model, self._optimiser, *batch)
      rows = outputs.kept_BxL[:, -1].sum()
      loss += outputs.loss.detach() * rows
      targets += rows
    self._wait()
    seconds = time.perf_counter() - began
    return Round(seconds, len(batches), int(targets), float(loss / targets))

  def round(self) -> Round:
    return self._run(self._timed)

  def compile_seconds(self) -> float:
    return self._compile_seconds

  def peak_bytes(self) -> int:
    import torch

    if self._on_cpu:
      return _peak_resident_bytes()
    return torch.cuda.max_memory_allocated()

  def describe(self) -> str:
    import torch

    if self._on_cpu:
      return f"torch {torch.__version__} on {torch.get_num_threads()} x cpu"
    return f"torch {torch.__version__} on 1 x {torch.cuda.get_device_name()}"

  def matmul_flops(self) -> float:
    import torch

    size = _matmul_size(self._on_cpu)
    x = torch.rand(size, size, device=self._device)
    return _matmul_flops(lambda: (x @ x, self._wait()), size)
