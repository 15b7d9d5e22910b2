"""The torch reference's side of a comparison of training steps."""

from collections.abc import Sequence
import time
from typing import Any

import torch

from benchmarks import torch_reference
from benchmarks.speed import sides
from benchmarks.speed.rounds import Round
from benchmarks.speed.sides import Side, Start
from ppd_jax.parallel import allocator


class Reference(Side):
  """The torch model. Its batches are built and moved before the clock runs."""

  def __init__(self, start: Start, compiled: bool):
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
    if not self._on_cpu:
      torch.cuda.synchronize()

  def _run(self, batches: Sequence[tuple[Any, ...]]) -> Round:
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
    if self._on_cpu:
      return sides.peak_resident_bytes()
    return torch.cuda.max_memory_allocated()

  def describe(self) -> str:
    if self._on_cpu:
      return f"torch {torch.__version__} on {torch.get_num_threads()} x cpu"
    return f"torch {torch.__version__} on 1 x {torch.cuda.get_device_name()}"

  def matmul_flops(self) -> float:
    size = sides.matmul_size(self._on_cpu)
    x = torch.rand(size, size, device=self._device)
    return sides.matmul_flops(lambda: (x @ x, self._wait()), size)
