"""Counts the matrix products in any model's training step."""

import math
from typing import Any

import jax
from jax.extend import core

from ppd_jax.data.batches import Batch
from ppd_jax.models.base import Model, Weights


def of_program(program: core.Jaxpr) -> int:
  """Two operations a product. A `while` loop, as in the PCA, counts 0."""
  total = 0
  for step in program.eqns:
    if step.primitive.name == "dot_general":
      (summed, _), _ = step.params["dimension_numbers"]
      depth = math.prod(step.invars[0].aval.shape[axis] for axis in summed)
      total += 2 * depth * step.outvars[0].aval.size
    elif step.primitive.name != "while":
      inner = sum(map(of_program, core.jaxprs_in_params(step.params)))
      total += inner * step.params.get("length", 1)
  return total


def of_step(model: Model, weights: Weights, batch: Batch) -> int:
  """Of the loss and its gradient, with padding and masked pairs included."""

  def loss(params: Any, others: Weights, batch: Batch) -> Any:
    every = others | {"params": params}
    return model.apply(every, batch, method="objective")[0]

  traced = jax.make_jaxpr(jax.grad(loss))(weights["params"], weights, batch)
  return of_program(traced.jaxpr)
