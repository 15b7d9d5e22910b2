"""The baselines of PPD+'s Table 3 that are its encoder under another mask.

Shapes: B rows, L slots, C clusters, D features.
"""

from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.base import Average
from ppd_jax.models.encoder_model import EncoderModel
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.peer_settings import ReformerSettings, RoutingSettings
from ppd_jax.models.ppd_plus import Finish, advance_centroids
from ppd_jax.ops import attention, selection


class SparseAttention(EncoderModel):
  """Each event attends to some of its past, and always to itself.

  The paper predicts from a prefix's last event. In one block that event sees
  only its past, so one causal pass trains every prefix exactly.
  """

  def setup(self) -> None:
    s = self.settings
    self.items = ItemTable(self.task.num_items, s.dim, tied=False)
    self.positions = self.param("positions", layers.SMALL, (s.max_len, s.dim))
    self.query_map = layers.Dense(s.dim, use_bias=False)
    self.key_map = layers.Dense(s.dim, use_bias=False)
    self.value_map = layers.Dense(s.dim, use_bias=False)
    self.finish = Finish(s)

  def project(self, x_BxLxD: jax.Array) -> tuple[jax.Array, jax.Array]:
    return self.query_map(x_BxLxD), self.key_map(x_BxLxD)

  def allowed(
    self, q_BxLxD: jax.Array, k_BxLxD: jax.Array, batch: Batch
  ) -> jax.Array:
    """Returns [B, L, L]: which events of its past each event may see."""
    raise NotImplementedError

  def placed(self, x_BxLxD: jax.Array, batch: Batch) -> jax.Array:
    return x_BxLxD + self.positions[batch.positions]

  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    x = self.placed(x_BxLxD, batch)
    q, k = self.project(x)
    visible_BxLxL = layers.visibility(batch.positions, causal=True) & (
      self.allowed(q, k, batch) | jnp.eye(x.shape[1], dtype=bool)
    )
    weights = jax.vmap(attention.attention_weights)(
      q[:, None, -queries:], k[:, None], visible_BxLxL[:, -queries:]
    )[:, 0]
    attended = weights @ self.value_map(x)
    return self.finish(x[:, -queries:], attended, batch.seeds)


class LongformerSW(SparseAttention):
  """The latest half of a history, rounded up."""

  def allowed(
    self, q_BxLxD: jax.Array, k_BxLxD: jax.Array, batch: Batch
  ) -> jax.Array:
    return 2 * batch.positions[:, None] >= batch.positions[..., None]


class LongformerDW(SparseAttention):
  """Every second event, counting back from the latest."""

  def allowed(
    self, q_BxLxD: jax.Array, k_BxLxD: jax.Array, batch: Batch
  ) -> jax.Array:
    return batch.positions[:, None] % 2 == batch.positions[..., None] % 2


def same_group(
  q_BxLxC: jax.Array, k_BxLxC: jax.Array, batch: Batch, settings: Any
) -> jax.Array:
  """Pairs queries and keys by the groups that they fit best."""
  groups_BxL = q_BxLxC.argmax(-1)
  if not settings.equal_share:
    return groups_BxL[..., None] == k_BxLxC.argmax(-1)[:, None]
  fit_BxLxL = nn.one_hot(groups_BxL, settings.clusters) @ k_BxLxC.mT
  itself_LxL = jnp.eye(groups_BxL.shape[1], dtype=bool)
  return selection.top_share(
    jax.lax.stop_gradient(jnp.where(itself_LxL, jnp.inf, fit_BxLxL)),
    layers.visibility(batch.positions, causal=True),
    settings.keep_share,
  )


class Reformer(SparseAttention):
  """Events of one bucket under a fixed random hash: PPD+ Eq. (7) to (9)."""

  settings: ReformerSettings

  def project(self, x_BxLxD: jax.Array) -> tuple[jax.Array, jax.Array]:
    q_BxLxD = self.query_map(x_BxLxD)
    return q_BxLxD, layers.unit(q_BxLxD)

  def allowed(
    self, q_BxLxD: jax.Array, k_BxLxD: jax.Array, batch: Batch
  ) -> jax.Array:
    s = self.settings
    if not self.has_variable("state", "rotation"):
      shape = s.dim, s.clusters // 2
      rotation = jax.random.normal(self.make_rng("params"), shape)
      self.put_variable("state", "rotation", rotation)
    half = k_BxLxD @ self.get_variable("state", "rotation")
    fit_BxLxC = jnp.concatenate([half, -half], -1)
    return same_group(fit_BxLxC, fit_BxLxC, batch, s)


class Routing(SparseAttention):
  """Keys whose nearest centroid is the query's: PPD+ Eq. (10) to (25).

  The paper's window, as long as the history, would make this plain attention,
  so the mask is the one that its figures show. A centroid moves to its members'
  mean where Eq. (24) prints their sum.
  """

  settings: RoutingSettings

  def project(self, x_BxLxD: jax.Array) -> tuple[jax.Array, jax.Array]:
    q, k = super().project(x_BxLxD)
    return nn.standardize(q), nn.standardize(k)

  def allowed(
    self, q_BxLxD: jax.Array, k_BxLxD: jax.Array, batch: Batch
  ) -> jax.Array:
    return same_group(
      self._fit(q_BxLxD), self._fit(k_BxLxD), batch, self.settings
    )

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    s = self.settings
    loss, _ = super().objective(batch)
    both = jnp.stack(self.project(self.placed(self.items(batch.items), batch)))
    member = nn.one_hot(self._fit(both).argmax(-1), s.clusters)
    member *= batch.valid[..., None]
    nearest = member @ self.get_variable("state", "centroids")
    spread = (jnp.square(both - nearest).sum(-1) * batch.valid).sum()
    pull_CxD = member.reshape(-1, s.clusters).T @ both.reshape(-1, s.dim)
    sums = Average(pull_CxD, member.sum((0, 1, 2)))
    return loss + s.cluster_weight * spread, {"centroids": sums}

  def advance(self, statistics: dict[str, Average]) -> None:
    advance_centroids(self, statistics["centroids"])

  def _fit(self, vectors: jax.Array) -> jax.Array:
    if not self.has_variable("state", "centroids"):
      shape = self.settings.clusters, self.settings.dim
      centroids_CxD = jax.random.normal(self.make_rng("params"), shape)
      self.put_variable("state", "centroids", centroids_CxD)
    return vectors @ layers.unit(self.get_variable("state", "centroids")).T
