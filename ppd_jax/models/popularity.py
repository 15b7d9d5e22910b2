"""The most frequent items of the training events, for everyone."""

import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models.base import Model
from ppd_jax.ops import shards


class Popularity(Model):
  @property
  def window(self) -> int:
    return 1

  def query(self, batch: Batch) -> jax.Array:
    return jnp.ones((len(batch.items), 1))

  def score(self, query: jax.Array) -> jax.Array:
    events_N: jax.Array = self.get_variable("counts", "items")["events"]
    return query * shards.columns(events_N, self.task.num_items)
