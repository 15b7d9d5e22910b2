"""Going on from trained weights: `--init_from` a newer log, and `--refit`."""

import dataclasses
from typing import Any

import jax
import numpy as np
from scipy import sparse

from ppd_jax import runs
from ppd_jax.config import Config, TrainSettings
from ppd_jax.data import reindexing, splits
from ppd_jax.data.histories import Histories
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError
from ppd_jax.evaluation import metrics
from ppd_jax.models import cold_items
from ppd_jax.models.base import Weights
from ppd_jax.parallel import meshes

_RATE = 0.3


def news(old: runs.Run, store: EventStore, config: Config) -> np.ndarray:
  """Where each user's events begin that the old run never learned.

  Counting them finds late rows, and events that the old run held out.
  """
  learned = old.split.whole if old.config.run.refit else old.split.train
  rows = reindexing.find(old.store.user_ids, store.user_ids)
  lengths = learned.lengths[rows] * (rows != reindexing.UNKNOWN)
  later = store.offsets[1:]
  if config.split.judged_after:
    later = splits.first_after(store, config.split.judged_after)
  return np.minimum(later, store.offsets[:-1] + lengths)


def grown(
  old: runs.Run, item_ids: np.ndarray, attributes: sparse.csr_array, seed: int
) -> Weights:
  """The old weights for a new catalogue.

  A new item starts from its attributes, or else near the mean.
  """
  rows = reindexing.find(old.store.item_ids, item_ids)
  new = rows == reindexing.UNKNOWN
  if new.all():
    raise UserError(
      "This log shares no item with the run of --init_from. Check "
      "--item_column, or train afresh."
    )
  rng = np.random.default_rng(seed)

  def grow(path: Any, array: np.ndarray) -> np.ndarray:
    if not meshes.by_item(path):
      return array
    table = array[rows]
    table[new] = rng.normal(array.mean(0), array.std() / 3, table[new].shape)
    return table

  learned = {k: v for k, v in old.served_weights.items() if k != "counts"}
  return cold_items.filled(
    jax.tree.map_with_path(grow, learned), attributes, new
  )


def gently(settings: TrainSettings, epochs: int) -> TrainSettings:
  return dataclasses.replace(
    settings,
    epochs=epochs,
    learning_rate=_RATE * settings.learning_rate,
    schedule="cosine",
    average_epochs=0.0,
  )


def lessons(
  histories: Histories, news: np.ndarray, window: int, seed: int
) -> Histories:
  """What to fine-tune on: new events in context, and as many old ones.

  Args:
    histories: Everything that may be learned.
    news: Where each history's new events begin.
    window: How many events the model reads.
    seed: Draws the old histories, whose rehearsal stops forgetting.
  """
  news = np.minimum(news, histories.ends)
  changed = news < histories.ends
  # The context reaches back at least to the basket that they are forecast from.
  bounds = histories.basket_bounds()
  previous = bounds[np.maximum(np.searchsorted(bounds, news) - 1, 0)]
  starts = np.maximum(
    histories.starts, np.minimum(news - window // 2, previous)
  )
  fresh = (histories.ends - starts)[changed].sum()
  others = np.random.default_rng([seed, fresh]).permutation(
    np.flatnonzero(~changed)
  )
  latest = histories.latest(window)
  before = np.cumsum(latest.lengths[others])
  chosen = np.append(np.flatnonzero(changed), others[before <= fresh])
  starts = np.where(changed, starts, latest.starts)
  found = histories.between(starts, histories.ends)[np.sort(chosen)]
  baskets = np.searchsorted(bounds, found.ends) - np.searchsorted(
    bounds, found.starts, "right"
  )
  return found[baskets > 0]  # One basket alone has nothing to forecast.


def old_score(
  old: runs.Run, store: EventStore, config: Config, held_out: splits.HeldOut
) -> dict[str, float]:
  """Scores the old run on new targets. Those it does not know are misses."""
  numbers = reindexing.find(old.store.item_ids, store.item_ids)
  negatives = metrics.sample_negatives(held_out, store.num_items, config.split)
  known = splits.HeldOut(
    held_out.users,
    reindexing.renumbered(held_out.histories, numbers),
    reindexing.renumbered(held_out.targets, numbers),
  )
  return metrics.evaluate(
    runs.ranker_for(old.model, old.served_weights),
    old.served,
    known,
    negatives=negatives and reindexing.renumbered(negatives, numbers),
    all_targets=held_out.targets,
  ).summary()
