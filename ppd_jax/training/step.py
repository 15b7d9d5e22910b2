"""The train state, and one pure step of it over the data mesh."""

from collections.abc import Callable
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppd_jax.config import TrainSettings
from ppd_jax.data.batches import Batch
from ppd_jax.errors import UserError
from ppd_jax.models import item_table
from ppd_jax.models.base import Average, Model, Weights
from ppd_jax.training import devices

_WARM_UP_SHARE = 0.05
# Weights, their mean, two Adam moments, two gradients and the best so far.
_COPIES_OF_WEIGHTS = 7

Statistics = dict[str, Average]


class TrainState(NamedTuple):
  step: Any
  weights: Weights
  mean_params: Any  # None unless the weights are averaged.
  optimiser: Any

  @property
  def usable(self) -> Weights:
    """The weights to evaluate and keep."""
    return self.weights | {"params": self.mean_params or self.weights["params"]}


def initial_weights(
  model: Model, batch: Batch, counts_N: np.ndarray, seed: int
) -> Weights:
  """Draws the parameters, and starts any other state from `batch`."""

  @jax.jit
  def draw(seed: jax.Array, counts: Any, batch: Batch) -> Weights:
    return model.apply(  # type: ignore[return-value]
      {"counts": counts},
      batch,
      method="objective",
      mutable=["params", "state"],
      # Threefry takes seconds to compile for this many arrays.
      rngs={"params": jax.random.key(seed, impl="unsafe_rbg")},
    )[1]

  counts = item_table.count_variables(counts_N)
  arguments = (np.uint32(seed), counts, batch)
  shapes = jax.tree.leaves(draw.eval_shape(*arguments))
  needed = _COPIES_OF_WEIGHTS * sum(x.size * x.dtype.itemsize for x in shapes)
  if needed > devices.memory_bytes():
    raise UserError(
      f"Training needs {needed / 2**30:.0f} GiB on each device, which has "
      f"{devices.memory_bytes() / 2**30:.0f}. Lower --dim or --num_blocks, "
      "or raise --min_count to shrink the catalogue."
    )
  return jax.device_get(draw(*arguments)) | {"counts": counts}


def make_optimiser(
  settings: TrainSettings, total_steps: int
) -> optax.GradientTransformation:
  rate: optax.ScalarOrSchedule = settings.learning_rate
  if settings.schedule == "cosine":
    warm_up = max(round(_WARM_UP_SHARE * total_steps), 1)
    peak = settings.learning_rate
    rate = optax.warmup_cosine_decay_schedule(
      peak / warm_up, peak, warm_up, total_steps + 1
    )
  if settings.muon:

    def label(params):
      return jax.tree.map_with_path(
        lambda p, a: "m" if p[-1].key == "kernel" and min(a.shape) > 8 else "a",
        params,
      )

    adam = make_optimiser(
      __import__("dataclasses").replace(settings, muon=0.0), total_steps
    )
    muon = optax.chain(
      optax.contrib.scale_by_muon(
        ns_steps=4,
        weight_dimension_numbers=lambda p: jax.tree.map(
          lambda _: optax.contrib.MuonDimensionNumbers(), p
        ),
      ),
      optax.scale(settings.muon),
      optax.add_decayed_weights(settings.weight_decay),
      optax.scale_by_learning_rate(rate),
    )
    return optax.partition({"m": muon, "a": adam}, label)
  return optax.adamw(
    rate,
    b2=settings.beta2,
    weight_decay=settings.weight_decay,
    mask=functools.partial(jax.tree.map, lambda array: array.ndim > 1),
  )


def initial_state(
  weights: Weights,
  optimiser: optax.GradientTransformation,
  mesh: jax.sharding.Mesh,
  *,
  averaged: bool,
) -> TrainState:
  def start(weights: Weights) -> TrainState:
    params = weights["params"]
    mean_params = jax.tree.map(jnp.copy, params) if averaged else None
    return TrainState(
      jnp.int32(0), weights, mean_params, optimiser.init(params)
    )

  return jax.jit(start, out_shardings=devices.replicated(mesh))(weights)


def _summed_gradients(
  model: Model, weights: Weights, groups: Batch
) -> tuple[Any, Statistics]:
  """Adds up the gradients and statistics of one device's groups of rows."""

  @jax.jit  # So that the shapes and the scan share one trace.
  @functools.partial(jax.grad, has_aux=True)
  def gradients(params: Any, batch: Batch) -> tuple[jax.Array, Statistics]:
    loss, statistics = model.apply(
      weights | {"params": params}, batch, method="objective"
    )
    return loss, {**statistics, "loss": Average(loss, batch.counted.sum())}

  def add(sums: Any, batch: Batch) -> tuple[Any, None]:
    return jax.tree.map(
      jnp.add, sums, gradients(weights["params"], batch)
    ), None

  shapes = gradients.eval_shape(
    weights["params"], jax.tree.map(lambda array: array[0], groups)
  )
  zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
  return jax.lax.psum(jax.lax.scan(add, zeros, groups)[0], devices.DATA)


def make_step(
  model: Model,
  optimiser: optax.GradientTransformation,
  mesh: jax.sharding.Mesh,
  *,
  average_steps: float = 1.0,
) -> Callable[[TrainState, Batch], tuple[TrainState, Statistics]]:
  """Builds the jitted step, which takes batches from `devices.shard`.

  It minimises the mean loss a target, and returns the scalar statistics.
  """
  summed_gradients = jax.shard_map(
    functools.partial(_summed_gradients, model),
    mesh=mesh,
    in_specs=(jax.P(), jax.P(devices.DATA)),
    out_specs=jax.P(),
    check_vma=False,
  )

  @functools.partial(
    jax.jit, donate_argnums=0, out_shardings=devices.replicated(mesh)
  )
  def step(state: TrainState, groups: Batch) -> tuple[TrainState, Statistics]:
    gradients, statistics = summed_gradients(state.weights, groups)
    scale = 1 / jnp.maximum(statistics["loss"].count, 1)
    params = state.weights["params"]
    updates, optimiser_state = optimiser.update(
      jax.tree.map(lambda gradient: gradient * scale, gradients),
      state.optimiser,
      params,
    )
    params = optax.apply_updates(params, updates)
    _, moved = model.apply(
      state.weights, statistics, method="advance", mutable=["state"]
    )
    mean_params = state.mean_params
    if mean_params is not None:
      # Early on, a shorter memory keeps the random start out of the mean.
      memory = jnp.clip(state.step / 10, 1, max(average_steps, 1))
      mean_params = optax.incremental_update(params, mean_params, 1 / memory)
    weights = {**state.weights, **moved, "params": params}
    scalars = {k: v for k, v in statistics.items() if not jnp.ndim(v.total)}
    return (
      TrainState(state.step + 1, weights, mean_params, optimiser_state),
      scalars,
    )

  return step
