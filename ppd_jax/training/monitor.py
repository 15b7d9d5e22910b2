"""Shows training as it goes: a progress bar, log lines and TensorBoard."""

import contextlib
import logging
import os
from typing import Any, Self

from etils import epath
from rich import progress
import tensorboardX

from ppd_jax import terminal
from ppd_jax.parallel import hosts
from ppd_jax.training.record import Record

_log = logging.getLogger(__name__)


class Monitor:
  def __init__(
    self, name: str, folder: epath.Path, total_steps: int, record: Record
  ):
    self._name = name
    self._bar = progress.Progress(
      progress.TextColumn("{task.description}"),
      progress.BarColumn(),
      progress.TaskProgressColumn(),
      progress.TextColumn("{task.fields[status]}"),
      progress.TimeRemainingColumn(),
      console=terminal.stderr,
      transient=True,
      disable=not terminal.stderr.is_terminal,
    )
    self._task = self._bar.add_task(
      name, total=total_steps, completed=record.steps, status=""
    )
    self._total_steps = total_steps
    # Points past the checkpoint belong to an attempt that was cut short.
    self._curves = tensorboardX.SummaryWriter(
      os.fspath(folder),
      purge_step=record.steps + 1,
      write_to_disk=hosts.is_first(),
      max_queue=0,  # Unbounded: a full disk stops the thread that empties it.
    )
    self._open = contextlib.ExitStack()

  def __enter__(self) -> Self:
    self._open.enter_context(self._curves)
    self._open.enter_context(self._bar)
    return self

  def __exit__(self, *_: Any) -> None:
    self._open.close()

  def step(self, record: Record) -> None:
    if "loss" in record.open_sums:
      loss, targets = record.open_sums["loss"]
      rate = targets / record.open_seconds
      self._bar.update(
        self._task,
        completed=record.steps,
        description=f"{self._name}, epoch {len(record.curves) + 1}",
        status=f"loss {loss / max(targets, 1):.3f}  {rate:,.0f} targets/s",
      )

  def epoch(self, record: Record) -> None:
    point = record.curves[-1]
    rate = record.epoch_targets / record.epoch_seconds[-1]
    for name, value in (point | {"targets_per_second": rate}).items():
      self._curves.add_scalar(name.replace("@", "_at_"), value, record.steps)
    pace = (record.seconds - record.compile_seconds) / record.steps
    _log.info(
      "%s epoch %d: %s; %s targets/s, at most %.0f s left",
      self._name,
      len(record.curves),
      ", ".join(f"{name} {value:.4f}" for name, value in point.items()),
      f"{rate:,.0f}",
      pace * (self._total_steps - record.steps),
    )
