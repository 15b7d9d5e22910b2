"""The train state, and pure steps of it over the data mesh."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories
from ppd_jax.errors import UserError
from ppd_jax.models.base import Average, Model, Weights
from ppd_jax.training import devices
from ppd_jax.training.updates import Rates, UpdateRule

# Weights, their mean, two Adam moments, two gradients and the best so far.
_COPIES_OF_WEIGHTS = 7

Statistics = dict[str, Average]


class TrainState(NamedTuple):
  weights: Weights
  mean_params: Any  # None unless the weights are averaged.
  optimiser: Any

  @property
  def usable(self) -> Weights:
    """The weights to evaluate and keep."""
    return self.weights | {"params": self.mean_params or self.weights["params"]}


def initial_weights(
  model: Model, batch: Batch, histories: Histories, seed: int
) -> Weights:
  """Draws the parameters, and starts any other state from `batch`."""

  @jax.jit
  def draw(seed: jax.Array, counts: Any, batch: Batch) -> Weights:
    drawn: Any = {}
    for stage in (*model.earlier_stages, model.stage):
      _, drawn = model.clone(stage=stage).apply(
        {**drawn, "counts": counts},
        batch,
        method="objective",
        mutable=["params", "state"],
        # Threefry takes seconds to compile for this many arrays.
        rngs={"params": jax.random.key(seed, impl="unsafe_rbg")},
      )
    return drawn

  counts = model.count(histories)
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


def initial_state(
  weights: Weights, rule: UpdateRule, mesh: jax.sharding.Mesh
) -> TrainState:
  def start(weights: Weights) -> TrainState:
    params = weights["params"]
    mean_params = jax.tree.map(jnp.copy, params) if rule.averaged else None
    return TrainState(weights, mean_params, rule.optimiser.init(params))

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
  zeros = optax.tree.zeros_like(shapes)
  return jax.lax.psum(jax.lax.scan(add, zeros, groups)[0], devices.DATA)


@functools.partial(
  jax.jit, static_argnames=("model", "rule", "mesh"), donate_argnames="state"
)
def train_steps(
  state: TrainState,
  batches: Batch,
  rates: Rates,
  count: jax.Array,
  **fixed: Any,
) -> tuple[TrainState, Statistics]:
  """Takes the first `count` of the steps from `devices.shard`.

  Returns:
    The next state, and the steps' summed scalar statistics.
  """

  @jax.jit  # So that the shapes and the loop share one trace.
  def step(number: Any, state: TrainState) -> tuple[TrainState, Statistics]:
    inputs = jax.tree.map(lambda array: array[number], (batches, rates))
    return _train_step(state, *inputs, **fixed)

  if len(batches.items) == 1:
    return step(0, state)

  def add(number: Any, carry: Any) -> tuple[TrainState, Statistics]:
    state, statistics = step(number, carry[0])
    return state, jax.tree.map(jnp.add, carry[1], statistics)

  zeros = optax.tree.zeros_like(step.eval_shape(count, state)[1])
  return jax.lax.fori_loop(jnp.zeros_like(count), count, add, (state, zeros))


def _train_step(
  state: TrainState,
  groups: Batch,
  rates: Rates,
  *,
  model: Model,
  rule: UpdateRule,
  mesh: jax.sharding.Mesh,
) -> tuple[TrainState, Statistics]:
  """Lowers the mean loss a target."""
  gradients, statistics = jax.shard_map(
    functools.partial(_summed_gradients, model),
    mesh=mesh,
    in_specs=(jax.P(), jax.P(devices.DATA)),
    out_specs=jax.P(),
    check_vma=False,
  )(state.weights, groups)
  scale = 1 / jnp.maximum(statistics["loss"].count, 1)
  params = state.weights["params"]
  updates, optimiser = rule.optimiser.update(
    optax.tree.scale(scale, gradients), state.optimiser, params
  )
  params = optax.apply_updates(
    params, optax.tree.scale(rates.learning, updates)
  ) | {name: params[name] for name in model.frozen}
  _, moved = model.apply(
    state.weights, statistics, method="advance", mutable=["state"]
  )
  mean_params = state.mean_params and optax.incremental_update(
    params, state.mean_params, rates.averaging
  )
  weights = {**state.weights, **moved, "params": params}
  scalars = {k: v for k, v in statistics.items() if not jnp.ndim(v.total)}
  return jax.lax.with_sharding_constraint(
    (TrainState(weights, mean_params, optimiser), scalars),
    devices.replicated(mesh),
  )
