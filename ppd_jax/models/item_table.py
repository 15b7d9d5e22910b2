"""The item vectors: lookup, the next-item loss, and scores.

Shapes: B rows, T targets a row, G groups of rows, N items,
D features, S sampled items.
"""

from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import ROWS_SHARING_A_SAMPLE, Batch
from ppd_jax.models import layers
from ppd_jax.ops import losses, noise

# Negatives are drawn in proportion to count ** this, as in word2vec.
_SAMPLING_POWER = 0.75


def count_variables(counts_N: np.ndarray) -> dict[str, Any]:
  """Builds the table's part of the "counts" collection."""
  smoothed_N = counts_N + 1.0
  tickets_N = np.round(smoothed_N**_SAMPLING_POWER)
  return {
    "events": counts_N.astype(np.float32),
    "log_popularity": np.log(smoothed_N / smoothed_N.sum(), dtype=np.float32),
    "ticket_bounds": np.append(0, np.cumsum(tickets_N)).astype(np.uint32),
  }


def output_vectors(params: dict[str, Any]) -> np.ndarray:
  """The [N, D] vectors that a model's items are scored with."""
  return params["items"].get("outputs", params["items"]["inputs"])


class ItemTable(nn.Module):
  """Owns every array that has a row for each item.

  Attributes:
    tied: Whether items are scored with the vectors they are read with.
    biased: Whether each item's score has a learned offset.
    unit: Whether the vectors that score items are scaled to length 1.
  """

  num_items: int
  dim: int
  tied: bool = True
  biased: bool = True
  unit: bool = False

  def setup(self) -> None:
    shape = (self.num_items, self.dim)
    self.inputs = self.param("inputs", layers.SMALL, shape)
    self.outputs = (
      self.inputs if self.tied else self.param("outputs", layers.SMALL, shape)
    )
    self.bias = (
      self.param("bias", nn.initializers.zeros, shape[:1])
      if self.biased
      else jnp.zeros(shape[:1])
    )

  def __call__(self, items: jax.Array) -> jax.Array:
    return self.inputs[items]

  def log_popularity(self, items: jax.Array) -> jax.Array:
    """The log of an item's add-one smoothed share of the training events."""
    return self.get_variable("counts", "log_popularity")[items]

  def loss(
    self,
    h: jax.Array,
    batch: Batch,
    *,
    negatives: int | None,
    excluded: jax.Array | None = None,
  ) -> jax.Array:
    """Sums the softmax loss of [B, T, D] outputs over the batch's targets.

    Args:
      h: The outputs.
      batch: Their targets.
      negatives: How many items to sample, or None for the full softmax.
      excluded: [B, T, W] item sets to leave out of the softmax.
    """
    h, excluded = batch.at_sources(h), batch.at_sources(excluded)
    if negatives is None:
      return losses.softmax_loss(
        _flat(h),
        *self._scoring(slice(None)),
        batch.targets.ravel(),
        counted_T=batch.counted.ravel(),
        excluded_TxW=_flat(excluded),
      )
    seeds_G = batch.seeds[::ROWS_SHARING_A_SAMPLE]
    sampled_GxS, probability_GxS = self._sample(seeds_G, negatives)
    loss = jax.vmap(losses.sampled_softmax_loss, (0, None, 0))
    return loss(
      _grouped(h),
      self._scoring,
      _grouped(batch.targets),
      counted_T=_grouped(batch.counted),
      sampled_S=sampled_GxS,
      probability_S=probability_GxS,
      excluded_TxW=_grouped(excluded),
    ).sum()

  def scores(self, h: jax.Array, items: slice) -> jax.Array:
    """Scores a slice of the catalogue against [..., D] outputs."""
    vectors, biases = self._scoring(items)
    products = jnp.matmul(_flat(h), vectors.T, precision="highest")
    return (products + biases).reshape(*h.shape[:-1], -1)

  def logits(self, h: jax.Array, items: jax.Array) -> jax.Array:
    """Scores one item against each output."""
    vectors, biases = self._scoring(items)
    return (h * vectors).sum(-1) + biases

  def log_normalisers(
    self, h: jax.Array, excluded: jax.Array | None, wanted: jax.Array
  ) -> jax.Array:
    return losses.log_normalisers(
      _flat(h), *self._scoring(slice(None)), _flat(excluded), wanted.ravel()
    ).reshape(h.shape[:-1])

  def _scoring(self, items: jax.Array | slice) -> tuple[jax.Array, jax.Array]:
    vectors = self.outputs[items]
    return layers.unit(vectors) if self.unit else vectors, self.bias[items]

  def _sample(
    self, seeds_G: jax.Array, count: int
  ) -> tuple[jax.Array, jax.Array]:
    bounds: jax.Array = self.get_variable("counts", "ticket_bounds")
    tickets_GxS = noise.random_words(seeds_G, (count,), stream=0) % bounds[-1]
    items_GxS = jnp.searchsorted(bounds, tickets_GxS, side="right") - 1
    return items_GxS, (bounds[items_GxS + 1] - bounds[items_GxS]) / bounds[-1]


def _flat(array: Any) -> Any:
  return None if array is None else array.reshape(-1, array.shape[-1])


def _grouped(array: Any) -> Any:
  """Joins the [B, T, ...] rows that share a sample into [G, more T, ...]."""
  if array is None:
    return None
  rows, targets, *rest = array.shape
  padding = [(0, -rows % ROWS_SHARING_A_SAMPLE)] + [(0, 0)] * (array.ndim - 1)
  return jnp.pad(array, padding).reshape(
    -1, ROWS_SHARING_A_SAMPLE * targets, *rest
  )
