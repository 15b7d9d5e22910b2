"""Counts that PPD-Bayes blends into its scores.

Item vectors blur pairs that a log shows only once or twice, and they average
over a log's whole span. Shapes: B rows, L slots, N items, K kept, F features.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories
from ppd_jax.ops import shards

NAMES = (
  "followers",
  "leaders",
  "popularity",
  "ending",
  "recent",
  "repeat",
  "frequency",
  "lately",
  "last_basket",
)

# What an event counts for, by its distance from another, and from the end.
_BY_DISTANCE = 0.8 ** np.arange(10)
_BY_AGE = 0.6 ** np.arange(8)
_PSEUDO_EVENTS = 3
_GAIN = 30
# "lately" halves an event's weight over this share of the log's span.
_HALF_LIFE = 0.25
_MOST_EVENTS = 5_000_000
_MOST_ENTRIES = 2**22


def count(histories: Histories, num_items: int) -> dict[str, Any]:
  """Builds the tables that `features` reads."""
  users, events = histories.events()
  items, baskets = histories.items[events], np.cumsum(histories.opens[events])
  age = baskets[np.cumsum(histories.lengths)[users] - 1] - baskets
  recent, span = np.zeros(len(items)), 0
  if histories.times is not None:
    times = histories.times[events]
    early, late = np.quantile(times, [0.1, 0.9], method="lower").tolist()
    recent, span = times >= late, (late - early) / 1e9
  totals = [np.bincount(items, w, num_items) for w in (None, 0.5**age, recent)]
  pairs = _pairs(histories[:: -(-len(items) // _MOST_EVENTS)], num_items)
  return {
    "followers": _strongest(pairs),
    "leaders": _strongest(pairs.T.tocsr()),
    "half_life": np.float32(max(_HALF_LIFE * span, 1)),
    "totals": np.log1p(totals).astype(np.float32),
  }


def _pairs(histories: Histories, num_items: int) -> sparse.csr_array:
  """How often the column came soon after the row, over their root counts."""
  users, items = histories.pairs()
  scale = (histories.item_counts(num_items) + _PSEUDO_EVENTS) ** -0.5
  pairs = sparse.csr_array((num_items, num_items), dtype=np.float32)
  for distance, weight in enumerate(_BY_DISTANCE, start=1):
    same = users[distance:] == users[:-distance]
    first, then = items[:-distance][same], items[distance:][same]
    values = (weight * scale[first] * scale[then]).astype(np.float32)
    pairs += sparse.csr_array((values, (first, then)), shape=pairs.shape)
  return pairs


def _strongest(pairs: sparse.csr_array) -> dict[str, np.ndarray]:
  """Returns each row's K largest entries."""
  num_items = pairs.shape[0]
  most = np.clip(_MOST_ENTRIES // num_items, 8, 64)
  row = np.repeat(np.arange(num_items), np.diff(pairs.indptr))
  # Values are below 5, so one key sorts by row and then by falling value.
  order = np.argsort(8.0 * row - pairs.data, kind="stable")
  place = np.arange(len(order)) - pairs.indptr[row]
  kept = place < most
  table = {}
  for name, values in (
    ("items", pairs.indices.astype(np.int32)),
    ("values", pairs.data),
  ):
    table[name] = np.zeros((num_items, most), values.dtype)
    table[name][row[kept], place[kept]] = values[order[kept]]
  return table


def features(
  tables: dict[str, Any], batch: Batch, relevance_BxL: jax.Array
) -> list[jax.Array]:
  """Returns a [B, N] array for each of `NAMES`.

  Args:
    tables: From `count`.
    batch: One history a row.
    relevance_BxL: How much each event still says of the user's taste.
  """
  num_items = tables["totals"].shape[1]
  totals = shards.columns(tables["totals"], num_items)
  added = functools.partial(shards.added, size=totals.shape[1])

  def linked(table: dict[str, jax.Array], events: int) -> jax.Array:
    latest = batch.items[:, -events:]
    by_age = _BY_AGE[: latest.shape[1]][::-1]
    weights = relevance_BxL[:, -events:] * by_age
    values = table["values"][latest] * weights[..., None]
    return jnp.log1p(_GAIN * added(table["items"][latest], values))

  times_BxN = added(batch.items, relevance_BxL)
  lately_BxL = relevance_BxL
  if batch.seconds is not None:
    age_BxL = batch.seconds[:, -1:] - batch.seconds
    lately_BxL *= 0.5 ** (age_BxL / tables["half_life"])
  basket_BxL = jnp.cumsum(batch.opens, axis=1)
  last_BxL = batch.valid & (basket_BxL == basket_BxL[:, -1:])
  return [
    linked(tables["followers"], len(_BY_AGE)),
    linked(tables["leaders"], 1),
    *(jnp.broadcast_to(total_N, times_BxN.shape) for total_N in totals),
    jnp.minimum(times_BxN, 1),
    jnp.log1p(times_BxN),
    jnp.log1p(added(batch.items, lately_BxL)),
    jnp.minimum(added(batch.items, last_BxL.astype(float)), 1),
  ]
