"""The train state, and pure steps of it over the mesh."""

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
from ppd_jax.ops import shards
from ppd_jax.ops.shards import DATA
from ppd_jax.parallel import meshes
from ppd_jax.training import sparse_rows
from ppd_jax.training.updates import Rates, UpdateRule

# Weights, two Adam moments and the best so far; dense updates add gradients.
_COPIES_OF_WEIGHTS = 4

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

  def only(tables: bool, path: Any, leaf: jax.Array) -> jax.Array | None:
    return leaf if meshes.by_item(path) == tables else None

  def draw(seed: jax.Array, counts: Any, batch: Batch) -> Any:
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
    # Until it is traced, nobody knows which leaves of the result are tables.
    return tuple(
      jax.tree.map_with_path(functools.partial(only, tables), drawn)
      for tables in (True, False)
    )

  mesh = meshes.mesh(model.task.table_shards)
  counts = model.count(histories)
  arguments = meshes.put((np.uint32(seed), counts, batch), mesh, jax.P())
  outputs = jax.P(shards.MODEL), jax.P()
  traced = jax.jit(meshes.on_each(draw, mesh, jax.P(), outputs)).trace(
    *arguments
  )
  tables, others = (
    4 * sum(leaf.size for leaf in jax.tree.leaves(each))
    for each in traced.out_info
  )
  require_room(
    _COPIES_OF_WEIGHTS * (tables / model.task.table_shards + others),
    "Lower --dim or --num_blocks, raise --min_count to shrink the catalogue, "
    "or use more devices.",
  )
  drawn = jax.tree.map(
    lambda table, other: other if table is None else table,
    *traced.lower().compile()(*arguments),
    is_leaf=lambda leaf: leaf is None,
  )
  return meshes.to_host(drawn, model.task.num_items) | {"counts": counts}


def require_room(needed: float, advice: str) -> None:
  if needed > meshes.memory_bytes():
    raise UserError(
      f"Training needs {needed / 2**30:.0f} GiB on each device, which has "
      f"{meshes.memory_bytes() / 2**30:.0f}. {advice}"
    )


def initial_state(
  weights: Weights, rule: UpdateRule, mesh: meshes.Mesh
) -> TrainState:
  def start(weights: Weights) -> TrainState:
    params = weights["params"]
    mean_params = jax.tree.map(jnp.copy, params) if rule.averaged else None
    return TrainState(weights, mean_params, rule.optimiser.init(params))

  weights = meshes.place(weights, mesh)
  layout = meshes.shardings(jax.eval_shape(start, weights), mesh)
  return jax.jit(start, out_shardings=layout)(weights)


def _summed_gradients(
  model: Model, rule: UpdateRule, weights: Weights, groups: Batch
) -> tuple[Any, Statistics, dict | None]:
  """Adds up the gradients and statistics of every device's groups of rows.

  With sparse updates, it also returns which item rows the gradients are of.
  """
  params = weights["params"]

  def objective(params: Any, nudges: Any, batch: Batch) -> tuple[Any, Any]:
    (loss, statistics), found = model.apply(
      weights | {"params": params, "nudges": nudges},
      batch,
      method="objective",
      mutable=["read"] if rule.sparse else [],
    )
    statistics = {**statistics, "loss": Average(loss, batch.counted.sum())}
    return loss, (statistics, found.get("read", {}))

  @jax.jit  # So that the shapes and the scan share one trace.
  def gradients(batch: Batch) -> tuple[Any, Any]:
    nudges = {}
    if rule.sparse:
      _, (_, read) = jax.eval_shape(objective, params, {}, batch)
      nudges = sparse_rows.nudges(params, read)
    # Around the gradient, since hand-written ones are traced after the loss.
    with jax.default_matmul_precision(rule.precision):
      (dense, nudged), (statistics, read) = jax.grad(
        objective, (0, 1), has_aux=True
      )(params, nudges, batch)
    dense = sparse_rows.without_tables(dense) if rule.sparse else dense
    return (dense, statistics), (read, nudged)

  def add(sums: Any, batch: Batch) -> tuple[Any, Any]:
    found, lookups = gradients(batch)
    return jax.tree.map(jnp.add, sums, found), lookups

  shapes, _ = gradients.eval_shape(jax.tree.map(lambda array: array[0], groups))
  sums, lookups = jax.lax.scan(add, optax.tree.zeros_like(shapes), groups)
  # The shards repeat each other's work, but a GPU's rounding would part them.
  dense, statistics = jax.tree.map_with_path(
    lambda path, total: (
      total if meshes.by_item(path) else shards.over(jax.lax.pmax, total)
    ),
    shards.over(jax.lax.psum, sums, DATA),
  )
  if not rule.sparse:
    return dense, statistics, None
  rows = sparse_rows.merge(params, *lookups)
  return sparse_rows.with_gradients(dense, rows), statistics, rows


@functools.partial(
  jax.jit, static_argnames=("model", "rule"), donate_argnames="state"
)
def train_steps(
  state: TrainState,
  batches: Batch,
  rates: Rates,
  count: jax.Array,
  *,
  model: Model,
  rule: UpdateRule,
) -> tuple[TrainState, Statistics]:
  """Takes the first `count` of the steps from `feeding.feed`.

  Returns:
    The next state, and the steps' summed scalar statistics.
  """
  layout = meshes.specs(state)
  return meshes.on_each(
    functools.partial(_train_steps, model, rule),
    meshes.mesh(model.task.table_shards),
    (layout, jax.P(None, DATA), jax.P(), jax.P()),
    (layout, jax.P()),
  )(state, batches, rates, count)


def _train_steps(
  model: Model,
  rule: UpdateRule,
  state: TrainState,
  batches: Batch,
  rates: Rates,
  count: jax.Array,
) -> tuple[TrainState, Statistics]:
  @jax.jit  # So that the shapes and the loop share one trace.
  def step(number: Any, state: TrainState) -> tuple[TrainState, Statistics]:
    inputs = jax.tree.map(lambda array: array[number], (batches, rates))
    return _train_step(model, rule, state, *inputs)

  if len(batches.items) == 1:
    return step(0, state)

  def add(number: Any, carry: Any) -> tuple[TrainState, Statistics]:
    state, statistics = step(number, carry[0])
    return state, jax.tree.map(jnp.add, carry[1], statistics)

  zeros = optax.tree.zeros_like(step.eval_shape(count, state)[1])
  return jax.lax.fori_loop(jnp.zeros_like(count), count, add, (state, zeros))


def _train_step(
  model: Model, rule: UpdateRule, state: TrainState, groups: Batch, rates: Rates
) -> tuple[TrainState, Statistics]:
  """Lowers the mean loss a target."""
  gradients, statistics, rows = _summed_gradients(
    model, rule, state.weights, groups
  )
  scale = 1 / jnp.maximum(statistics["loss"].count, 1)
  whole = state.weights["params"], state.optimiser
  params, optimiser = sparse_rows.gather(whole, rows) if rows else whole
  updates, optimiser = rule.optimiser.update(
    optax.tree.scale(scale, gradients), optimiser, params
  )
  params = optax.apply_updates(
    params, optax.tree.scale(rates.learning, updates)
  ) | {name: params[name] for name in model.frozen}
  if rows:
    params, optimiser = sparse_rows.scatter(whole, (params, optimiser), rows)
  _, moved = model.apply(
    state.weights, statistics, method="advance", mutable=["state"]
  )
  mean_params = state.mean_params and optax.incremental_update(
    params, state.mean_params, rates.averaging
  )
  weights = {**state.weights, **moved, "params": params}
  scalars = {k: v for k, v in statistics.items() if not jnp.ndim(v.total)}
  return TrainState(weights, mean_params, optimiser), scalars
