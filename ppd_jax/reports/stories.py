"""One user's events with their drift, and what the model recommends next."""

from collections.abc import Mapping
import dataclasses
from typing import NamedTuple

import numpy as np

from ppd_jax import runs
from ppd_jax.errors import UserError
from ppd_jax.evaluation import explanations
from ppd_jax.reports.legends import Legend, legend_for
from ppd_jax.serving.audience import Audience

_RECOMMENDED = 10
_CANDIDATES = 200
# A change counts as recent within this many events, and as borne out once
# this many have followed it.
_RECENT, _BORNE_OUT = 12, 3


class Item(NamedTuple):
  id: str
  title: str  # Empty if it has none.


class Event(NamedTuple):
  position: int
  item: Item
  drift: float
  relevance: float
  change: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Story:
  """The events in the model's window, oldest first; a full bar is `ceiling`."""

  user: str
  events: list[Event]
  recommended: list[Item]
  legend: Legend
  ceiling: float


def clearest(run: runs.Run, everyone: Audience, count: int) -> Audience:
  """Picks, from a fixed sample, those whose recent drift is the strongest."""
  rows = np.flatnonzero(everyone.histories.lengths > 0)
  rows = np.random.default_rng(0).permutation(rows)[:_CANDIDATES]
  sample = everyone.histories[rows]
  drift_UxL, _ = explanations.explain(run.served, sample)
  peak_U = drift_UxL[:, -_RECENT:-_BORNE_OUT].max(1, initial=0)
  # A change is easier to see after a fair stretch of the old taste.
  rows = rows[np.lexsort((-peak_U, sample.lengths < 2 * _RECENT))[:count]]
  return Audience(everyone.names[rows], everyone.histories[rows])


def tell(
  run: runs.Run, users: Audience, titles: Mapping[str, str]
) -> list[Story]:
  """Explains and recommends as `Recommender` does, with the served weights."""
  if not len(users.names):
    return []
  run.require_explanations()
  if len(missing := users.names[users.histories.lengths == 0]):
    raise UserError(
      f"The user {missing[0]!r} has no event to show. Give the id exactly as "
      "the log has it, of a user with items that this run knows."
    )
  histories, legend = users.histories, legend_for(run.config)
  # Rounding can leave a divergence or a probability just below zero.
  both = np.maximum(explanations.explain(run.served, histories), 0)
  ranker = runs.ranker_for(run.model, run.served_weights)
  best = np.asarray(ranker(run.served, histories, _RECOMMENDED).items)

  def named(items: np.ndarray) -> list[Item]:
    return [Item(i, titles.get(i, "")) for i in run.store.item_ids[items]]

  stories = []
  for row, user in enumerate(users.names):
    length, end = int(histories.lengths[row]), histories.ends[row]
    shown = min(length, run.model.window)
    drift, relevance = both[:, row, -shown:]
    columns = (
      range(length - shown + 1, length + 1),
      named(histories.items[end - shown : end]),
      drift.tolist(),
      relevance.tolist(),
      legend.changes(drift).tolist(),
    )
    stories.append(
      Story(
        user=user,
        events=[Event(*values) for values in zip(*columns, strict=True)],
        recommended=named(best[row][best[row] >= 0]),
        legend=legend,
        ceiling=legend.ceiling(drift),
      )
    )
  return stories
