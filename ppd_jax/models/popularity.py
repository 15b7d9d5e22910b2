"""The most frequent items of the training events, for everyone."""

import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models.base import Model


class Popularity(Model):
  @property
  def window(self) -> int:
    return 1

  def query(self, batch: Batch) -> jax.Array:
    return jnp.ones((len(batch.items), 1))

  def score(self, query: jax.Array, items: slice) -> jax.Array:
    return query * self.get_variable("counts", "items")["events"][items]
