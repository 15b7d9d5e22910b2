"""Which events of one row still describe the user (PPD+ Algorithm 3).

Shapes: L events, T queries (the row's last T events), D features.
"""

import functools
from typing import Literal

import jax
import jax.numpy as jnp

from ppd_jax.ops import drift, noise

Rule = Literal["positive", "mean", "mean_sd", "share", "random", "none"]


def segment_similarity(
  directions_LxD: jax.Array, last_L: jax.Array, *, queries: int
) -> jax.Array:
  """Computes Eq. (40): [T, L] cosines of each query's and event's segments.

  A closed segment is described by the direction at its last slot.
  """
  return jnp.matmul(
    directions_LxD[-queries:], directions_LxD[last_L].T, precision="highest"
  )


def top_share(merit: jax.Array, past: jax.Array, share: float) -> jax.Array:
  """Marks the best `share` of `past`, rounded up; of equals, the later."""
  rising = jnp.where(past, merit, -jnp.inf).argsort(-1).argsort(-1)
  # The margin stops float32 from rounding 0.3 * 10 up to 4.
  quota = share * past.sum(-1, keepdims=True) - 1e-3
  return past & (merit.shape[-1] - 1 - rising < quota)


@functools.partial(jax.jit, static_argnames=("rule", "share"))
def select(
  similarity_TxL: jax.Array,
  past_TxL: jax.Array,
  first_L: jax.Array,
  items_L: jax.Array,
  *,
  rule: Rule,
  share: float,
) -> jax.Array:
  """Returns [T, L]: the events kept for each query, Eq. (41).

  The query's own segment is always kept. Of the earlier segments, a rule keeps

  - positive: those whose cosine is above 0, as in the paper;
  - mean, mean_sd: those above the mean cosine of all segments, the query's own
    counting as 1, or above it by one sample SD (M-PPD+ and MS-PPD+);
  - share: events by falling cosine, the later first, until `share` of the
    history is kept, rounded up (Table 4);
  - random: each with probability `share`, by a hash of its first item and the
    query's, so that one history always gets one answer;
  - none: all.

  Args:
    similarity_TxL: From `segment_similarity`.
    past_TxL: The events of the query's history, up to the query.
    first_L: The first slot of each event's segment.
    items_L: The events' item indices.
    rule: See above.
    share: See above.
  """
  queries, length = similarity_TxL.shape
  latest_TxL = first_L[-queries:, None] == first_L
  match rule:
    case "positive":
      chosen_TxL = similarity_TxL > 0
    case "mean" | "mean_sd":
      mean_T, sd_T = drift.mean_and_deviation(
        jnp.where(latest_TxL, 1, similarity_TxL),
        past_TxL & (first_L == jnp.arange(length)),
      )
      threshold_T = mean_T + sd_T if rule == "mean_sd" else mean_T
      chosen_TxL = similarity_TxL > threshold_T[:, None]
    case "share":
      merit_TxL = jnp.where(latest_TxL, jnp.inf, similarity_TxL)
      chosen_TxL = top_share(merit_TxL, past_TxL, share)
    case "random":
      query_Tx1 = noise.scramble(items_L[-queries:, None] + 1)
      words_TxL = noise.scramble(query_Tx1 + items_L[first_L].astype("uint32"))
      chosen_TxL = noise.chance(words_TxL, share)
    case "none":
      chosen_TxL = past_TxL
  return past_TxL & (latest_TxL | chosen_TxL)
