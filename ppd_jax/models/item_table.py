"""The item vectors: lookup, the next-item loss, and scores.

Shapes: N items, D features, S sampled items.
"""

from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.ops import losses, noise

# Negatives are drawn in proportion to count ** this, as in word2vec.
_SAMPLING_POWER = 0.75


def count_variables(counts_N: np.ndarray) -> dict[str, Any]:
  """Builds the "counts" collection, for a table that is named `items`."""
  smoothed_N = counts_N + 1.0
  tickets_N = np.round(smoothed_N**_SAMPLING_POWER)
  variables = {
    "events": counts_N.astype(np.float32),
    "log_popularity": np.log(smoothed_N / smoothed_N.sum(), dtype=np.float32),
    "ticket_bounds": np.append(0, np.cumsum(tickets_N)).astype(np.uint32),
  }
  return {"items": variables}


def output_vectors(params: dict[str, Any]) -> np.ndarray:
  """The [N, D] vectors that a model's items are scored with."""
  return params["items"].get("outputs", params["items"]["inputs"])


class ItemTable(nn.Module):
  """Owns every array that has a row for each item.

  Attributes:
    tied: Whether items are scored with the vectors they are read with.
    biased: Whether each item's score has a learned offset.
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
    if self.unit:
      self.outputs = self.outputs * jax.lax.rsqrt(
        jnp.square(self.outputs).sum(-1, keepdims=True) + 1e-12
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
    arrays = (_flat(h), self.outputs, self.bias, batch.targets.ravel())
    counted = batch.counted.ravel()
    if negatives is None:
      return losses.softmax_loss(
        *arrays, counted_T=counted, excluded_TxW=_flat(excluded)
      )
    sampled_S, probability_S = self._sample(batch.shared_seeds[:1], negatives)
    return losses.sampled_softmax_loss(
      *arrays,
      counted_T=counted,
      sampled_S=sampled_S,
      probability_S=probability_S,
      excluded_TxW=_flat(excluded),
    )

  def scores(self, h: jax.Array, items: slice) -> jax.Array:
    """Scores a slice of the catalogue against [..., D] outputs."""
    products = jnp.matmul(_flat(h), self.outputs[items].T, precision="highest")
    return (products + self.bias[items]).reshape(*h.shape[:-1], -1)

  def logits(self, h: jax.Array, items: jax.Array) -> jax.Array:
    """Scores one item against each output."""
    return (h * self.outputs[items]).sum(-1) + self.bias[items]

  def log_normalisers(
    self, h: jax.Array, excluded: jax.Array | None = None
  ) -> jax.Array:
    return losses.log_normalisers(
      _flat(h), self.outputs, self.bias, _flat(excluded)
    ).reshape(h.shape[:-1])

  def _sample(self, seed: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    bounds = self.get_variable("counts", "ticket_bounds")
    tickets_S = noise.random_words(seed, (count,), stream=0)[0] % bounds[-1]
    items_S = jnp.searchsorted(bounds, tickets_S, side="right") - 1
    return items_S, (bounds[items_S + 1] - bounds[items_S]) / bounds[-1]


def _flat(array: Any) -> Any:
  return None if array is None else array.reshape(-1, array.shape[-1])
