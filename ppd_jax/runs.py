"""A run and its folder: JSON, plain arrays and Orbax files, with no pickle."""

from collections.abc import Iterator
import contextlib
import dataclasses
import functools
from typing import Any, Self

from etils import epath
from flax import traverse_util
import numpy as np

from ppd_jax import files
from ppd_jax.config import Config
from ppd_jax.data import splits
from ppd_jax.data.catalogue import Descriptions
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError
from ppd_jax.evaluation.ranker import Ranker
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models import registry
from ppd_jax.models.base import Model, Task, Weights
from ppd_jax.parallel import meshes

FORMAT_VERSION = 1

HEADER = "run.json"
STORE = "store"
WEIGHTS = "weights.npz"
REFITTED = "refitted.npz"
METRICS = "metrics.json"
ITEMS = "items.json"
_OTHER_CONTENTS = (STORE, WEIGHTS, REFITTED, METRICS, ITEMS, "checkpoints")


def build_model(config: Config, num_items: int) -> Model:
  shards = meshes.table_shards(
    num_items * config.model.dim, config.run.table_shards
  )
  task = Task(
    num_items=num_items,
    filter_seen=bool(config.split.filter_seen),
    table_shards=shards,
  )
  return registry.entry(config.name).model(config.model, task)


def ranker_for(model: Model, weights: Weights) -> Ranker:
  return Ranker(
    counts=weights["counts"]["items"]["events"],
    filter_seen=model.task.filter_seen,
    mesh=meshes.mesh(model.task.table_shards),
  )


def write_weights(path: epath.Path, weights: Weights) -> None:
  with files.replacing(path) as file:
    np.savez(file, **traverse_util.flatten_dict(weights, sep="/"))


def read_weights(path: epath.Path) -> Weights:
  with path.open("rb") as file, np.load(file) as arrays:
    return traverse_util.unflatten_dict(dict(arrays), sep="/")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run:
  """A finished run.

  Attributes:
    config: Its settings, with every default filled in.
    store: Its events.
    weights: The weights that `metrics` describes.
    served_weights: The refitted weights, or else `weights`.
    metrics: The contents of metrics.json.
    descriptions: Its items' titles and attributes.
  """

  config: Config
  store: EventStore
  weights: Weights
  served_weights: Weights
  metrics: dict[str, Any]
  descriptions: Descriptions

  @classmethod
  def open(
    cls, workdir: epath.PathLike, table_shards: int | None = None
  ) -> Self:
    folder = files.absolute(workdir)
    if not (folder / HEADER).exists():
      raise UserError(
        f"{folder} holds no run. Give --workdir the folder that `train` wrote."
      )
    header = files.read_versioned(folder / HEADER, FORMAT_VERSION)
    if not (folder / METRICS).exists():
      raise UserError(
        f"The run in {folder} has not finished. Give the `train` command "
        "again to resume it."
      )
    config = Config.of(header["settings"] | {"table_shards": table_shards})
    weights = read_weights(folder / WEIGHTS)
    return cls(
      config=config,
      store=EventStore.open(folder / STORE),
      weights=weights,
      served_weights=(
        read_weights(folder / REFITTED) if config.run.refit else weights
      ),
      metrics=files.read_json(folder / METRICS),
      descriptions=Descriptions(**files.read_json(folder / ITEMS)),
    )

  @functools.cached_property
  def model(self) -> Model:
    return build_model(self.config, self.store.num_items)

  @functools.cached_property
  def split(self) -> splits.Split:
    return splits.split_events(self.store, self.config.split)

  def tested(self) -> tuple[Ranker, ModelScorer]:
    """What ranks with the weights from before any refit."""
    return ranker_for(self.model, self.weights), ModelScorer(
      self.model, self.weights
    )

  @functools.cached_property
  def served(self) -> ModelScorer:
    return ModelScorer(self.model, self.served_weights)


def results_kept(folder: epath.Path) -> tuple[bool, bool]:
  """Whether a finished run there was tested, and whether it was refitted."""
  if not ((folder / HEADER).exists() and (folder / METRICS).exists()):
    return False, False
  saved = files.read_versioned(folder / HEADER, FORMAT_VERSION)["settings"]
  return saved["test"], saved["refit"]


@contextlib.contextmanager
def claim(
  folder: epath.Path,
  config: Config,
  store: EventStore,
  descriptions: Descriptions,
  origins: str,
) -> Iterator[None]:
  """Takes a workdir for this run: a new one, or an earlier attempt's.

  `origins` is a digest of whatever else a resumed run must share.
  """
  if folder.exists() and not folder.is_dir():
    raise UserError(f"--workdir must be a folder, and {folder} is a file.")
  folder.mkdir(parents=True, exist_ok=True)
  with files.locked(folder):
    header = {
      "format_version": FORMAT_VERSION,
      "data_fingerprint": store.fingerprint,
      "origins": origins,
      "settings": config.flat(),
    }
    if (folder / HEADER).exists():
      saved = files.read_versioned(folder / HEADER, FORMAT_VERSION)
      _require_same_run(folder, saved, header, config)
      if (config.run.test, config.run.refit) != (
        saved["settings"]["test"],
        saved["settings"]["refit"],
      ):
        (folder / METRICS).unlink(missing_ok=True)
    elif taken := [
      name for name in _OTHER_CONTENTS if (folder / name).exists()
    ]:
      raise UserError(
        f"{folder} holds no run, but has a {taken[0]} that training would "
        "write over. Use another --workdir."
      )
    files.write_json(folder / HEADER, header)
    if descriptions.titles or not (folder / ITEMS).exists():
      files.write_json(folder / ITEMS, vars(descriptions))
    if not (folder / STORE / "store.json").exists():
      store.save(folder / STORE)
    yield


def _require_same_run(
  folder: epath.Path,
  saved: dict[str, Any],
  header: dict[str, Any],
  config: Config,
) -> None:
  way_forward = "Use a new --workdir, or delete this one to start again."
  if saved["data_fingerprint"] != header["data_fingerprint"]:
    raise UserError(f"The run in {folder} is of other data. {way_forward}")
  if saved["origins"] != header["origins"]:
    raise UserError(
      f"The run in {folder} has another --init_from, or other attributes in "
      f"--items. {way_forward}"
    )
  before = Config.of(saved["settings"])
  # The fingerprint stands for the reading settings.
  old = dataclasses.replace(before, read=config.read, run=config.run).flat()
  new = config.flat()
  names = ["model"] if before.name != config.name else new
  if changes := [
    f"--{name}={old[name]} (now {new[name]})"
    for name in names
    if old[name] != new[name]
  ]:
    raise UserError(
      f"The run in {folder} has {', '.join(changes)}. To resume it, give its "
      f"settings again. Otherwise: {way_forward}"
    )
