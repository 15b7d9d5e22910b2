"""The optimiser, and its rates step by step.

Rates reach the step as arguments, so that a refit, or another schedule, runs
the program that is already compiled.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax

from ppd_jax.config import TrainSettings

_WARM_UP_SHARE = 0.05
_PRECISIONS = {
  "device": None,
  "bfloat16": "BF16_BF16_F32",
  "float32": "highest",
}


class Rates(NamedTuple):
  learning: Any
  averaging: Any  # The new weights' share of the running mean.


def rates(
  settings: TrainSettings, steps: np.ndarray, steps_per_epoch: int
) -> Rates:
  share = np.ones(len(steps))
  if settings.schedule == "cosine":
    total = settings.epochs * steps_per_epoch
    warm_up = math.ceil(_WARM_UP_SHARE * total)
    done = np.maximum(steps + 1 - warm_up, 0) / (total + 1 - warm_up)
    share = np.minimum((steps + 1) / warm_up, (1 + np.cos(np.pi * done)) / 2)
  # Early on, a shorter memory keeps the random start out of the mean.
  memory = np.minimum(steps / 4, settings.average_epochs * steps_per_epoch)
  return Rates(
    np.float32(share * settings.learning_rate),
    np.float32(1 / np.maximum(memory, 1)),
  )


@dataclasses.dataclass(frozen=True)
class UpdateRule:
  """The training settings that shape the compiled step."""

  name: str
  beta2: float
  weight_decay: float
  averaged: bool
  sparse: bool
  precision: str | None  # As JAX names it.

  @classmethod
  def of(cls, s: TrainSettings) -> Self:
    return cls(
      s.optimiser,
      s.beta2,
      s.weight_decay,
      s.average_epochs > 0,
      s.sparse_updates,
      _PRECISIONS[s.precision],
    )

  @property
  def optimiser(self) -> optax.GradientTransformation:
    """The updates at a learning rate of 1."""
    direction = optax.scale_by_adam(b2=self.beta2)
    if self.name == "muon":
      direction = optax.chain(
        optax.contrib.muon(
          1.0,
          ns_steps=4,
          adam_b2=self.beta2,
          muon_weight_dimension_numbers=_dense_kernels,
          consistent_rms=0.2,  # Adam's usual size, so that one rate suits both.
        ),
        optax.scale(-1),
      )
    matrices = functools.partial(jax.tree.map, lambda array: array.ndim > 1)
    return optax.chain(
      direction,
      optax.add_decayed_weights(self.weight_decay, matrices),
      optax.scale(-1),
    )


def _dense_kernels(params: Any) -> Any:
  def layout(path: Any, array: Any) -> Any:
    dense = path[-1].key == "kernel" and min(array.shape) > 2
    return optax.contrib.MuonDimensionNumbers() if dense else None

  return jax.tree.map_with_path(layout, params)
