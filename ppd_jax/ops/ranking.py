"""Top items and target ranks under one order of ties.

Each shard finds its own best, and only those travel. Shapes: B users, N items
of a shard, K places.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppd_jax.ops import shards

# Bits of a user's mark on an item. Either of the first two forbids it.
BLOCKED, SEEN, TARGET, NEGATIVE = 1, 2, 4, 8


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
  scores_BxN: jax.Array,
  place_N: jax.Array,
  targets_BxN: jax.Array,
  rivals_BxN: jax.Array,
) -> jax.Array:
  """Counts the rivals ahead of the best target, instead of sorting."""
  # Float sums and maxima vectorise on CPU, where `argmax` does not.
  best_B = jnp.where(targets_BxN, scores_BxN, -jnp.inf).max(-1)
  best_B = shards.over(jax.lax.pmax, best_B)
  tied_BxN = scores_BxN == best_B[:, None]
  first_B = jnp.where(targets_BxN & tied_BxN, place_N, 2**31 - 1).min(-1)
  first_Bx1 = shards.over(jax.lax.pmin, first_B)[:, None]
  ahead_BxN = (scores_BxN > best_B[:, None]) | tied_BxN & (place_N < first_Bx1)
  ahead_B = shards.over(jax.lax.psum, (ahead_BxN & rivals_BxN).sum(-1))
  return jnp.where(best_B > -jnp.inf, ahead_B + 1, 0)


def rank(
  scores_BxN: jax.Array,
  marks_BxN: jax.Array,
  order_N: jax.Array,
  place_N: jax.Array,
  *,
  k: int,
  targets: bool = False,
  negatives: bool = False,
) -> Ranks:
  """Ranks items by score, and equal scores by their place in a fixed order.

  Args:
    scores_BxN: By item.
    marks_BxN: The bits above, in the order of `order_N`.
    order_N: This shard's items from 0, in the fixed order.
    place_N: Their places in that order, among the items of all shards.
    k: How many items to list; at most the whole catalogue.
    targets: Whether to find `best`.
    negatives: Whether to find `sampled`.
  """
  faults_B = shards.over(jax.lax.psum, (~jnp.isfinite(scores_BxN)).sum(-1))
  scores_BxN = scores_BxN.at[:, order_N].get(mode="promise_in_bounds")
  # `top_k` would put -0.0 after 0.0.
  scores_BxN = jnp.where(scores_BxN == 0, 0, scores_BxN)
  permitted_BxN = marks_BxN & (BLOCKED | SEEN) == 0
  target_BxN = permitted_BxN & (marks_BxN & TARGET != 0)
  top_BxK, at_BxK = jax.lax.top_k(
    jnp.where(permitted_BxN, scores_BxN, -jnp.inf), min(k, len(order_N))
  )
  items_BxK = order_N[at_BxK] + shards.first(len(order_N))
  hits_BxK = jnp.take_along_axis(marks_BxN, at_BxK, -1) & TARGET != 0
  if shards.count() > 1:
    found = -top_BxK, place_N[at_BxK], items_BxK, hits_BxK
    found = jax.lax.all_gather(found, shards.MODEL, axis=1, tiled=True)
    lowest, _, items_BxK, hits_BxK = (
      each[:, :k] for each in jax.lax.sort(found, num_keys=2)
    )
    top_BxK = -lowest
  listed_BxK = top_BxK > -jnp.inf
  among = functools.partial(_best_rank, scores_BxN, place_N, target_BxN)
  return Ranks(
    items=jnp.where(listed_BxK, items_BxK, -1),
    scores=top_BxK,
    hits=listed_BxK & hits_BxK,
    best=among(permitted_BxN) if targets else None,
    sampled=among(marks_BxN & NEGATIVE != 0) if negatives else None,
    finite=faults_B == 0,
  )
