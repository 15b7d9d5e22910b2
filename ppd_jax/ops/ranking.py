"""Top items and target ranks under one order of ties.

Shapes: B users, N items, K places.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

# Bits of a user's mark on an item.
FORBIDDEN, TARGET, NEGATIVE = 1, 2, 4


class Ranks(NamedTuple):
  """What `rank` finds. Ranks count from 1, and 0 stands for a miss.

  Attributes:
    items: [B, K] the best items, and -1 once the permitted ones run out.
    scores: [B, K] their scores.
    hits: [B, K] whether each is a target.
    best: [B] the rank of the best permitted target.
    sampled: [B] its rank among the negatives alone.
    finite: [B] whether every score was finite.
  """

  items: jax.Array
  scores: jax.Array
  hits: jax.Array
  best: jax.Array | None
  sampled: jax.Array | None
  finite: jax.Array


def _best_rank(
  scores_BxN: jax.Array, targets_BxN: jax.Array, rivals_BxN: jax.Array
) -> jax.Array:
  """Counts the rivals ahead of the best target, instead of sorting."""
  # Float sums and maxima vectorise on CPU, where `argmax` does not.
  place_N = jnp.arange(scores_BxN.shape[1], dtype=jnp.int32)
  best_Bx1 = jnp.where(targets_BxN, scores_BxN, -jnp.inf).max(-1, keepdims=True)
  tied_BxN = scores_BxN == best_Bx1
  first_Bx1 = jnp.where(targets_BxN & tied_BxN, place_N, len(place_N)).min(
    -1, keepdims=True
  )
  ahead_BxN = (scores_BxN > best_Bx1) | (tied_BxN & (place_N < first_Bx1))
  ahead_B = (ahead_BxN & rivals_BxN).sum(-1)
  return jnp.where(best_Bx1[:, 0] > -jnp.inf, ahead_B + 1, 0)


@functools.partial(jax.jit, static_argnames=("k", "targets", "negatives"))
def rank(
  scores_BxN: jax.Array,
  marks_BxN: jax.Array,
  order_N: jax.Array,
  *,
  k: int,
  targets: bool = False,
  negatives: bool = False,
) -> Ranks:
  """Ranks items by score, and equal scores by their place in `order_N`.

  Args:
    scores_BxN: By item.
    marks_BxN: FORBIDDEN, TARGET and NEGATIVE bits, by place in `order_N`.
    order_N: A permutation of the items.
    k: How many items to list; at most N.
    targets: Whether to find `best`.
    negatives: Whether to find `sampled`.
  """
  finite_B = jnp.isfinite(scores_BxN).all(-1)
  scores_BxN = scores_BxN.at[:, order_N].get(mode="promise_in_bounds")
  # `top_k` would put -0.0 after 0.0.
  scores_BxN = jnp.where(scores_BxN == 0, 0, scores_BxN)
  permitted_BxN = marks_BxN & FORBIDDEN == 0
  target_BxN = permitted_BxN & (marks_BxN & TARGET != 0)
  top_BxK, place_BxK = jax.lax.top_k(
    jnp.where(permitted_BxN, scores_BxN, -jnp.inf), k
  )
  listed_BxK = top_BxK > -jnp.inf
  best_B = sampled_B = None
  if targets:
    best_B = _best_rank(scores_BxN, target_BxN, permitted_BxN)
  if negatives:
    sampled_B = _best_rank(scores_BxN, target_BxN, marks_BxN & NEGATIVE != 0)
  return Ranks(
    items=jnp.where(listed_BxK, order_N[place_BxK], -1),
    scores=top_BxK,
    hits=listed_BxK
    & (jnp.take_along_axis(marks_BxN, place_BxK, -1) & TARGET != 0),
    best=best_B,
    sampled=sampled_B,
    finite=finite_B,
  )
