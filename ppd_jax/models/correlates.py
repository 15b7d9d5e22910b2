"""Each item's likest other item, by their users. Shapes: U users, N items."""

import numpy as np
from scipy import sparse

from ppd_jax.data.histories import Histories

_MOST_PAIRS = 2**23
# Pairs grow with the square of a history's length.
_MOST_EVENTS = 1000


def count(histories: Histories, num_items: int) -> np.ndarray:
  """Maximises CoSeRec's offline correlation over j, for each item i.

  It is the sum over their shared users of 1 / ln(1 + the user's items), over
  the root of i's users times j's. An item that shares none gets a random one.
  """
  users, items = histories.latest(_MOST_EVENTS).pairs()
  had_UxN = sparse.csr_array(
    (np.ones(len(users)), (users, items)), (len(histories), num_items)
  ).sign()
  sizes_U, audiences_N = had_UxN.sum(1), had_UxN.sum(0)
  weighted_UxN = (
    sparse.diags_array(1 / np.log1p(np.maximum(sizes_U, 1)))
    @ had_UxN
    @ sparse.diags_array(np.maximum(audiences_N, 1) ** -0.5)
  )
  had_NxU = had_UxN.T.tocsr()
  pieces_N = np.cumsum(np.minimum(had_NxU @ sizes_U, num_items)) // _MOST_PAIRS
  best_N = np.random.default_rng(0).integers(num_items, size=num_items)
  for piece in np.split(
    np.arange(num_items), np.flatnonzero(np.diff(pieces_N)) + 1
  ):
    pairs = (had_NxU[piece] @ weighted_UxN).tocoo()
    pairs.data[piece[pairs.row] == pairs.col] = 0
    pairs = pairs.tocsr()
    found = pairs.sum(1) > 0
    best_N[piece[found]] = pairs.argmax(1)[found]
  return best_N.astype(np.int32)
