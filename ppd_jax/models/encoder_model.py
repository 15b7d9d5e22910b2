"""The common case: one output vector a position, dotted with the items."""

import jax

from ppd_jax.data.batches import Batch
from ppd_jax.models.base import Average, Model


class EncoderModel(Model):
  """Subclasses set `self.items` to an `ItemTable`, and define `encode`."""

  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    """Maps item vectors to [B, queries, D] outputs, for the last slots.

    With K intentions they are [B, queries, K, D], and the best one scores.
    """
    raise NotImplementedError

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    h = self.encode(self.items(batch.items), batch, batch.targets.shape[1])
    return self.items.loss(h, batch, self.settings.item_loss), {}

  def query(self, batch: Batch) -> jax.Array:
    return self.encode(self.items(batch.items), batch, 1)[:, 0]

  def score(self, query: jax.Array) -> jax.Array:
    scores = self.items.scores(query)
    return scores.max(1) if query.ndim == 3 else scores
