"""A run as files that need no ppd_jax: StableHLO, and its items in Parquet.

Shapes: B histories, H slots, L of them in the window, N items, K places.
"""

import functools
from typing import Any

from etils import epath
import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from ppd_jax import files, runs
from ppd_jax.data.batches import Batch
from ppd_jax.errors import UserError
from ppd_jax.evaluation import scorers
from ppd_jax.evaluation.ranker import tie_places
from ppd_jax.models import item_table
from ppd_jax.ops import item_sets, ranking

FUNCTION = "recommend.jax"
ITEMS = "items.parquet"
_PLATFORMS = ("cpu", "cuda", "tpu")
# The weights are constants of the program, which must stay under 2 GiB.
_MOST_BYTES = 2 * 10**9


def export(
  run: runs.Run, folder: epath.Path, k: int, permitted_N: np.ndarray
) -> None:
  size = sum(array.nbytes for array in jax.tree.leaves(run.served_weights))
  if size > _MOST_BYTES:
    raise UserError(
      f"An export holds at most 2 GB of weights, and this run has "
      f"{size / 1e9:.1f}. Use `serve`, or train with a lower --dim."
    )
  one = functools.partial(_recommend, run, k, permitted_N)
  shape = jax.export.symbolic_shape("histories, slots")
  kinds = jnp.int32, jnp.bool, jnp.uint32
  # A history at a time, since a model's own shapes are static.
  exported = jax.export.export(
    jax.jit(lambda *arrays: jax.lax.map(lambda row: one(*row), arrays)),
    platforms=_PLATFORMS,
  )(*(jax.ShapeDtypeStruct(shape, kind) for kind in kinds))
  with files.replacing(folder / FUNCTION) as file:
    file.write(exported.serialize())
  with files.replacing(folder / ITEMS) as file:
    parquet.write_table(_items(run), file)


def _recommend(
  run: runs.Run,
  k: int,
  permitted_N: np.ndarray,
  items_H: jax.Array,
  opens_H: jax.Array,
  seconds_H: jax.Array,
) -> dict[str, jax.Array]:
  """Does on the device what `batches.windows` and `Ranker` do on the host."""
  model, weights = run.model, jax.tree.map(jnp.asarray, run.served_weights)
  size, window = model.task.num_items, model.window

  def latest(array_H: jax.Array, padding: Any) -> jax.Array:
    padded = jnp.concatenate(
      [jnp.full(window, padding, array_H.dtype), array_H]
    )
    return padded[None, -window:]

  def among(items: jax.Array) -> jax.Array:
    at = jnp.where(items >= 0, items, size)
    return jnp.zeros(size, bool).at[at].set(True, mode="drop")

  valid_1xL = latest(items_H, -1) >= 0
  batch = Batch(
    items=latest(items_H, 0) * valid_1xL,
    positions=(jnp.cumsum(valid_1xL, 1) - 1) * valid_1xL,
    valid=valid_1xL,
    opens=latest(opens_H | (not run.config.split.by_basket), True) | ~valid_1xL,
  )
  if run.store.times is not None:
    batch = batch._replace(seconds=latest(seconds_H, 0) * valid_1xL)
  if model.earlier_words:
    before_H = jnp.arange(items_H.shape[0]) < items_H.shape[0] - window
    earlier_N = among(jnp.where(before_H, items_H, -1))
    batch = batch._replace(earlier=item_sets.pack(earlier_N[None]))
  scores_1xN = jnp.where(
    valid_1xL.any(),
    scorers.answer(model, scorers.scores, weights, batch),
    weights["counts"]["items"]["events"],
  )
  forbidden_N = ~permitted_N | (among(items_H) & model.task.filter_seen)
  marks_1xN = jnp.where(forbidden_N[None], ranking.BLOCKED, 0)
  ranks = ranking.rank(
    scores_1xN, marks_1xN, jnp.asarray(tie_places(size)), k=k
  )
  return {
    "items": ranks.items[0],
    "scores": ranks.scores[0],
    "all_scores": scores_1xN[0],
  }


def _items(run: runs.Run) -> pa.Table:
  ids, titles = run.store.item_ids, run.descriptions.titles
  columns = {"index": np.arange(len(ids), dtype=np.int32), "item": ids}
  if titles:
    columns["title"] = np.array([titles.get(item) for item in ids], object)
  if params := run.served_weights.get("params"):
    vectors_NxD = item_table.output_vectors(params)
    columns["vector"] = pa.FixedSizeListArray.from_arrays(
      vectors_NxD.ravel(), vectors_NxD.shape[1]
    )
  return pa.table(columns)
