"""The whole train state in Orbax, so that a run resumes exactly."""

from collections.abc import Iterator
import contextlib
import dataclasses
import shutil
from typing import Any, Self

from etils import epath
import jax
import orbax.checkpoint as ocp

from ppd_jax import files
from ppd_jax.errors import UserError
from ppd_jax.models.base import Weights
from ppd_jax.parallel import hosts
from ppd_jax.training.record import Record
from ppd_jax.training.step import TrainState

_SPARE_BYTES = 2**20


class Checkpoints:
  """Keeps the latest state, the best weights and the record as one unit."""

  def __init__(self, folder: epath.Path):
    options = ocp.CheckpointManagerOptions(
      max_to_keep=1, cleanup_tmp_directories=True
    )
    self._folder = folder
    with self._writing():
      self._manager = ocp.CheckpointManager(folder, options=options)

  def __enter__(self) -> Self:
    return self

  def __exit__(self, *_: Any) -> None:
    with self._writing():
      self._manager.close()  # Waits for a save in progress.

  @contextlib.contextmanager
  def _writing(self) -> Iterator[None]:
    try:
      yield
    except (OSError, ValueError) as error:  # TensorStore raises the latter.
      cause = str(error).partition(" [")[0]
      raise UserError(
        f"Could not write a checkpoint in {self._folder}: {cause}. If the disk "
        "is full, make room; the same command resumes from the last good one."
      ) from error

  def _require_room(self, arrays: Any) -> None:
    """A write that fails half way buries its cause under pages of logs."""
    needed = _SPARE_BYTES + sum(leaf.nbytes for leaf in jax.tree.leaves(arrays))
    if files.is_local(self._folder):
      with self._writing():
        if (free := shutil.disk_usage(self._folder).free) < needed:
          raise OSError(f"it needs {needed:,} bytes, and {free:,} are free")

  def save(self, state: TrainState, best: Weights, record: Record) -> None:
    if record.steps == self._manager.latest_step():
      return
    contents = ocp.args.Composite(
      arrays=ocp.args.StandardSave({"state": state, "best": best}),
      record=ocp.args.JsonSave(dataclasses.asdict(record)),
    )
    hosts.on_first(self._require_room, (state, best))
    with self._writing():
      saved = self._manager.save(record.steps, args=contents)
    if not saved:
      raise RuntimeError(
        f"Orbax skipped the checkpoint of step {record.steps}."
      )

  def restore(
    self, like: TrainState
  ) -> tuple[TrainState, Weights, Record] | None:
    """Reads the latest checkpoint onto the devices that `like` is on."""
    step = self._manager.latest_step()
    if step is None:
      return None
    shapes = jax.tree.map(
      ocp.utils.to_shape_dtype_struct, {"state": like, "best": like.weights}
    )
    saved = self._manager.restore(
      step,
      args=ocp.args.Composite(
        # Another number of shards pads the tables to another length.
        arrays=ocp.args.StandardRestore(shapes, strict=False),
        record=ocp.args.JsonRestore(),
      ),
    )
    arrays = saved["arrays"]
    return arrays["state"], arrays["best"], Record(**saved["record"])
