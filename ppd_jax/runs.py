"""A run and its folder: JSON, plain arrays and Orbax files, with no pickle."""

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

  def require_explanations(self) -> None:
    if not self.model.explains:
      raise UserError(
        f"--model={self.config.name} has no account of drift to give. Train "
        "ppd_bayes or ppd_plus."
      )
