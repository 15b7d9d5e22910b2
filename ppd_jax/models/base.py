"""What a model declares to the trainer, the evaluator and the recommender.

Shapes: B rows, L slots, N items, D features.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

from flax import linen as nn
import jax

from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories
from ppd_jax.models import item_table
from ppd_jax.models.settings import BatchKind

if TYPE_CHECKING:
  from ppd_jax.evaluation.judge import Judge

# Flax collections: "params" (trained), "state" (moved outside the gradient)
# and "counts" (fixed by the training events).
Weights = dict[str, Any]


class Average(NamedTuple):
  """A mean, kept as two sums so that it adds up over rows and devices."""

  total: Any
  count: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
  num_items: int
  filter_seen: bool
  table_shards: int = 1


class Model(nn.Module):
  """A recommender. Subclasses narrow the type of `settings`."""

  settings: Any
  task: Task
  stage: str = "train"

  @property
  def batch_kind(self) -> BatchKind | None:
    """The batches that this stage trains on; None if the model only counts."""
    return self.settings.batch_kind

  @property
  def earlier_stages(self) -> dict[str, int]:
    """The stages before "train", in order, and the epochs of each."""
    return {}

  @property
  def frozen(self) -> tuple[str, ...]:
    """The top-level parameters that this stage leaves alone."""
    return ()

  @property
  def compares_rows(self) -> bool:
    """Whether a row's loss depends on the rest of its batch."""
    return False

  @property
  def window(self) -> int:
    """How many of a history's latest events it reads."""
    return self.settings.max_len

  @property
  def earlier_words(self) -> int:
    """The width of `Batch.earlier` that it needs."""
    return 0

  @property
  def explains(self) -> bool:
    return type(self).explain is not Model.explain

  @property
  def has_plain_query(self) -> bool:
    return type(self).plain_query is not Model.plain_query

  @nn.nowrap
  def count(self, histories: Histories) -> dict[str, Any]:
    """Builds the "counts" collection from the events that it may learn from."""
    counts_N = histories.item_counts(self.task.num_items)
    return {"items": item_table.count_variables(counts_N)}

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    """Returns the loss summed over the targets, and any statistics.

    Statistics go to `advance`, and the scalar ones to the learning curves.
    """
    raise NotImplementedError

  def advance(self, statistics: dict[str, Average]) -> None:
    """Moves the "state" collection after a step."""

  def query(self, batch: Batch) -> Any:
    """Sums up each row's history, which ends in its last slot, for `score`."""
    raise NotImplementedError

  def plain_query(self, batch: Batch) -> Any:
    """As `query`, without any handling of drift that training does not see."""
    return self.query(batch)

  def score(self, query: Any) -> jax.Array:
    """Returns [B, N] scores, higher for better; on a mesh, its shard's."""
    raise NotImplementedError

  def explain(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Returns each event's drift and relevance, both [B, L]."""
    raise NotImplementedError

  @nn.nowrap
  def calibrate(
    self, weights: Weights, judge: Judge
  ) -> tuple[Weights, dict[str, float]]:
    """Fits settings on validation, after training.

    Returns:
      The weights with those settings in them, and their values by name.
    """
    return weights, {}
