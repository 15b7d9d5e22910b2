"""Next-item losses that score a sample of the catalogue.

Shapes: T positions, S sampled items, D features.
"""

import math

import jax
import jax.numpy as jnp

from ppd_jax.ops.attention import MASKED

# The t of gBCE: 0 is plain BCE, and 1 gives calibrated probabilities.
_CALIBRATION = 0.75


def sampled_softmax(
  true_T: jax.Array,
  sampled_TxS: jax.Array,
  dropped_TxS: jax.Array,
  probability_S: jax.Array,
) -> jax.Array:
  """Estimates each position's softmax loss from the logits of a sample.

  A sampled logit is lowered by log(S q), its expected count (logQ, Bengio and
  Senecal 2008). The target is counted exactly, so it is not lowered, and must
  be dropped from the sample.
  """
  sampled_TxS -= jnp.log(len(probability_S) * probability_S)
  others_T = jax.nn.logsumexp(jnp.where(dropped_TxS, MASKED, sampled_TxS), -1)
  return jax.nn.softplus(others_T - true_T)


def bce(
  true_T: jax.Array,
  sampled_TxS: jax.Array,
  dropped_TxS: jax.Array,
  beta: float = 1.0,
) -> jax.Array:
  """Computes -beta log s(true) - sum log s(-sampled), for the sigmoid s.

  Every logit is shifted by log(beta / S), the best constant. That changes no
  ranking, and training need not first push all item vectors the same way.
  """
  shift = math.log(beta / sampled_TxS.shape[-1])
  true_T, sampled_TxS = true_T + shift, sampled_TxS + shift
  others_T = jnp.where(dropped_TxS, 0, jax.nn.softplus(sampled_TxS)).sum(-1)
  return beta * jax.nn.softplus(-true_T) + others_T


def gbce(
  true_T: jax.Array,
  sampled_TxS: jax.Array,
  dropped_TxS: jax.Array,
  num_items: int,
) -> jax.Array:
  """BCE that allows for a uniform sample (Petrov and Macdonald 2023)."""
  size = sampled_TxS.shape[-1]
  beta = 1 - _CALIBRATION * (1 - size / max(num_items - 1, 1))
  return bce(true_T, sampled_TxS, dropped_TxS, beta) / (size + 1)
