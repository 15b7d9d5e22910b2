"""The one scoring function behind validation, testing and recommending."""

from collections.abc import Callable
import dataclasses
import functools
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.models.base import Model, Weights
from ppd_jax.ops import pca
from ppd_jax.ops.shards import DATA, MODEL
from ppd_jax.parallel import meshes


class Scorer(Protocol):
  @property
  def window(self) -> int:
    """The longest row of events that it needs."""

  def __call__(self, histories: Histories, length: int) -> Any:
    """Returns [histories, items] scores, using rows of `length` slots.

    The histories divide evenly over the mesh, and so must the items.
    """


def scores(bound: Model, batch: batches.Batch) -> jax.Array:
  return bound.score(bound.query(batch))


def plain_scores(bound: Model, batch: batches.Batch) -> jax.Array:
  return bound.score(bound.plain_query(batch))


Question = Callable[[Model, batches.Batch], Any]


def answer(
  model: Model, question: Question, weights: Weights, batch: batches.Batch
) -> Any:
  """Outside training, no product is rounded below float32."""
  with jax.default_matmul_precision("highest"):
    return question(model.bind(weights), batch)


@functools.partial(
  jax.jit, static_argnames=("model", "question", "mesh", "spec")
)
def answer_on_mesh(
  model: Model,
  question: Question,
  weights: Weights,
  batch: batches.Batch,
  mesh: meshes.Mesh,
  spec: jax.P,
) -> Any:
  return meshes.on_each(
    functools.partial(answer, model, question),
    mesh,
    (meshes.specs(weights), jax.P(DATA)),
    spec,
  )(weights, batch)


@dataclasses.dataclass(frozen=True, eq=False)
class ModelScorer:
  """A model with its weights.

  Attributes:
    plain: Whether it scores by the model's `plain_query`.
    one_device: Whether it leaves the other devices out.
  """

  model: Model
  weights: Weights
  plain: bool = False
  one_device: bool = False

  @property
  def window(self) -> int:
    return self.model.window

  @property
  def mesh(self) -> meshes.Mesh:
    if self.one_device:
      return meshes.one_device()
    return meshes.mesh(self.model.task.table_shards)

  @functools.cached_property
  def on_device(self) -> Weights:
    return meshes.place(self.weights, self.mesh)

  def ask(
    self, question: Question, histories: Histories, length: int, spec: jax.P
  ) -> Any:
    """Puts a question about each history; `spec` lays out the answers."""
    batch = batches.windows(histories, length, self.model.earlier_words)
    batch = meshes.argument(batch, self.mesh, jax.P(DATA))
    return answer_on_mesh(
      self.model, question, self.on_device, batch, self.mesh, spec
    )

  def __call__(self, histories: Histories, length: int) -> jax.Array:
    # Where the two queries are one, they share a compiled program.
    plain = self.plain and self.model.has_plain_query
    question = plain_scores if plain else scores
    return self.ask(question, histories, length, jax.P(DATA, MODEL))


class CosineScorer:
  """Scores each item by its cosine with a history's latest."""

  window = 1

  def __init__(self, vectors_NxD: np.ndarray):
    self._unit_NxD = pca.unit(jnp.asarray(vectors_NxD))

  def __call__(self, histories: Histories, length: int) -> jax.Array:
    latest_BxD = self._unit_NxD[histories.items[histories.ends - 1]]
    return jnp.inner(latest_BxD, self._unit_NxD, precision="highest")
