"""Sparse attention weights (Peters et al. 2019), along the last axis."""

import jax
import jax.numpy as jnp

# Nearer to 1, float32 cannot tell the power from a softmax's exponential.
LEAST_ALPHA = 1.001
_NEWTON_STEPS = 7


def entmax(
  logits: jax.Array, alpha: jax.Array, visible: jax.Array
) -> jax.Array:
  """Computes p = max(1 + (alpha - 1)(logits - t), 0) ** (1 / (alpha - 1)).

  t makes p sum to 1. `alpha` is at most 2 (sparsemax), and broadcasts against
  the sums. One entry of each row must be visible.

  The authors bisect 50 times. sum(p) ** (alpha - 1) is a norm, so it is convex
  and nearly linear in t, and Newton's method needs a few steps. Only the last
  is differentiated, which at the root gives the exact gradient.
  """
  power = jnp.maximum(alpha, LEAST_ALPHA) - 1
  top = jnp.where(visible, logits, -jnp.inf).max(-1, keepdims=True)
  logits -= jax.lax.stop_gradient(top)

  def weights(threshold: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns p, and how fast it falls as the threshold rises."""
    excess = power * (logits - threshold)
    inside = visible & (excess > -1)
    excess = jnp.where(inside, excess, 0)
    p = jnp.where(inside, jnp.exp(jnp.log1p(excess) / power), 0)
    return p, p / (1 + excess)

  def newton(threshold: jax.Array) -> jax.Array:
    mass, slope = (part.sum(-1, keepdims=True) for part in weights(threshold))
    pace = jax.lax.stop_gradient(mass / (power * slope))
    return threshold - pace * jnp.expm1(-power * jnp.log(mass))

  near = jax.lax.fori_loop(
    0,
    _NEWTON_STEPS,
    lambda _, threshold: jax.lax.stop_gradient(newton(threshold)),
    jnp.zeros_like(top),
  )
  return weights(newton(near))[0]
