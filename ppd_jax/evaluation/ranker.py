"""Ranks the catalogue for any number of histories, in bounded memory."""

from collections.abc import Iterator
import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.errors import UserError
from ppd_jax.evaluation.baselines import Counts
from ppd_jax.evaluation.scorers import Scorer
from ppd_jax.ops import hardware, ranking, shards
from ppd_jax.ops.shards import DATA, MODEL
from ppd_jax.parallel import meshes

_MOST_ATTENTION = 2**24
_TIE_SEED = 2022


def in_batches(
  histories: Histories,
  window: int,
  most_rows: int,
  mesh: meshes.Mesh,
  whole_window: bool = False,
) -> Iterator[tuple[np.ndarray, int, int]]:
  """Groups histories of like length: their rows, padded count and slots.

  No device gets more than `most_rows`. Empty histories are left out.
  """
  most_rows = max(min(most_rows, _MOST_ATTENTION // window**2), 1)
  parts = mesh.shape[DATA]
  size = parts * (1 if len(histories) <= parts else most_rows)
  lengths = np.array([window])
  if not whole_window:
    lengths = batches.row_lengths(histories.lengths, window)
  buckets = np.searchsorted(lengths[:-1], histories.lengths)
  for bucket, length in enumerate(lengths):
    rows = np.flatnonzero((buckets == bucket) & (histories.lengths > 0))
    for first in range(0, len(rows), size):
      yield rows[first : first + size], size, int(length)


def tie_places(num_items: int) -> np.ndarray:
  """Each item's place in one fixed shuffle, which settles equal scores."""
  # RandomState's stream is frozen, so saved runs keep their order of ties.
  shuffled = np.random.RandomState(_TIE_SEED).permutation(num_items)
  return np.argsort(shuffled).astype(np.int32)


@functools.lru_cache(maxsize=4)
def _tie_places_on(mesh: meshes.Mesh, num_items: int) -> jax.Array:
  return meshes.put_by_item(tie_places(num_items), mesh, padding=num_items)


@functools.partial(
  jax.jit, static_argnames=("mesh", "k", "targets", "negatives")
)
def _rank(*arrays: jax.Array, mesh: meshes.Mesh, **fixed: Any) -> ranking.Ranks:
  inputs = (jax.P(DATA, MODEL),) * 2 + (jax.P(MODEL),)
  rank = functools.partial(ranking.rank, **fixed)
  return meshes.on_each(rank, mesh, inputs, jax.P(DATA))(*arrays)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Ranker:
  """Applies the seen filter, the order of ties and the popular fallback.

  Attributes:
    counts: Each item's training events, which rank for an empty history.
    filter_seen: Whether a history's own items are forbidden.
    mesh: Users are split over its `data`, and items over its `model`.
    permitted: By item, whether anyone may be given it; None for all.
    most_rows: Histories that a device scores at once. No result depends on it.
    whole_window: Whether all rows have one length, so that one program serves.
  """

  counts: np.ndarray
  filter_seen: bool
  mesh: meshes.Mesh
  permitted: np.ndarray | None = None
  most_rows: int = dataclasses.field(
    default_factory=lambda: hardware.choose(cpu=32, accelerator=512)
  )
  whole_window: bool = False

  @functools.cached_property
  def _blocked(self) -> jax.Array:
    blocked = np.zeros(len(self.counts), np.uint8)
    if self.permitted is not None:
      blocked[~self.permitted] = ranking.BLOCKED
    return meshes.put_by_item(blocked, self.mesh, padding=ranking.BLOCKED)

  @functools.cached_property
  def _popular(self) -> Scorer:
    return Counts(self.mesh, self.counts)

  def __call__(
    self,
    scorer: Scorer,
    histories: Histories,
    k: int,
    *,
    seen: Histories | None = None,
    targets: Histories | None = None,
    negatives: Histories | None = None,
  ) -> ranking.Ranks:
    """Ranks for at least one history, and returns NumPy arrays in their order.

    Args:
      scorer: Scores the histories.
      histories: What each user has done.
      k: How many items to list, if the catalogue has as many.
      seen: What the seen filter covers, if not the histories.
      targets: Each user's true items.
      negatives: The items for each user's sampled rank.
    """
    seen = histories if seen is None else seen
    marked = {
      ranking.SEEN: seen if self.filter_seen else None,
      ranking.TARGET: targets,
      ranking.NEGATIVE: negatives,
    }
    places = _tie_places_on(self.mesh, len(self.counts))
    rank = functools.partial(
      _rank,
      mesh=self.mesh,
      k=min(k, len(self.counts)),
      targets=targets is not None,
      negatives=negatives is not None,
    )
    done, parts = [], []
    for rows, scores in self._scores(scorer, histories):
      entries = self._marks(marked, rows)
      marks = meshes.spread(self._blocked, len(scores), entries, self.mesh)
      done.append(rows)
      parts.append(rank(scores, marks, places))
      if len(parts) > 1:  # One batch is under way while the next is built.
        parts[-2] = _fetch(parts[-2], len(done[-2]))
    parts[-1] = _fetch(parts[-1], len(done[-1]))
    back = np.argsort(np.concatenate(done))
    return jax.tree.map(lambda *part: np.concatenate(part)[back], *parts)

  def _marks(
    self, marked: dict[int, Histories | None], rows: np.ndarray
  ) -> tuple[np.ndarray, ...]:
    """Returns rows, columns and bits, with no bit twice in one place."""
    size, found = len(self.counts), [np.zeros((3, 0), int)]
    for bit, lists in marked.items():
      if lists is not None:
        users, items = lists[rows].pairs()
        cells = np.sort(users * size + items)
        # Several times as quick as `np.unique`, which hashes and then sorts.
        users, items = np.divmod(cells[np.diff(cells, prepend=-1) > 0], size)
        found.append(np.stack([users, items, np.full_like(users, bit)]))
    return tuple(np.concatenate(found, axis=1))

  def _scores(
    self, scorer: Scorer, histories: Histories
  ) -> Iterator[tuple[np.ndarray, jax.Array]]:
    most_scores = hardware.choose(cpu=2**24, accelerator=2**26)
    columns = shards.size(len(self.counts), self.mesh.shape[MODEL])
    most = min(self.most_rows, most_scores // columns)
    groups = in_batches(
      histories, scorer.window, most, self.mesh, self.whole_window
    )
    for rows, size, length in groups:
      yield rows, scorer(histories[rows].padded(size), length)
    if histories.lengths.all():
      return
    # With one event each, the strangers alone are left for `in_batches`.
    strangers = histories.between(
      0 * histories.starts, 1 * (histories.lengths == 0)
    )
    for rows, size, _ in in_batches(strangers, 1, most, self.mesh):
      yield rows, self._popular(histories[rows].padded(size), 1)


def _fetch(ranks: ranking.Ranks, rows: int) -> ranking.Ranks:
  ranks = jax.tree.map(lambda array: meshes.fetch(array)[:rows], ranks)
  if not ranks.finite.all():
    raise UserError(
      "The model gave a NaN or infinite score. Train it again in a new "
      "--workdir with a lower --learning_rate."
    )
  return ranks
