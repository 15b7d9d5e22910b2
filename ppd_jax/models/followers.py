"""Which items came just after each item, counted exactly.

Item vectors blur pairs that a log shows only once or twice, and on a sparse
log those are most of what there is to know. Shapes: B rows, N items, K kept.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories

_KEPT = 32
# What the next event and the one after it count for; likewise, when scoring,
# the latest event and the one before it.
_BY_DISTANCE = (1.0, 0.3)
_PSEUDO_COUNT = 1 / 3


def count(histories: Histories, num_items: int) -> dict[str, np.ndarray]:
  """Returns each item's K commonest followers, and their counts."""
  users, items = histories.pairs()
  pairs = sparse.csr_array((num_items, num_items), dtype=np.float32)
  for distance, weight in enumerate(_BY_DISTANCE, start=1):
    same = users[distance:] == users[:-distance]
    pairs += sparse.csr_array(
      (
        np.full(same.sum(), weight, np.float32),
        (items[:-distance][same], items[distance:][same]),
      ),
      shape=pairs.shape,
    )
  leader = np.repeat(np.arange(num_items), np.diff(pairs.indptr))
  order = np.lexsort((-pairs.data, leader))
  place = np.arange(len(order)) - pairs.indptr[leader]
  kept = place < _KEPT
  table = {}
  for name, values in (
    ("items", pairs.indices.astype(np.int32)),
    ("counts", pairs.data),
  ):
    table[name] = np.zeros((num_items, _KEPT), values.dtype)
    table[name][leader[kept], place[kept]] = values[order][kept]
  return table


def evidence(table: dict[str, jax.Array], batch: Batch) -> jax.Array:
  """Returns [B, N]: log(1 + 3 c), for c times after the latest events."""
  reach = min(len(_BY_DISTANCE), batch.items.shape[1])
  latest = batch.items[:, -reach:]
  weights = batch.valid[:, -reach:] * jnp.array(_BY_DISTANCE[:reach][::-1])
  counts_BxN = jax.vmap(
    lambda items, counts: jnp.zeros(len(table["items"])).at[items].add(counts)
  )(table["items"][latest], table["counts"][latest] * weights[..., None])
  return jnp.log1p(counts_BxN / _PSEUDO_COUNT)
