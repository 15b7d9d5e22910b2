"""The posterior over where a history's taste last restarted.

Bayesian change-point detection (Adams and MacKay 2007) for one change, over
the likelihoods of any causal model. Shapes: S candidate starts, R events.
"""

import jax
import jax.numpy as jnp


def log_odds(
  restarted_SxR: jax.Array,
  unbroken_SxR: jax.Array,
  covered_SxR: jax.Array,
  *,
  possible_S: jax.Array,
  hazard: jax.Array | float,
) -> jax.Array:
  """Computes the log posterior odds of each restart against none.

      log w_s = log hazard + sum over i >= s of
                log p(x_i | x_s..x_{i-1}) - log p(x_i | x_1..x_{i-1})

  Events before s are as likely either way, and cancel.

  Args:
    restarted_SxR: An event's log likelihood given only the events from s on;
      for x_s itself, under a prior such as popularity.
    unbroken_SxR: Its log likelihood given the whole history.
    covered_SxR: Which entries are events from s on.
    possible_S: Where a restart may fall.
    hazard: The prior odds of a restart at one event.
  """
  evidence_S = jnp.where(covered_SxR, restarted_SxR - unbroken_SxR, 0).sum(-1)
  return jnp.where(possible_S, jnp.log(hazard) + evidence_S, -jnp.inf)


def posterior(log_odds_S: jax.Array) -> jax.Array:
  """Returns [1 + S] probabilities: of no restart, and then of each restart."""
  return jax.nn.softmax(jnp.append(0, log_odds_S))


def drift_and_relevance(
  posteriors_LxH: jax.Array, starts_LxR: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """Reads each event's story from the posteriors after each of L events.

  Args:
    posteriors_LxH: `posterior` after each event, with H = 1 + R.
    starts_LxR: The slots of its restarts: the R up to and with that event.

  Returns:
    Drift: the probability of a restart at the event, as last judged, before it
    left the R latest. Relevance: the final weight of the hypotheses that keep
    the event.
  """
  length, reach = starts_LxR.shape
  slot_L = jnp.arange(length)
  judged_L = jnp.minimum(slot_L + reach - 1, length - 1)
  drift_L = posteriors_LxH[judged_L, reach - (judged_L - slot_L)]
  dropped_LxR = starts_LxR[-1] > slot_L[:, None]
  return drift_L, 1 - (dropped_LxR * posteriors_LxH[-1, 1:]).sum(-1)
