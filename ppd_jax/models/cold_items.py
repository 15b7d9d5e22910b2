"""Vectors for items that have no events, from their attributes.

A ridge regression from attributes to trained vectors (Gantner et al. 2010)
fills their rows of the item table, and changes no other. Shapes: N items,
F attributes.
"""

import collections
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from scipy import linalg, sparse

from ppd_jax.models.base import Weights
from ppd_jax.parallel import meshes

_MOST_ATTRIBUTES = 8192
_RIDGE = 3.0
# A guessed vector lies amid its kind, where it would outscore most real ones.
_HANDICAP = 3.0


def attribute_matrix(
  item_ids: np.ndarray, attributes: Mapping[str, list[str]]
) -> sparse.csr_array:
  """[N, F] ones, for the commonest attributes that some two items share."""
  if not attributes:
    return sparse.csr_array((len(item_ids), 0), dtype=np.float32)
  lists = [attributes.get(item, ()) for item in item_ids]
  counts = collections.Counter(name for each in lists for name in each)
  shared = (name for name, n in counts.most_common(_MOST_ATTRIBUTES) if n > 1)
  columns = {name: column for column, name in enumerate(shared)}
  rows = [[columns[name] for name in each if name in columns] for each in lists]
  bounds = np.cumsum([0, *map(len, rows)])
  found = np.fromiter((column for row in rows for column in row), int)
  return sparse.csr_array(
    (np.ones(len(found), np.float32), found, bounds), (len(rows), len(columns))
  )


def filled(
  weights: Weights, attributes_NxF: sparse.csr_array, cold_N: np.ndarray
) -> Weights:
  """Replaces the rows of those cold items that have any attribute."""
  described_N = np.diff(attributes_NxF.indptr) > 0
  known, guessed = described_N & ~cold_N, described_N & cold_N
  if "params" not in weights or not (known.any() and guessed.any()):
    return weights
  inputs, asked = attributes_NxF[known], attributes_NxF[guessed]
  gram_FxF = (inputs.T @ inputs).toarray()
  gram_FxF[np.diag_indices_from(gram_FxF)] += _RIDGE
  factor = linalg.cho_factor(gram_FxF, overwrite_a=True)

  def fill(path: Any, array: np.ndarray) -> np.ndarray:
    if not meshes.by_item(path):
      return array
    mean = array[known].mean(0)
    slopes = linalg.cho_solve(factor, inputs.T @ (array[known] - mean))
    array = array.copy()
    array[guessed] = mean + asked @ slopes - _HANDICAP * (array.ndim == 1)
    return array

  return weights | {"params": jax.tree.map_with_path(fill, weights["params"])}
