"""Each event's drift and relevance, for any number of histories."""

import functools

import jax
import numpy as np

from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import ranker
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models.base import Model, Weights
from ppd_jax.ops import hardware


@functools.partial(jax.jit, static_argnames="model")
def _explain_batch(
  model: Model, weights: Weights, batch: batches.Batch
) -> tuple[jax.Array, jax.Array]:
  return model.bind(weights).explain(batch)


def explain(scorer: ModelScorer, histories: Histories) -> np.ndarray:
  """Returns [2, histories, window]: drift and relevance, the latest last."""
  model = scorer.model
  found = np.zeros((2, len(histories), model.window), np.float32)
  # Explaining can take a dozen passes over each row.
  most = hardware.choose(cpu=8, accelerator=64)
  for rows, size, length in ranker.in_batches(histories, model.window, most):
    batch = batches.windows(
      histories[rows].padded(size), length, model.earlier_words
    )
    both = np.asarray(_explain_batch(model, scorer.on_device, batch))
    found[:, rows, -length:] = both[:, : len(rows)]
  return found
