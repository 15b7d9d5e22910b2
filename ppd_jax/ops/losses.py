"""Softmax losses that never hold every position's logits at once.

The table may be one shard of several, whose padding has a MASKED bias.
Shapes: T positions, D features, F = D + 1, N items, W words of an item set,
K intentions.
"""

from collections.abc import Callable
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from ppd_jax.ops import hardware, item_sets, shards
from ppd_jax.ops.attention import MASKED


def _chunk_size(positions: int, num_items: int) -> int:
  """Shares positions evenly among chunks whose logits stay in cache."""
  most = max(2**26 // num_items, 8)
  # Under 200 positions, passes over the table outweigh what the cache saves.
  cached = min(most, max(2**20 // num_items, 200))
  most = hardware.choose(cpu=cached, accelerator=most)
  chunks = -(-positions // most)
  return -(-positions // chunks)


def _in_chunks(
  visit: Callable[[Any, tuple], tuple[Any, Any]],
  carry: Any,
  arrays: tuple[Any, ...],
  num_items: int,
) -> tuple[Any, Any]:
  """Scans chunks of positions, and returns each position's outputs.

  `arrays` begins with which positions are wanted, and then their vectors. The
  others gather in the last chunks, which take no time.
  """
  positions, intentions = len(arrays[1]), math.prod(arrays[1].shape[1:-1])
  size = -(-_chunk_size(positions * intentions, num_items) // intentions)
  chunks, order_T = -(-positions // size), jnp.argsort(~arrays[0])

  def split(array: jax.Array) -> jax.Array:
    padding = [(0, chunks * size - positions)] + [(0, 0)] * (array.ndim - 1)
    padded = jnp.pad(jnp.take(array, order_T, 0), padding)
    return padded.reshape(chunks, size, *array.shape[1:])

  def join(array: jax.Array) -> jax.Array:
    return array.reshape(-1, *array.shape[2:])[jnp.argsort(order_T)]

  def skip(carry: Any, chunk: tuple) -> tuple[Any, Any]:
    _, shapes = jax.eval_shape(visit, carry, chunk)
    return carry, jax.tree.map(jnp.zeros_like, shapes)

  def if_wanted(carry: Any, chunk: tuple) -> tuple[Any, Any]:
    return jax.lax.cond(chunk[0].any(), visit, skip, carry, chunk)

  step = visit if chunks == 1 else if_wanted
  carry, outputs = jax.lax.scan(step, carry, jax.tree.map(split, arrays))
  return carry, jax.tree.map(join, outputs)


def _with_bias(
  h_TxD: jax.Array, table_NxD: jax.Array, bias_N: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """Makes the bias one more feature, which saves a pass over the logits.

  Also pads the catalogue, with impossible items, to the size of an item set.
  """
  extra = -len(bias_N) % item_sets.BITS
  bias_N = jnp.pad(bias_N, (0, extra), constant_values=MASKED)
  return (
    jnp.concatenate([h_TxD, jnp.ones_like(h_TxD[..., :1])], -1),
    jnp.column_stack([jnp.pad(table_NxD, ((0, extra), (0, 0))), bias_N]),
  )


def _logits(
  h_TxF: jax.Array, table_NxF: jax.Array
) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
  """Returns [T, N] logits, and what shares their gradient among the K.

  That gives [T K, N]. Intentions that tie for an item get equal shares.
  """
  flat = h_TxF.reshape(-1, h_TxF.shape[-1]) @ table_NxF.T
  if h_TxF.ndim == 2:
    return flat, lambda gradient_TxN: gradient_TxN
  each_TxKxN = flat.reshape(*h_TxF.shape[:2], -1)
  # Written out, these fuse into one loop, which a reduction would not.
  each = jnp.unstack(each_TxKxN, axis=1)
  best_TxN = functools.reduce(jnp.maximum, each)

  def shared(gradient_TxN: jax.Array) -> jax.Array:
    share_TxN = gradient_TxN / sum((one == best_TxN) * 1.0 for one in each)
    won_TxKxN = each_TxKxN == best_TxN[:, None]
    shares_TxKxN = jnp.where(won_TxKxN, share_TxN[:, None], 0)
    return jax.lax.optimization_barrier(shares_TxKxN).reshape(flat.shape)

  return best_TxN, shared


def _exponentials(
  logits_TxN: jax.Array, excluded_TxW: jax.Array | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Returns exp(logits - their maximum), its sums, and the log normalisers.

  The maximum includes the excluded items, which saves another pass. That is
  exact unless one of them leads every other item by some 60 nats.
  """
  top_T = shards.over(jax.lax.pmax, logits_TxN.max(-1))
  exp_TxN = jnp.exp(logits_TxN - top_T[:, None])
  if excluded_TxW is not None:
    exp_TxN = item_sets.without(exp_TxN, excluded_TxW)
  sum_T = jnp.maximum(shards.over(jax.lax.psum, exp_TxN.sum(-1)), 1e-30)
  return exp_TxN, sum_T, top_T + jnp.log(sum_T)


def log_normalisers(
  h_TxD: jax.Array,
  table_NxD: jax.Array,
  bias_N: jax.Array,
  excluded_TxW: jax.Array | None = None,
  wanted_T: jax.Array | None = None,
) -> jax.Array:
  """Computes log sum exp(h . item + bias) over the items not excluded.

  Only the wanted positions take time; the others' output has no meaning.
  """
  h_TxF, table_NxF = _with_bias(h_TxD, table_NxD, bias_N)
  wanted_T = jnp.ones(len(h_TxD), bool) if wanted_T is None else wanted_T

  def visit(_: None, chunk: tuple) -> tuple[None, jax.Array]:
    h, excluded = chunk[1:]
    return None, _exponentials(_logits(h, table_NxF)[0], excluded)[-1]

  arrays = wanted_T, h_TxF, excluded_TxW
  return _in_chunks(visit, None, arrays, len(bias_N))[1]


def _normalisers_and_gradients(
  h_TxD: jax.Array,
  table_NxD: jax.Array,
  bias_N: jax.Array,
  counted_T: jax.Array,
  excluded_TxW: jax.Array | None,
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
  h_TxF, table_NxF = _with_bias(h_TxD, table_NxD, bias_N)
  padded_NxD = table_NxF[:, :-1]

  def visit(gradient_FxN: jax.Array, chunk: tuple) -> tuple[jax.Array, tuple]:
    counted, h, excluded = chunk
    logits, shared = _logits(h, table_NxF)
    exp, exp_sum, normaliser = _exponentials(logits, excluded)
    flat, exp = h.reshape(-1, h.shape[-1]), shared(exp)
    # Scale the narrow side of each product, not the [T, N] probabilities.
    scale = jnp.repeat(counted / exp_sum, len(flat) // len(h))[:, None]
    h_gradient = (exp @ padded_NxD * scale).reshape(*h.shape[:-1], -1)
    return gradient_FxN + (flat * scale).T @ exp, (normaliser, h_gradient)

  gradient_FxN, (normalisers_T, h_gradient) = _in_chunks(
    visit,
    jnp.zeros_like(table_NxF.T),
    (counted_T, h_TxF, excluded_TxW),
    len(bias_N),
  )
  gradient_FxN = gradient_FxN[:, : len(bias_N)]
  return jnp.where(counted_T, normalisers_T, 0).sum(), (
    shards.over(jax.lax.psum, h_gradient),
    gradient_FxN[:-1].T,
    gradient_FxN[-1],
  )


@jax.custom_vjp
def _summed_normalisers(
  h_TxD: jax.Array,
  table_NxD: jax.Array,
  bias_N: jax.Array,
  counted_T: jax.Array,
  excluded_TxW: jax.Array | None,
) -> jax.Array:
  normalisers_T = log_normalisers(h_TxD, table_NxD, bias_N, excluded_TxW)
  return jnp.where(counted_T, normalisers_T, 0).sum()


_summed_normalisers.defvjp(
  _normalisers_and_gradients,
  lambda gradients, scale: (*(scale * g for g in gradients), None, None),
)


def softmax_loss(
  h_TxD: jax.Array,
  table_NxD: jax.Array,
  bias_N: jax.Array,
  targets_T: jax.Array,
  *,
  counted_T: jax.Array,
  excluded_TxW: jax.Array | None = None,
) -> jax.Array:
  """Sums -log softmax(h . item + bias)[target]: PPD+ Eq. (42) and (43).

  The loss and its gradients come from one pass over chunks of positions.

  Args:
    h_TxD: The encoder's outputs; or [T, K, D], to score by the best of K.
    table_NxD: The items' output vectors.
    bias_N: Their biases.
    targets_T: The true items.
    counted_T: Which positions count, as booleans.
    excluded_TxW: Items to leave out of each softmax; never a counted target.
  """
  h_TxKxD = h_TxD.reshape(len(h_TxD), -1, h_TxD.shape[-1])
  true_T = (
    (h_TxKxD * shards.take(table_NxD, targets_T)[:, None]).sum(-1).max(-1)
  )
  true_T += shards.take(bias_N, targets_T)
  total = _summed_normalisers(h_TxD, table_NxD, bias_N, counted_T, excluded_TxW)
  return total - jnp.where(counted_T, true_T, 0).sum()
