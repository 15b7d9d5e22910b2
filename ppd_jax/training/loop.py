"""The training loop: steps, early stopping and checkpoints, for any model."""

import collections
from collections.abc import Callable, Sequence
import functools
import itertools
import logging
import signal
import time
from typing import Any

from etils import epath
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.config import TrainSettings
from ppd_jax.data import batchers
from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories
from ppd_jax.errors import UserError
from ppd_jax.models.base import Model, Weights
from ppd_jax.ops import hardware
from ppd_jax.parallel import hosts, meshes
from ppd_jax.training import feeding, updates
from ppd_jax.training import step as steps
from ppd_jax.training.checkpoints import Checkpoints
from ppd_jax.training.monitor import Monitor
from ppd_jax.training.record import Record

_log = logging.getLogger(__name__)

# Scores the weights after an epoch, given its number too.
Validator = Callable[[Weights, int], float]

# The host builds batches this many calls ahead of the devices.
_CALLS_AHEAD = 2
# Several hosts confer only this often, since that makes them wait.
_CALLS_BETWEEN_TALKS = 8


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
  return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(tree)]).all()


_copied = jax.jit(functools.partial(jax.tree.map, jnp.copy))


def make_batcher(
  model: Model, histories: Histories, settings: TrainSettings
) -> batchers.Batcher:
  shared: dict[str, Any] = {
    "histories": histories,
    "max_len": model.window,
    "batch_size": settings.batch_size,
    "seed": settings.seed,
    "lookahead": settings.lookahead,
    "words": model.earlier_words,
  }
  if model.batch_kind == "packed":
    return batchers.PackedBatcher(**shared)
  if model.batch_kind == "history":
    return batchers.HistoryBatcher(**shared)
  return batchers.PrefixBatcher(
    **shared, prefixes_per_user=settings.prefixes_per_user
  )


class Trainer:
  """Trains from the given weights, or from a checkpoint if there is one."""

  def __init__(
    self,
    model: Model,
    weights: Weights,
    batcher: batchers.Batcher,
    settings: TrainSettings,
  ):
    self._batcher, self._settings = batcher, settings
    self._model = model
    self._mesh = meshes.mesh(model.task.table_shards)
    self._total_steps = settings.epochs * batcher.steps_per_epoch
    # Only packed batches all have one shape.
    most = 16 if model.batch_kind == "packed" else 1
    self.steps_a_call = hardware.choose(cpu=1, accelerator=most)
    rule = updates.UpdateRule.of(settings)
    self._lower = functools.partial(
      steps.train_steps.lower, model=model, rule=rule
    )
    self.compiled: dict[tuple[int, ...], Any] = {}
    self._unread: collections.deque[steps.Statistics] = collections.deque()
    self.state = steps.initial_state(weights, rule, self._mesh)
    self.best = _copied(self.state.weights)
    self.record = Record()

  def run(
    self,
    workdir: epath.Path,
    stage: str,
    *,
    validate: Validator | None,
    checkpoint_seconds: float,
  ) -> None:
    """Trains to the end, leaving the result in `best` and `record`.

    On SIGTERM, every host saves at one step and raises `SystemExit`.
    """
    with (
      hosts.catching_sigterm() as terminated,
      Checkpoints(workdir / "checkpoints" / stage) as checkpoints,
    ):
      if saved := checkpoints.restore(self.state):
        self.state, self.best, self.record = saved
        _log.info("Resuming %s from step %d.", stage, self.record.steps)
      record, epoch_steps = self.record, self._batcher.steps_per_epoch
      curves = workdir / "tensorboard" / stage
      between = _CALLS_BETWEEN_TALKS if jax.process_count() > 1 else 1
      calls, stop = itertools.count(1), False
      with Monitor(stage, curves, self._total_steps, record) as monitor:
        saved_at = time.perf_counter()
        began = saved_at - record.seconds
        while not (self._finished or stop):
          self.take_steps(epoch_steps - record.steps % epoch_steps)
          monitor.step(record)
          if record.steps % epoch_steps == 0:
            self._close_epoch(validate)
            record.seconds = time.perf_counter() - began
            (late,) = hosts.anyone(self._out_of_time)
            record.cut_short = late and not self._finished
            monitor.epoch(record)
          elif next(calls) % between:
            continue
          due = time.perf_counter() - saved_at >= checkpoint_seconds
          due, stop = hosts.anyone(due, terminated.is_set())
          if due or stop or self._finished:
            self._check_weights()
            record.seconds = time.perf_counter() - began
            checkpoints.save(self.state, self.best, record)
            saved_at = time.perf_counter()
    if hosts.anyone(terminated.is_set())[0]:
      _log.warning("Saved at step %d. The same command resumes.", record.steps)
      raise SystemExit(128 + signal.SIGTERM)
    self.best = meshes.to_host(self.best, self._model.task.num_items)

  def batches(self, numbers: Sequence[int]) -> Batch:
    """Builds one call's batches, on the devices."""
    sparse = self._settings.sparse_updates
    return feeding.feed(
      self._batcher,
      numbers,
      self._mesh,
      steps=self.steps_a_call,
      dense_items=0 if sparse else self._model.task.num_items,
      at_once=self._model.compares_rows,
    )

  def take_steps(self, most: int) -> None:
    """Starts one call's steps, up to `most`, without waiting for them."""
    began = time.perf_counter()
    count = min(most, self.steps_a_call)
    numbers = range(self.record.steps, self.record.steps + self.steps_a_call)
    batches = self.batches(numbers[:count])
    rates = updates.rates(
      self._settings, np.array(numbers), self._batcher.steps_per_epoch
    )
    arguments = self.state, batches, rates, np.int32(count)
    shape = batches.items.shape
    if shape not in self.compiled:
      self.wait()
      began = time.perf_counter()
      self.compiled[shape] = self._lower(*arguments).compile()
      steps.require_room(
        self.compiled[shape].memory_analysis().temp_size_in_bytes,
        "Lower --batch_size, --max_len or --negatives, in a new --workdir.",
      )
      self.record.compile_seconds += time.perf_counter() - began
      began = time.perf_counter()
    self.state, statistics = self.compiled[shape](*arguments)
    self._unread.append(jax.copy_to_host_async(statistics))
    self.record.steps += count
    self.record.open_seconds += time.perf_counter() - began
    self.wait(leave=_CALLS_AHEAD)

  def wait(self, leave: int = 0) -> None:
    """Records all but `leave` of the calls under way."""
    began = time.perf_counter()
    while len(self._unread) > leave:
      statistics = jax.device_get(self._unread.popleft())
      self._require(np.isfinite(statistics["loss"].total), "The loss")
      self.record.add(statistics)
    self.record.open_seconds += time.perf_counter() - began

  @property
  def _finished(self) -> bool:
    stale = len(self.record.curves) - self.record.best_epoch
    out_of_steps = self.record.steps >= self._total_steps
    ended = out_of_steps or self.record.cut_short
    return ended or stale >= self._settings.patience

  @property
  def _out_of_time(self) -> bool:
    """Whether one more epoch would be likely to pass the limit."""
    minutes, epochs = self._settings.max_minutes, len(self.record.curves)
    forecast = self.record.seconds * (epochs + 1) / epochs
    return minutes is not None and forecast > 60 * minutes

  def _close_epoch(self, validate: Validator | None) -> None:
    self._check_weights()
    # A copy, as the next step reuses the state's buffers.
    weights = _copied(self.state.usable)
    epoch = len(self.record.curves) + 1
    if self.record.close_epoch(validate(weights, epoch) if validate else None):
      self.best = weights

  def _check_weights(self) -> None:
    self.wait()
    self._require(_all_finite(self.state), "A weight")

  def _require(self, finite: Any, what: str) -> None:
    if not finite:
      raise UserError(
        f"{what} became NaN or infinite by step {self.record.steps}, so "
        "training stopped; any checkpoint holds the last good state. Train "
        "in a new --workdir with a lower --learning_rate."
      )
