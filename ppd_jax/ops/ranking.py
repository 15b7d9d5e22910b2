"""Top items and target ranks under one order of ties.

Each shard finds its own best, and only those travel. Shapes: B users, N items
of a shard, K places, G groups of M items, C = K M candidates.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppd_jax.ops import shards

# Bits of a user's mark on an item. Either of the first two forbids it.
BLOCKED, SEEN, TARGET, NEGATIVE = 1, 2, 4, 8
_LAST_PLACE = 2**30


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
  first_B = jnp.where(targets_BxN & tied_BxN, place_N, _LAST_PLACE).min(-1)
  first_Bx1 = shards.over(jax.lax.pmin, first_B)[:, None]
  ahead_BxN = (scores_BxN > best_B[:, None]) | tied_BxN & (place_N < first_Bx1)
  ahead_B = shards.over(jax.lax.psum, (ahead_BxN & rivals_BxN).sum(-1))
  return jnp.where(best_B > -jnp.inf, ahead_B + 1, 0)


def _leaders(scores_BxN: jax.Array, place_BxN: jax.Array, k: int) -> jax.Array:
  """The columns of the best `k`, by score and then by place, in any order."""
  last_Bx1 = jax.lax.top_k(scores_BxN, k)[0].min(-1, keepdims=True)
  # These floats sort as the places do, and `top_k` is quick only on floats.
  lateness_BxN = (place_BxN + 2**23).view(jnp.float32)
  claim_BxN = jnp.where(scores_BxN == last_Bx1, -lateness_BxN, -jnp.inf)
  return jax.lax.top_k(jnp.where(scores_BxN > last_Bx1, 0, claim_BxN), k)[1]


def _top(scores_BxN: jax.Array, place_N: jax.Array, k: int) -> jax.Array:
  """As `_leaders`, searching only the `k` groups with the best leaders."""
  rows, size = scores_BxN.shape
  members = math.isqrt(size // k)
  groups, extra = -(-size // members), (0, -size % members)
  scores_BxN = jnp.pad(scores_BxN, ((0, 0), extra), constant_values=-jnp.inf)
  place_N = jnp.pad(place_N, extra, constant_values=_LAST_PLACE)
  scores_BxMxG = scores_BxN.reshape(rows, members, groups)
  best_BxG = scores_BxMxG.max(1)
  first_BxG = jnp.where(
    scores_BxMxG == best_BxG[:, None], place_N.reshape(-1, groups), _LAST_PLACE
  ).min(1)
  chosen_BxKx1 = _leaders(best_BxG, first_BxG, k)[..., None]
  at_BxC = (chosen_BxKx1 + groups * jnp.arange(members)).reshape(rows, -1)
  among = jnp.take_along_axis(scores_BxN, at_BxC, 1), place_N[at_BxC]
  return jnp.take_along_axis(at_BxC, _leaders(*among, k), 1)


def rank(
  scores_BxN: jax.Array,
  marks_BxN: jax.Array,
  place_N: jax.Array,
  *,
  k: int,
  targets: bool = False,
  negatives: bool = False,
) -> Ranks:
  """Ranks items by score, and equal scores by their place in a fixed order.

  Args:
    scores_BxN: By item.
    marks_BxN: The bits above, by item.
    place_N: By item, its place in that order, among the items of all shards.
    k: How many items to list; at most the whole catalogue.
    targets: Whether to find `best`.
    negatives: Whether to find `sampled`.
  """
  faults_B = shards.over(jax.lax.psum, (~jnp.isfinite(scores_BxN)).sum(-1))
  permitted_BxN = marks_BxN & (BLOCKED | SEEN) == 0
  target_BxN = permitted_BxN & (marks_BxN & TARGET != 0)
  allowed_BxN = jnp.where(permitted_BxN, scores_BxN, -jnp.inf)
  at_BxK = _top(allowed_BxN, place_N, min(k, len(place_N)))
  found = (
    -jnp.take_along_axis(allowed_BxN, at_BxK, 1),
    place_N[at_BxK],
    at_BxK + shards.first(len(place_N)),
    jnp.take_along_axis(marks_BxN, at_BxK, 1) & TARGET != 0,
  )
  gathered = functools.partial(jax.lax.all_gather, axis=1, tiled=True)
  lowest_BxK, _, items_BxK, hits_BxK = (
    each[:, :k]
    for each in jax.lax.sort(shards.over(gathered, found), num_keys=2)
  )
  top_BxK = -lowest_BxK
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
