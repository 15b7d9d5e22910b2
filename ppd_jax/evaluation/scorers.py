"""The one scoring function behind validation, testing and recommending."""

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


class Scorer(Protocol):
  @property
  def window(self) -> int:
    """The longest row of events that it needs."""

  def __call__(self, histories: Histories, length: int) -> Any:
    """Returns [histories, items] scores, using rows of `length` slots."""


@functools.partial(jax.jit, static_argnames=("model", "plain"))
def score_batch(
  model: Model, weights: Weights, batch: batches.Batch, plain: bool = False
) -> jax.Array:
  bound = model.bind(weights)
  query = bound.plain_query(batch) if plain else bound.query(batch)
  return bound.score(query, slice(None))


@dataclasses.dataclass(frozen=True, eq=False)
class ModelScorer:
  """A model with its weights; `plain` picks its `plain_query`."""

  model: Model
  weights: Weights
  plain: bool = False

  @property
  def window(self) -> int:
    return self.model.window

  @functools.cached_property
  def on_device(self) -> Weights:
    return jax.device_put(self.weights)

  def __call__(self, histories: Histories, length: int) -> jax.Array:
    batch = batches.windows(histories, length, self.model.earlier_words)
    # Where the two queries are one, they share a compiled program.
    plain = self.plain and self.model.has_plain_query
    return score_batch(self.model, self.on_device, batch, plain)


class CosineScorer:
  """Scores each item by its cosine with a history's latest."""

  window = 1

  def __init__(self, vectors_NxD: np.ndarray):
    self._unit_NxD = pca.unit(jnp.asarray(vectors_NxD))

  def __call__(self, histories: Histories, length: int) -> jax.Array:
    latest_BxD = self._unit_NxD[histories.items[histories.ends - 1]]
    return jnp.inner(latest_BxD, self._unit_NxD, precision="highest")
