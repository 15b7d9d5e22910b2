"""PPD-Bayes: a causal model, mixed over where the user's taste last restarted.

Shapes: B rows, L slots, T of the last slots, R restarts, H hypotheses,
D features, N items, W words of an item set.
"""

from typing import Any, NamedTuple

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation.judge import Judge
from ppd_jax.models import calibration, evidence
from ppd_jax.models.backbone import Backbone
from ppd_jax.models.base import Average, Model, Weights
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.repeats import RepeatHead, Repeats, repeat_loss
from ppd_jax.models.settings import PPDBayesSettings
from ppd_jax.ops import change_point, item_sets, shards
from ppd_jax.ops.attention import MASKED

_TINY = 1e-30
# With estimated normalisers, only the likeliest forecasts score the catalogue.
_FEW_HYPOTHESES = 3


class Forecasts(NamedTuple):
  """Next-item distributions, T for each row.

  p(v) = exp(log_new + logit(h, v) - log_normaliser), unless v is excluded,
         + the pointer's mass on the events of v.
  """

  h_BxTxD: jax.Array
  log_new_BxT: jax.Array
  log_normaliser_BxT: jax.Array
  excluded_BxTxW: jax.Array | None
  pointer_BxTxL: jax.Array | None


class Mixture(NamedTuple):
  """For each row: H weighted softmaxes, the pointers' mass, and a bonus."""

  h_BxHxD: jax.Array
  log_weight_BxH: jax.Array
  excluded_BxHxW: jax.Array | None
  repeats_BxN: jax.Array | None
  bonus_BxN: jax.Array


class PPDBayes(Model):
  """The softmax covers only items that are new to the history.

  With the seen filter on, nothing else can be recommended, and the softmax
  spends nothing on learning to avoid them. With it off, a pointer back into
  the window takes the repeats.
  """

  settings: PPDBayesSettings

  @property
  def earlier_words(self) -> int:
    whole_history = self.settings.exclude_seen and self.task.filter_seen
    return item_sets.num_words(self.task.num_items) if whole_history else 0

  def setup(self) -> None:
    self.items = ItemTable(
      self.task.num_items, self.settings.dim, unit=self.settings.scale > 0
    )
    self.backbone = Backbone(self.settings)
    self.repeat_head = RepeatHead()

  @nn.nowrap
  def count(self, histories: Histories) -> dict[str, Any]:
    counts = super().count(histories)
    if self.settings.blend:
      counts["evidence"] = evidence.count(histories, self.task.num_items)
    return counts

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    s = self.settings
    if self.is_mutable_collection("state"):
      for name, value in calibration.before_validation(s).items():
        self.put_variable("state", name, value)
    h_BxLxD, repeats = self._encode(batch, batch.targets.shape[1])
    seen_BxLxW = self._seen(batch)
    loss, repeat_BxL = jnp.zeros(()), jnp.zeros_like(batch.counted)
    if repeats is not None:
      loss, repeat_BxL = repeat_loss(repeats, batch)
    elif seen_BxLxW is not None:
      repeat_BxL = item_sets.contains(
        batch.at_sources(seen_BxLxW), batch.targets
      )
    loss += self.items.loss(
      h_BxLxD,
      batch._replace(counted=batch.counted & ~repeat_BxL),
      s.item_loss,
      seen_BxLxW,
    )
    return loss, {}

  def plain_query(self, batch: Batch) -> Mixture:
    forecasts = self._forecast(batch, self._seen(batch), last=1)
    parts = [(forecasts, batch, jnp.ones((len(batch.items), 1)))]
    return self._mix(parts, batch.valid.astype(float))

  def query(self, batch: Batch) -> Mixture:
    """Mixes the forecasts from the whole history and from each short suffix."""
    if self.settings.hazard == 0:
      return self.plain_query(batch)
    length = batch.items.shape[1]
    reach = min(self.settings.restarts, length - 1)
    # Every suffix, packed into one row of R (R + 1) / 2 slots.
    start, slot = length - reach + np.array(np.triu_indices(reach))
    whole, suffixes, rows, restarted, unbroken = self._weigh(batch, start, slot)
    starts_R = np.unique(start)
    weights_BxH = jax.vmap(self._posterior, (0, 0, None, 0))(
      restarted,
      unbroken,
      start == starts_R[:, None],
      _may_restart(batch)[:, starts_R],
    )
    ends_R = np.flatnonzero(slot == length - 1)
    parts = [
      (_pick(whole, np.s_[-1:]), batch, weights_BxH[:, :1]),
      (_pick(suffixes, ends_R), rows, weights_BxH[:, 1:]),
    ]
    keeps_HxL = np.append(0, starts_R)[:, None] <= np.arange(length)
    return self._mix(parts, (weights_BxH @ keeps_HxL) * batch.valid)

  def score(self, query: Mixture) -> jax.Array:
    """The log probability of being next, plus the blend of counts."""
    logits_BxHxN = allowed_BxHxN = self.items.scores(query.h_BxHxD)
    if query.excluded_BxHxW is not None:
      excluded = item_sets.unpack(query.excluded_BxHxW)
      excluded = shards.columns(excluded, self.task.num_items)
      allowed_BxHxN = jnp.where(excluded, MASKED, logits_BxHxN)
    shares_BxHxN = jnp.exp(
      # An excluded item's logit has no bound; no probability is above 1.
      jnp.minimum(logits_BxHxN - shards.logsumexp(allowed_BxHxN), 0)
      + query.log_weight_BxH[..., None]
    )
    if query.repeats_BxN is None:
      probability_BxN = shares_BxHxN.sum(1)
    else:
      new_BxN = jnp.where(allowed_BxHxN > MASKED, shares_BxHxN, 0).sum(1)
      probability_BxN = new_BxN + query.repeats_BxN
    return jnp.log(probability_BxN + _TINY) + query.bonus_BxN

  def explain(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Drift is the probability that taste restarted at an event."""
    length = batch.items.shape[1]
    reach = min(self.settings.restarts, length - 1)
    slot_LxR = np.arange(length)[:, None] + np.arange(reach)
    start_LxR = np.broadcast_to(slot_LxR[:, :1], slot_LxR.shape)
    *_, restarted_BxLxR, unbroken_BxLxR = self._weigh(
      batch, start_LxR, np.minimum(slot_LxR, length - 1)
    )
    # After each event, the R restarts up to it, and the events they cover.
    starts_LxR = slot_LxR - (reach - 1)
    covered_RxR = np.tri(reach, dtype=bool)[::-1]
    weights_BxLxH = jax.vmap(
      jax.vmap(self._posterior, (0, 0, None, 0)), (0, 0, None, 0)
    )(
      restarted_BxLxR[:, starts_LxR],
      unbroken_BxLxR[:, starts_LxR],
      covered_RxR,
      _may_restart(batch)[:, starts_LxR] & (starts_LxR >= 0),
    )
    return jax.vmap(change_point.drift_and_relevance, (0, None))(
      weights_BxLxH, starts_LxR
    )

  @nn.nowrap
  def calibrate(
    self, weights: Weights, judge: Judge
  ) -> tuple[Weights, dict[str, float]]:
    return calibration.choose(self.settings, weights, judge)

  def _encode(
    self, batch: Batch, last: int
  ) -> tuple[jax.Array, Repeats | None]:
    x_BxLxD = self.items(batch.items)
    h_BxTxD = self.backbone(x_BxLxD, batch, last)
    if self.task.filter_seen:
      return h_BxTxD, None
    popularity_BxL = self.items.log_popularity(batch.items)
    return h_BxTxD, self.repeat_head(h_BxTxD, x_BxLxD, popularity_BxL, batch)

  def _seen(self, batch: Batch) -> jax.Array | None:
    if not self.settings.exclude_seen:
      return None
    words = item_sets.num_words(self.task.num_items)
    earlier_BxW = batch.earlier
    if earlier_BxW is None:
      earlier_BxW = jnp.zeros((len(batch.items), words), jnp.uint32)
    return jax.vmap(item_sets.seen_so_far)(
      batch.items, batch.positions, earlier_BxW
    )

  def _forecast(
    self, batch: Batch, seen_BxLxW: jax.Array | None, *, last: int
  ) -> Forecasts:
    h_BxTxD, repeats = self._encode(batch, last)
    seen_BxTxW = _pick(seen_BxLxW, np.s_[-last:])
    if sample := self.settings.normaliser_items:
      log_normaliser_BxT = self.items.estimated_log_normalisers(
        h_BxTxD, seen_BxTxW, sample
      )
    else:
      # `score` normalises the forecast that ends a history for itself.
      followed_BxL = jnp.roll(batch.positions > 0, -1, axis=1) & batch.valid
      log_normaliser_BxT = self.items.log_normalisers(
        h_BxTxD, seen_BxTxW, followed_BxL[:, -last:]
      )
    log_new_BxT, pointer_BxTxL = jnp.zeros_like(log_normaliser_BxT), None
    if repeats is not None:
      log_new_BxT = nn.log_sigmoid(-repeats.log_odds_BxT)
      gate_BxTx1 = nn.sigmoid(repeats.log_odds_BxT)[..., None]
      pointer_BxTxL = repeats.pointer_BxTxL * gate_BxTx1
    return Forecasts(
      h_BxTxD, log_new_BxT, log_normaliser_BxT, seen_BxTxW, pointer_BxTxL
    )

  def _log_likelihood(
    self,
    forecasts: Forecasts,
    made_at_BxT: jax.Array,
    items_BxT: jax.Array,
    batch: Batch,
  ) -> jax.Array:
    """Scores each item under one of the forecasts that `batch` gave."""
    h, log_new, log_normaliser, excluded, pointer = jax.vmap(
      lambda row, at: jax.tree.map(lambda array: array[at], row)
    )(forecasts, made_at_BxT)
    new_BxT = self.items.logits(h, items_BxT) - log_normaliser
    # The likelihood of an item that the normaliser left out, once it is added.
    joined_BxT = nn.log_sigmoid(new_BxT)
    if self.settings.normaliser_items:
      new_BxT = joined_BxT
    if excluded is not None:
      # Under the seen filter, a repeat rejoins the softmax for this once.
      again_BxT = joined_BxT if pointer is None else -jnp.inf
      new_BxT = jnp.where(
        item_sets.contains(excluded, items_BxT), again_BxT, new_BxT
      )
    if pointer is None:
      return new_BxT
    mass_BxT = (pointer * (items_BxT[..., None] == batch.items[:, None])).sum(
      -1
    )
    return jnp.logaddexp(log_new + new_BxT, jnp.log(mass_BxT + _TINY))

  def _weigh(
    self, batch: Batch, start: np.ndarray, slot: np.ndarray
  ) -> tuple[Forecasts, Forecasts, Batch, jax.Array, jax.Array]:
    """Encodes suffixes as histories of their own, and scores their events.

    An event is forecast from the end of the basket before its own.

    Args:
      batch: One history a row.
      start: For each slot of the suffix rows, where its suffix starts.
      slot: Which slot of the history it copies. The last axis is one row.

    Returns:
      The forecasts from the whole history and from the suffixes, the suffix
      rows, and [B, *slot.shape] log likelihoods with and without the restart.
    """
    length, width = batch.items.shape[1], slot.shape[-1]
    shape = (len(batch.items), *slot.shape)

    def as_rows(array: Any) -> Any:
      return array[:, slot].reshape(-1, width, *array.shape[2:])

    def each_row(array: np.ndarray) -> jax.Array:
      return jnp.broadcast_to(array, shape).reshape(-1, width)

    rows = Batch(
      items=as_rows(batch.items),
      positions=each_row(slot - start),
      valid=_may_restart(batch)[:, start].reshape(-1, width),
      opens=as_rows(batch.opens),
    )
    seen_BxLxW = self._seen(batch)
    first = max(int(slot.min()) - 1, 0)
    whole = self._forecast(batch, seen_BxLxW, last=length - first)
    # A restart changes taste, but what the filter forbids stays forbidden.
    seen = as_rows(seen_BxLxW) if self.earlier_words else self._seen(rows)
    suffixes = self._forecast(rows, seen, last=width)

    slot_L = jnp.arange(length)
    before_BxL = jax.lax.cummax(jnp.where(batch.opens, slot_L, 0), axis=1) - 1
    unbroken_BxT = self._log_likelihood(
      whole,
      jnp.maximum(before_BxL[:, first:] - first, 0),
      batch.items[:, first:],
      batch,
    )
    back = as_rows(slot_L - before_BxL)
    restarted = jnp.where(
      back > rows.positions,
      self.items.log_popularity(rows.items),
      self._log_likelihood(
        suffixes, jnp.maximum(jnp.arange(width) - back, 0), rows.items, rows
      ),
    )
    unbroken = unbroken_BxT[:, slot - first]
    return whole, suffixes, rows, restarted.reshape(shape), unbroken

  def _posterior(
    self,
    restarted: jax.Array,
    unbroken: jax.Array,
    covered: Any,
    possible_R: jax.Array,
  ) -> jax.Array:
    hazard: jax.Array = self.get_variable("state", "hazard")
    return change_point.posterior(
      change_point.log_odds(
        restarted, unbroken, covered, possible_S=possible_R, hazard=hazard
      )
    )

  def _mix(
    self,
    parts: list[tuple[Forecasts, Batch, jax.Array]],
    relevance_BxL: jax.Array,
  ) -> Mixture:
    """Joins forecasts, each with the rows it came from and [B, T] weights."""
    size = shards.size(self.task.num_items)
    weighted, repeats = [], []
    for (h, log_new, _, excluded, pointer), batch, weights_BxT in parts:
      weighted.append((h, log_new + jnp.log(weights_BxT), excluded))
      if pointer is not None:
        mass_BxL = (weights_BxT[..., None] * pointer).sum(1)
        repeats.append(shards.added(batch.items, mass_BxL, size))
    softmaxes = jax.tree.map(lambda *each: jnp.concatenate(each, 1), *weighted)
    if self.settings.normaliser_items:
      softmaxes = jax.vmap(_likeliest)(*softmaxes)
    repeats_BxN = sum(repeats[1:], repeats[0]) if repeats else None
    bonus_BxN = jnp.zeros((1, size))
    if self.settings.blend:
      tables: Any = self.get_variable("counts", "evidence")
      features = evidence.features(tables, parts[0][1], relevance_BxL)
      blend_F: jax.Array = self.get_variable("state", "blend")
      bonus_BxN += sum(w * x for w, x in zip(blend_F, features, strict=True))
    h, log_weight, excluded = softmaxes
    return Mixture(h, log_weight, excluded, repeats_BxN, bonus_BxN)


def _likeliest(h_HxD: Any, log_weight_H: Any, excluded_HxW: Any) -> Any:
  """Keeps the heaviest softmaxes, and shares the others' weight among them."""
  top, kept = jax.lax.top_k(log_weight_H, min(_FEW_HYPOTHESES, len(h_HxD)))
  top = nn.log_softmax(top) + nn.logsumexp(log_weight_H)
  return h_HxD[kept], top, None if excluded_HxW is None else excluded_HxW[kept]


def _pick(arrays: Any, slots: Any) -> Any:
  return jax.tree.map(lambda array: array[:, slots], arrays)


def _may_restart(batch: Batch) -> jax.Array:
  """A restart falls between two baskets."""
  return batch.opens & (batch.positions > 0)
