"""The item vectors: lookup, the next-item loss, and scores.

Shapes: B rows, T targets a row, G groups of rows, N items (of this shard, on a
mesh), D features, S sampled items, K intentions.
"""

from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import ROWS_SHARING_A_SAMPLE, Batch
from ppd_jax.models import layers
from ppd_jax.models.settings import Loss
from ppd_jax.ops import item_sets, losses, noise, sampled_losses, shards
from ppd_jax.ops.attention import MASKED

# Negatives are drawn in proportion to count ** this, as in word2vec.
_SAMPLING_POWER = 0.75
_SPREAD = 0.02


def count_variables(counts_N: np.ndarray) -> dict[str, Any]:
  """Builds the table's part of the "counts" collection."""
  smoothed_N = counts_N + 1.0
  tickets_N = smoothed_N**_SAMPLING_POWER
  # Few enough that a random 32-bit word picks one almost evenly.
  tickets_N = np.maximum(
    np.round(tickets_N * min(1, 2**27 / tickets_N.sum())), 1
  )
  return {
    "events": counts_N.astype(np.float32),
    "log_popularity": np.log(smoothed_N / smoothed_N.sum(), dtype=np.float32),
    "ticket_bounds": np.append(0, np.cumsum(tickets_N)).astype(np.uint32),
  }


def output_vectors(params: dict[str, Any]) -> np.ndarray:
  """The [N, D] vectors that a model's items are scored with."""
  return params["items"].get("outputs", params["items"]["inputs"])


class ItemTable(nn.Module):
  """Owns every parameter that has a row for each item.

  Where the collection "read" is mutable, each lookup is recorded there and
  moved by its twin in "nudges", whose gradient is then that of the rows.

  Attributes:
    tied: Whether items are scored with the vectors they are read with.
    biased: Whether each item's score has a learned offset.
    unit: Whether the vectors that score items are scaled to length 1.
    output_dim: The width of untied output vectors, if not `dim`.
  """

  num_items: int
  dim: int
  tied: bool = True
  biased: bool = True
  unit: bool = False
  output_dim: int | None = None

  def setup(self) -> None:
    self.param("inputs", self._draw, self.dim)
    if not self.tied:
      self.param("outputs", self._draw, self.output_dim or self.dim)
    if self.biased:
      self.param("biases", nn.initializers.zeros, shards.size(self.num_items))

  def __call__(self, items: jax.Array) -> jax.Array:
    return self._rows("inputs", items)

  def log_popularity(self, items: jax.Array) -> jax.Array:
    """The log of an item's add-one smoothed share of the training events."""
    return self.get_variable("counts", "log_popularity")[items]

  def loss(
    self,
    h: jax.Array,
    batch: Batch,
    loss: Loss,
    excluded: jax.Array | None = None,
  ) -> jax.Array:
    """Sums the next-item loss over the batch's targets.

    Args:
      h: [B, T, D] outputs, or [B, T, K, D] to score by the best of K.
      batch: Their targets.
      loss: Which loss.
      excluded: [B, T, W] item sets to leave out of the negatives.
    """
    h, excluded = batch.at_sources(h), batch.at_sources(excluded)
    if loss.name == "softmax":
      return losses.softmax_loss(
        h.reshape(-1, *h.shape[2:]),
        *self._shard(),
        batch.targets.ravel(),
        counted_T=batch.counted.ravel(),
        excluded_TxW=self._own(excluded),
      )
    true_BxT = self.logits(h, batch.targets)
    if loss.name == "bce":
      each = sampled_losses.bce(true_BxT, *self._own_sample(h, batch, loss))
      return jnp.where(batch.counted, each, 0).sum()
    rows = ROWS_SHARING_A_SAMPLE
    h, true, targets, counted, excluded = jax.tree.map(
      lambda array: _grouped(array, rows),
      (h, true_BxT, batch.targets, batch.counted, excluded),
    )
    items_GxS, probability_GxS = self._sample(batch.seeds[::rows], loss)
    vectors_GxSxD, biases_GxS = self._scoring(items_GxS)
    logits_GxTxS = jnp.einsum("gt...d,gsd->gt...s", h, vectors_GxSxD)
    if h.ndim == 4:
      logits_GxTxS = logits_GxTxS.max(2)
    logits_GxTxS += biases_GxS[:, None]
    dropped_GxTxS = targets[..., None] == items_GxS[:, None]
    if excluded is not None:
      dropped_GxTxS |= jax.vmap(item_sets.contains_each)(excluded, items_GxS)
    scored = true, logits_GxTxS, dropped_GxTxS
    if loss.name == "gbce":
      each = sampled_losses.gbce(*scored, self.num_items)
    else:
      each = jax.vmap(sampled_losses.sampled_softmax)(*scored, probability_GxS)
    return jnp.where(counted, each, 0).sum()

  def scores(self, h: jax.Array) -> jax.Array:
    """Scores this shard's items against [..., D] outputs."""
    vectors, biases = self._shard()
    products = jnp.matmul(_flat(h), vectors.T, precision="highest")
    return (products + biases).reshape(*h.shape[:-1], -1)

  def logits(self, h: jax.Array, items: jax.Array) -> jax.Array:
    """Scores one item against each output, or the best of each K."""
    vectors, biases = self._scoring(items)
    if h.ndim > vectors.ndim:
      return (h * vectors[..., None, :]).sum(-1).max(-1) + biases
    return (h * vectors).sum(-1) + biases

  def uniform(self, seeds_B: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Draws [B, *shape] items."""
    words = noise.random_words(seeds_B, shape, stream=0)
    return (words % self.num_items).astype(int)

  def log_normalisers(
    self, h: jax.Array, excluded: jax.Array | None, wanted: jax.Array
  ) -> jax.Array:
    return losses.log_normalisers(
      _flat(h), *self._shard(), self._own(excluded), wanted.ravel()
    ).reshape(h.shape[:-1])

  def estimated_log_normalisers(
    self, h: jax.Array, excluded: jax.Array | None, count: int
  ) -> jax.Array:
    """Estimates them from `count` evenly spaced draws of the negatives."""
    tickets = self._bounds[-1]
    spaced_S = (jnp.arange(count) + 0.5) / count * tickets
    items_S, probability_S = self._holders(spaced_S.astype(jnp.uint32))
    vectors_SxD, biases_S = self._scoring(items_S)
    logits = _flat(h) @ vectors_SxD.T + biases_S
    if excluded is not None:
      dropped = item_sets.contains_each(_flat(excluded), items_S)
      logits = jnp.where(dropped, MASKED, logits)
    logits -= jnp.log(count * probability_S)
    return jax.nn.logsumexp(logits, -1).reshape(h.shape[:-1])

  @nn.nowrap
  def _draw(self, key: jax.Array, width: int) -> jax.Array:
    """Normal rows that follow from their items, however they are split."""
    size = shards.size(self.num_items)
    items_N = (shards.first(size) + jnp.arange(size)).astype(jnp.uint32)
    seeds_N = noise.scramble(items_N) + jax.random.bits(key)
    words_NxD = noise.random_words(seeds_N, (width,), stream=0)
    normal_NxD = jax.scipy.special.ndtri(((words_NxD >> 9) + 0.5) / 2**23)
    return _SPREAD * normal_NxD * shards.real(self.num_items)[:, None]

  def _rows(self, name: str, items: jax.Array) -> jax.Array:
    rows = shards.take(self.get_variable("params", name), items)
    if self.is_mutable_collection("read"):
      earlier = self.get_variable("read", name, ())
      self.put_variable("read", name, (*earlier, items))
      nudges: Any = self.get_variable("nudges", name)
      if nudges:
        rows += nudges[len(earlier)]
    return rows

  def _scoring(self, items: jax.Array) -> tuple[jax.Array, jax.Array]:
    vectors = self._rows("inputs" if self.tied else "outputs", items)
    zeros = jnp.zeros(items.shape)
    biases = self._rows("biases", items) if self.biased else zeros
    return layers.unit(vectors) if self.unit else vectors, biases

  def _shard(self) -> tuple[jax.Array, jax.Array]:
    """As `_scoring`, for all of this shard. Its padding is impossible."""
    vectors: Any = self.get_variable(
      "params", "inputs" if self.tied else "outputs"
    )
    biases: Any = self.get_variable("params", "biases", 0.0)
    biases = jnp.where(shards.real(self.num_items), biases, MASKED)
    return layers.unit(vectors) if self.unit else vectors, biases

  def _own(self, sets: jax.Array | None) -> jax.Array | None:
    if sets is None:
      return None
    return item_sets.of_shard(_flat(sets), self.num_items)

  def _own_sample(
    self, h: jax.Array, batch: Batch, loss: Loss
  ) -> tuple[jax.Array, jax.Array]:
    """Scores uniform items for each target, and marks the history's own."""
    queries = batch.targets.shape[1]
    items_BxTxS = self.uniform(batch.seeds, (queries, loss.negatives))
    past_BxTxL = layers.prefixes(batch, queries)
    met_BxTxS = (
      (items_BxTxS[..., None] == batch.items[:, None, None])
      & past_BxTxL[:, :, None]
    ).any(-1)
    dropped_BxTxS = met_BxTxS | (items_BxTxS == batch.targets[..., None])
    return self.logits(h[:, :, None], items_BxTxS), dropped_BxTxS

  def _sample(
    self, seeds_G: jax.Array, loss: Loss
  ) -> tuple[jax.Array, jax.Array]:
    """Returns [G, S] items, and the probability of drawing each."""
    count = loss.negatives
    if loss.name == "gbce":
      items_GxS = self.uniform(seeds_G, (count,))
      return items_GxS, jnp.full(items_GxS.shape, 1 / self.num_items)
    tickets = self._bounds[-1]
    words_GxS = noise.random_words(seeds_G, (count,), stream=0)
    return self._holders(words_GxS % tickets)

  @property
  def _bounds(self) -> jax.Array:
    return self.get_variable("counts", "ticket_bounds")

  def _holders(self, tickets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The item that holds each ticket, and its share of all tickets."""
    bounds = self._bounds
    items = jnp.searchsorted(bounds, tickets, side="right") - 1
    return items, (bounds[items + 1] - bounds[items]) / bounds[-1]


def _flat(array: Any) -> Any:
  return None if array is None else array.reshape(-1, array.shape[-1])


def _grouped(array: jax.Array, size: int) -> jax.Array:
  """Joins each `size` of the [B, T, ...] rows, into [G, size * T, ...]."""
  rows, targets, *rest = array.shape
  padding = [(0, -rows % size)] + [(0, 0)] * (array.ndim - 1)
  return jnp.pad(array, padding).reshape(-1, size * targets, *rest)
