"""Forecasts a return to an item of the history, after RepeatNet (Ren 2019).

Shapes: B rows, L slots, T queries (the last T slots), D features,
F hand-made features.
"""

from typing import NamedTuple

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.ops import attention


class Repeats(NamedTuple):
  log_odds_BxT: jax.Array  # Of the next item being one from the history.
  pointer_BxTxL: jax.Array  # If so, the probability of each earlier event's.


class RepeatHead(nn.Module):
  """A gate, and a pointer that starts out as the user's own item frequencies.

  The pointer learns how much to make of an event's item, its age in baskets,
  its basket's size and how often its item has come up.
  """

  @nn.compact
  def __call__(
    self,
    h_BxTxD: jax.Array,
    x_BxLxD: jax.Array,
    log_popularity_BxL: jax.Array,
    batch: Batch,
  ) -> Repeats:
    asked = np.s_[:, -h_BxTxD.shape[1] :]
    visible_BxTxL = layers.prefixes(batch, h_BxTxD.shape[1])

    def alike(label_BxL: jax.Array) -> jax.Array:
      """How many of the events seen so far share each event's label."""
      same_BxLxL = label_BxL[:, None] == label_BxL[..., None]
      return jnp.maximum(visible_BxTxL @ same_BxLxL.astype(jnp.float32), 1)

    def learned(features: int, name: str, x: jax.Array) -> jax.Array:
      return layers.Dense(
        features, kernel_init=nn.initializers.zeros, name=name
      )(x)

    basket_BxL = jnp.cumsum(batch.opens | (batch.positions == 0), axis=1)
    age_BxTxL = jnp.maximum(
      basket_BxL[asked][..., None] - basket_BxL[:, None], 0
    )
    times_BxTxL, size_BxTxL = alike(batch.items), alike(basket_BxL)
    events_BxT = batch.positions[asked] + 1
    distinct_BxT = (visible_BxTxL / times_BxTxL).sum(-1)
    baskets_BxT = (visible_BxTxL / size_BxTxL).sum(-1)
    summary_BxTxF = jnp.log(
      jnp.stack(
        [events_BxT, distinct_BxT, baskets_BxT, events_BxT / distinct_BxT], -1
      )
    )
    h_BxTxD = layers.unit(h_BxTxD)
    state = jnp.concatenate([h_BxTxD, summary_BxTxF], -1)

    features = (
      jnp.log1p(age_BxTxL),
      age_BxTxL == 0,
      jnp.log(times_BxTxL),
      jnp.log(size_BxTxL),
      log_popularity_BxL[:, None],
    )
    slopes_BxTxF = learned(len(features), "slopes", state)
    logits_BxTxL = learned(x_BxLxD.shape[-1], "query", h_BxTxD) @ x_BxLxD.mT
    for number, feature in enumerate(features):
      logits_BxTxL += slopes_BxTxF[..., number, None] * feature
    return Repeats(
      learned(1, "gate", state)[..., 0],
      attention.masked_softmax(logits_BxTxL, visible_BxTxL),
    )


def repeat_loss(repeats: Repeats, batch: Batch) -> tuple[jax.Array, jax.Array]:
  """Sums the gate's and the pointer's log loss; also marks the repeats."""
  same_BxLxL = batch.targets[..., None] == batch.items[:, None]
  repeats, visible_BxLxL = jax.tree.map(
    batch.at_sources, (repeats, layers.visibility(batch.positions, causal=True))
  )
  repeat_BxL = (same_BxLxL & visible_BxLxL).any(-1)
  mass_BxL = (repeats.pointer_BxTxL * same_BxLxL).sum(-1)
  log_likelihood_BxL = jnp.where(
    repeat_BxL,
    nn.log_sigmoid(repeats.log_odds_BxT) + jnp.log(mass_BxL + 1e-12),
    nn.log_sigmoid(-repeats.log_odds_BxT),
  )
  return -(log_likelihood_BxL * batch.counted).sum(), repeat_BxL
