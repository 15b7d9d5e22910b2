"""Ranks the catalogue for any number of histories, in bounded memory."""

from collections.abc import Iterator
import dataclasses
import functools

import jax
import numpy as np

from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.errors import UserError
from ppd_jax.evaluation.scorers import Scorer
from ppd_jax.ops import hardware, ranking

_MOST_SCORES = 2**24
_MOST_ATTENTION = 2**24
_TIE_SEED = 2022


def in_batches(
  histories: Histories, window: int, most_rows: int
) -> Iterator[tuple[np.ndarray, int, int]]:
  """Groups histories of like length: their rows, padded count and slots."""
  most_rows = max(min(most_rows, _MOST_ATTENTION // window**2), 1)
  size = 1 if len(histories) == 1 else most_rows
  lengths = batches.row_lengths(histories.lengths, window)
  buckets = np.searchsorted(lengths[:-1], histories.lengths)
  for bucket, length in enumerate(lengths):
    rows = np.flatnonzero((buckets == bucket) & (histories.lengths > 0))
    for first in range(0, len(rows), size):
      yield rows[first : first + size], size, int(length)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Ranker:
  """Applies the seen filter, the order of ties and the popular fallback.

  Attributes:
    counts: Each item's training events, which rank for an empty history.
    filter_seen: Whether a history's own items are forbidden.
    most_rows: Histories scored at once. Results do not depend on it.
  """

  counts: np.ndarray
  filter_seen: bool
  most_rows: int = dataclasses.field(
    default_factory=lambda: hardware.choose(cpu=64, accelerator=512)
  )

  @functools.cached_property
  def _order(self) -> np.ndarray:
    # RandomState's stream is frozen, so saved runs keep their order of ties.
    return np.random.RandomState(_TIE_SEED).permutation(len(self.counts))

  @functools.cached_property
  def _place(self) -> np.ndarray:
    return np.argsort(self._order)

  def __call__(
    self,
    scorer: Scorer,
    histories: Histories,
    k: int,
    *,
    permitted: np.ndarray | None = None,
    seen: Histories | None = None,
    targets: Histories | None = None,
    negatives: Histories | None = None,
  ) -> ranking.Ranks:
    """Ranks for at least one history, and returns NumPy arrays in their order.

    Args:
      scorer: Scores the histories.
      histories: What each user has done.
      k: How many items to list, if the catalogue has as many.
      permitted: By item, whether anyone may be given it.
      seen: What the seen filter covers, if not the histories.
      targets: Each user's true items.
      negatives: The items for each user's sampled rank.
    """
    seen = histories if seen is None else seen
    marked = {
      ranking.FORBIDDEN: seen if self.filter_seen else None,
      ranking.TARGET: targets,
      ranking.NEGATIVE: negatives,
    }
    blank = np.zeros(len(self.counts), np.uint8)
    if permitted is not None:
      blank[~permitted[self._order]] = ranking.FORBIDDEN
    rank = functools.partial(
      ranking.rank,
      order_N=jax.device_put(self._order.astype(np.int32)),
      k=min(k, len(self.counts)),
      targets=targets is not None,
      negatives=negatives is not None,
    )
    done, parts = [], []
    for rows, scores in self._scores(scorer, histories):
      marks = np.tile(blank, (len(scores), 1))
      for bit, lists in marked.items():
        if lists is not None:
          users, items = lists[rows].pairs()
          marks[users, self._place[items]] |= bit
      done.append(rows)
      parts.append(rank(scores, marks))
      if len(parts) > 1:  # One batch is under way while the next is built.
        parts[-2] = _fetch(parts[-2], len(done[-2]))
    parts[-1] = _fetch(parts[-1], len(done[-1]))
    back = np.argsort(np.concatenate(done))
    return jax.tree.map(lambda *part: np.concatenate(part)[back], *parts)

  def _scores(
    self, scorer: Scorer, histories: Histories
  ) -> Iterator[tuple[np.ndarray, jax.Array | np.ndarray]]:
    most_rows = max(min(self.most_rows, _MOST_SCORES // len(self.counts)), 1)
    for rows, size, length in in_batches(histories, scorer.window, most_rows):
      yield rows, scorer(histories[rows].padded(size), length)
    strangers = np.flatnonzero(histories.lengths == 0)
    for first in range(0, len(strangers), most_rows):
      popular = np.tile(self.counts.astype(np.float32), (most_rows, 1))
      yield strangers[first : first + most_rows], popular


def _fetch(ranks: ranking.Ranks, rows: int) -> ranking.Ranks:
  ranks = jax.tree.map(lambda array: np.asarray(array)[:rows], ranks)
  if not ranks.finite.all():
    raise UserError(
      "The model gave a NaN or infinite score. Train it again in a new "
      "--workdir with a lower --learning_rate."
    )
  return ranks
