"""Cuts and segments within one row (PPD+ Algorithm 2), as boolean masks.

Shapes: L events, C clusters. `visible_LxL` says which events an event's
statistics may use, and is all that tells the full context from the causal.
It may be [1, L], if that is the same for every event.
"""

import jax
import jax.numpy as jnp


def neighbour_divergence(
  log_memberships_LxC: jax.Array, positions_L: jax.Array
) -> jax.Array:
  """Computes KL(event || previous event), Eq. (36); 0 at a history's start."""
  log_ratio_LxC = log_memberships_LxC - jnp.roll(log_memberships_LxC, 1, 0)
  divergence_L = (jnp.exp(log_memberships_LxC) * log_ratio_LxC).sum(-1)
  return jnp.where(positions_L > 0, divergence_L, 0)


def mean_and_deviation(
  values: jax.Array, counted: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """The mean and sample SD along the last axis, 0 where undefined."""
  count = counted.sum(-1, dtype=values.dtype)
  mean = jnp.where(counted, values, 0).sum(-1) / jnp.maximum(count, 1)
  squares = jnp.where(counted, jnp.square(values - mean[..., None]), 0)
  return mean, jnp.sqrt(squares.sum(-1) / jnp.maximum(count - 1, 1))


def find_cuts(
  divergence_L: jax.Array, positions_L: jax.Array, visible_LxL: jax.Array
) -> jax.Array:
  """Marks events whose divergence exceeds the mean plus one sample SD."""
  counted_LxL = visible_LxL & (positions_L > 0)
  mean_L, deviation_L = mean_and_deviation(divergence_L, counted_LxL)
  # A lone value equals its mean, so a cut takes at least two.
  return (positions_L > 0) & (divergence_L > mean_L + deviation_L)


def segment_bounds(
  cuts_L: jax.Array, positions_L: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """Returns the first and the last slot of each event's segment."""
  slot_L = jnp.arange(len(cuts_L))
  opens_L = cuts_L | (positions_L == 0)
  closes_L = jnp.append(opens_L[1:], True)
  first_L = jax.lax.cummax(jnp.where(opens_L, slot_L, 0))
  last_L = jax.lax.cummin(jnp.where(closes_L, slot_L, slot_L[-1]), reverse=True)
  return first_L, last_L
