"""Each event's drift and relevance, for any number of histories."""

import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import ranker
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models.base import Model
from ppd_jax.ops import hardware
from ppd_jax.ops.shards import DATA
from ppd_jax.parallel import meshes


def _both(bound: Model, batch: batches.Batch) -> jax.Array:
  return jnp.stack(bound.explain(batch))


def explain(
  scorer: ModelScorer, histories: Histories, whole_window: bool = False
) -> np.ndarray:
  """Returns [2, histories, window]: drift and relevance, the latest last."""
  model = scorer.model
  found = np.zeros((2, len(histories), model.window), np.float32)
  # Explaining can take a dozen passes over each row.
  most = hardware.choose(cpu=8, accelerator=64)
  groups = ranker.in_batches(
    histories, model.window, most, scorer.mesh, whole_window
  )
  for rows, size, length in groups:
    asked = histories[rows].padded(size)
    both = meshes.fetch(scorer.ask(_both, asked, length, jax.P(None, DATA)))
    found[:, rows, -length:] = both[:, : len(rows)]
  return found
