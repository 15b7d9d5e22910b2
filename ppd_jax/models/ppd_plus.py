"""PPD+ (Maneeroj and Sritrakool, IEEE Access 2022).

Shapes: B rows, L slots, T queries (the last T slots), C clusters, D features,
P rows of the position table.
"""

import functools
from typing import NamedTuple

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.base import Average, Model
from ppd_jax.models.encoder_model import EncoderModel
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.settings import OneBlockSettings, PPDPlusSettings
from ppd_jax.ops import attention, drift, fuzzy, pca, selection


class Trace(NamedTuple):
  """What encoder 1 and Algorithms 2 and 3 make of a batch."""

  h_BxLxD: jax.Array
  clustering: fuzzy.Clustering  # Each field has a leading B.
  divergence_BxL: jax.Array
  cuts_BxL: jax.Array
  similarity_BxTxL: jax.Array
  kept_BxTxL: jax.Array

  @property
  def centroid_sums(self) -> Average:
    """Eq. (33)'s numerators and denominators."""
    sums = self.clustering
    return Average(sums.pull_CxD.sum(0), sums.mass_C.sum(0))


def advance_centroids(model: Model, sums: Average) -> None:
  centroids_CxD = fuzzy.move_centroids(
    model.get_variable("state", "centroids"),
    *sums,
    decay=model.settings.centroid_decay,
  )
  model.put_variable("state", "centroids", centroids_CxD)


class Finish(nn.Module):
  """Eq. (29) to (31), after an optional residual that the paper lacks."""

  settings: OneBlockSettings

  @nn.compact
  def __call__(
    self, x: jax.Array, attended: jax.Array, seeds_B: jax.Array | None
  ) -> jax.Array:
    s = self.settings
    h = x + attended if s.residual else attended
    h += layers.FeedForward(s.dim, s.dropout, name="ffn")(h, seeds_B)
    return layers.LayerNorm(name="norm")(h)


class ContextEncoder(nn.Module):
  """Encoder 1: Eq. (27) to (31)."""

  settings: PPDPlusSettings

  @nn.compact
  def __call__(
    self, h: jax.Array, visible_BxLxL: jax.Array, seeds_B: jax.Array | None
  ) -> jax.Array:
    for block in range(self.settings.num_blocks):
      attend = layers.Attention(name=f"attention_{block}")
      finish = Finish(self.settings, name=f"finish_{block}")
      h = finish(h, attend(h, h, visible_BxLxL, seeds_B), seeds_B)
    return h


class ClsEncoder(nn.Module):
  """Encoder 2's CLS row (Algorithm 3, lines 13 to 20), for each query.

  Keys and values are linear, so their projections move to the query's side,
  and items and positions are attended to apart. No query then needs its own
  copy of the renumbered events.
  """

  settings: PPDPlusSettings

  @nn.compact
  def __call__(
    self,
    x_BxLxD: jax.Array,
    positions_PxD: jax.Array,
    kept_BxTxL: jax.Array,
    seeds_B: jax.Array | None,
  ) -> jax.Array:
    s = self.settings
    rows, queries, length = kept_BxTxL.shape
    # A running sum as a product, which is far quicker than `cumsum` on CPU.
    place_BxTxL = (kept_BxTxL @ jnp.tri(length)).astype(int)
    cls_BxTxD = jnp.broadcast_to(
      self.param("cls", layers.SMALL, (s.dim,)), x_BxLxD[:, -queries:].shape
    )
    if s.cls_reads_latest:
      cls_BxTxD += x_BxLxD[:, -queries:]
    if s.count_from == "cls":
      cls_BxTxD += positions_PxD[0]
    else:
      cls_BxTxD += positions_PxD[place_BxTxL[..., 0]]
      place_BxTxL = place_BxTxL[..., :1] - place_BxTxL
    positions_PxD = positions_PxD[: length + 1]

    project = functools.partial(layers.Dense, s.dim, use_bias=False)
    query_BxTxD = project(name="query")(cls_BxTxD)
    probe_BxTxD = project(name="key_transposed")(query_BxTxD) * s.dim**-0.5
    at_places_BxTxP = probe_BxTxD @ positions_PxD.T
    # One flat index a value, where three would cost more than the lookup.
    row_BxTx1 = jnp.arange(rows * queries).reshape(rows, queries, 1)
    cell_BxTxL = row_BxTx1 * (length + 1) + place_BxTxL

    def at_events(by_place_BxTxP: jax.Array) -> jax.Array:
      return (
        by_place_BxTxP.ravel()
        .at[cell_BxTxL]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
      )

    logits_BxTxL = probe_BxTxD @ x_BxLxD.mT + at_events(at_places_BxTxP)
    own_BxTx1 = (probe_BxTxD * cls_BxTxD).sum(-1, keepdims=True)
    weights_BxTxL = attention.masked_softmax(logits_BxTxL, kept_BxTxL)
    # CLS attends to itself too; this is its share of the joint softmax.
    others_BxTx1 = jax.nn.logsumexp(
      jnp.where(kept_BxTxL, logits_BxTxL, attention.MASKED), -1, keepdims=True
    )
    self_BxTx1 = nn.sigmoid(own_BxTx1 - others_BxTx1)
    at_places = jax.linear_transpose(at_events, at_places_BxTxP)
    (by_place_BxTxP,) = at_places(weights_BxTxL)
    mixed_BxTxD = weights_BxTxL @ x_BxLxD + by_place_BxTxP @ positions_PxD
    mixed_BxTxD += self_BxTx1 * (cls_BxTxD - mixed_BxTxD)
    attended_BxTxD = project(name="value")(mixed_BxTxD)
    return Finish(s, name="finish")(cls_BxTxD, attended_BxTxD, seeds_B)


class PPDPlus(EncoderModel):
  """Cuts a history where its clusters jump, and predicts from like segments."""

  settings: PPDPlusSettings

  def setup(self) -> None:
    s = self.settings
    self.items = ItemTable(self.task.num_items, s.dim, tied=False)
    self.positions = self.param(
      "positions", layers.SMALL, (s.max_len + 1, s.dim)
    )
    self.context_encoder = ContextEncoder(s)
    self.cls_encoder = ClsEncoder(s)

  def trace(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> Trace:
    """Runs everything up to the selection, for the last `queries` slots."""
    s = self.settings
    visible_BxLxL = layers.visibility(batch.positions, causal=True)
    if s.context == "full":
      # A prefix row holds one history, and all of it sees what its end sees.
      visible_BxLxL = visible_BxLxL[:, -1:]
    h_BxLxD = self.context_encoder(
      x_BxLxD + self.positions[batch.positions], visible_BxLxL, batch.seeds
    )
    if not self.has_variable("state", "centroids"):
      self.put_variable("state", "centroids", self._spread(h_BxLxD, batch))
    cluster = functools.partial(fuzzy.cluster, fuzzifier=s.fuzzifier)
    clustering = jax.vmap(cluster, (0, 0, None))(
      h_BxLxD, batch.valid, self.get_variable("state", "centroids")
    )
    divergence_BxL = jax.vmap(drift.neighbour_divergence)(
      clustering.log_memberships_LxC, batch.positions
    )
    cuts_BxL = jax.vmap(drift.find_cuts)(
      divergence_BxL, batch.positions, visible_BxLxL
    )
    first_BxL, last_BxL = jax.vmap(drift.segment_bounds)(
      cuts_BxL, batch.positions
    )
    slot_L = jnp.arange(x_BxLxD.shape[1])
    wanted_BxL = (last_BxL == slot_L) | (slot_L >= len(slot_L) - queries)
    directions_BxLxD = pca.segment_directions(
      h_BxLxD, first_BxL, wanted_BxL, visible_BxLxL, sign=s.sign
    )
    similarity_BxTxL = jax.vmap(
      functools.partial(selection.segment_similarity, queries=queries)
    )(directions_BxLxD, last_BxL)
    kept_BxTxL = jax.vmap(
      functools.partial(selection.select, rule=s.selection, share=s.keep_share)
    )(similarity_BxTxL, visible_BxLxL[:, -queries:], first_BxL, batch.items)
    return Trace(
        h_BxLxD, clustering, divergence_BxL, cuts_BxL, similarity_BxTxL,
        kept_BxTxL,
    )  # fmt: skip

  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    kept_BxTxL = self.trace(x_BxLxD, batch, queries).kept_BxTxL
    return self.cls_encoder(x_BxLxD, self.positions, kept_BxTxL, batch.seeds)

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    """Eq. (44), plus encoder 1's own sampled next-item loss."""
    s = self.settings
    queries = batch.targets.shape[1]
    x_BxLxD = self.items(batch.items)
    trace = self.trace(x_BxLxD, batch, queries)
    h_BxTxD = self.cls_encoder(
      x_BxLxD, self.positions, trace.kept_BxTxL, batch.seeds
    )
    loss = self.items.loss(h_BxTxD, batch, s.item_loss)
    loss += s.cluster_weight * trace.clustering.loss.sum()
    if s.encoder_weight:
      loss += s.encoder_weight * self.items.loss(
        trace.h_BxLxD[:, -queries:], batch, s.item_loss.sampled
      )
    return loss, self._statistics(trace, batch)

  def advance(self, statistics: dict[str, Average]) -> None:
    advance_centroids(self, statistics["centroids"])

  def explain(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Drift is the KL value, and relevance the selection mask."""
    trace = self.trace(self.items(batch.items), batch, 1)
    return trace.divergence_BxL, trace.kept_BxTxL[:, 0].astype(jnp.float32)

  def _spread(self, h_BxLxD: jax.Array, batch: Batch) -> jax.Array:
    """The first centroids: encoded events, evenly spaced over a batch."""
    clusters = self.settings.clusters
    count = jnp.cumsum(batch.valid.ravel())
    chosen_C = jnp.searchsorted(
      count, jnp.arange(clusters) * count[-1] // clusters, side="right"
    )
    return h_BxLxD.reshape(-1, self.settings.dim)[chosen_C]

  def _statistics(self, trace: Trace, batch: Batch) -> dict[str, Average]:
    """Eq. (33)'s sums, and the signs of a collapse."""
    clustering, valid_BxL = trace.clustering, batch.valid
    events = valid_BxL.sum()
    h_BxLxD = trace.h_BxLxD * valid_BxL[..., None]
    scatter = jnp.square(h_BxLxD).sum() - jnp.square(
      h_BxLxD.sum((0, 1))
    ).sum() / jnp.maximum(events, 1)
    top_BxL = jnp.exp(clustering.log_memberships_LxC.max(-1))
    past_BxT = batch.positions[:, -batch.counted.shape[1] :] + 1
    kept_BxT = trace.kept_BxTxL.sum(-1, dtype=jnp.float32) / past_BxT
    histories = (valid_BxL & (batch.positions == 0)).sum()
    return {
      "centroids": trace.centroid_sums,
      "encoder_variance": Average(scatter / self.settings.dim, events),
      "centroid_spread": Average(
        self.get_variable("state", "centroids").var(0).mean(), 1
      ),
      "top_membership": Average((top_BxL * valid_BxL).sum(), events),
      "share_kept": Average(
        (kept_BxT * batch.counted).sum(), batch.counted.sum()
      ),
      "cuts_per_history": Average(trace.cuts_BxL.sum(), histories),
    }
