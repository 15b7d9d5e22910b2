"""Softmax losses that never hold every position's logits at once.

Shapes: T positions, D features, N items, S sampled items, W words of bits.
"""

import jax
import jax.numpy as jnp

from ppd_jax.ops import item_sets
from ppd_jax.ops.attention import MASKED


def _in_chunks(
  arrays: tuple[jax.Array | None, ...], num_items: int
) -> tuple[jax.Array | None, ...]:
  """Splits the first axis evenly, so that a chunk's logits stay in cache."""
  positions = len(jax.tree.leaves(arrays)[0])
  on_cpu = jax.default_backend() == "cpu"
  most = max(2**20 // num_items, 128) if on_cpu else max(2**27 // num_items, 8)
  chunks = -(-positions // most)
  size = -(-positions // chunks)

  def split(array: jax.Array) -> jax.Array:
    padding = [(0, chunks * size - positions)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(chunks, size, *array.shape[1:])

  return jax.tree.map(split, arrays)


def _whole_words(
  table_NxD: jax.Array, bias_N: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """Pads the catalogue with impossible items to the size of a bit set."""
  extra = -len(bias_N) % item_sets.BITS
  return (
    jnp.pad(table_NxD, ((0, extra), (0, 0))),
    jnp.pad(bias_N, (0, extra), constant_values=MASKED),
  )


def _exponentials(
  h_TxD: jax.Array,
  table_NxD: jax.Array,
  bias_N: jax.Array,
  excluded_TxW: jax.Array | None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Returns exp(logits - their maximum), its sums, and the log normalisers."""
  logits_TxN = h_TxD @ table_NxD.T + bias_N
  if excluded_TxW is not None:
    logits_TxN = jnp.where(item_sets.unpack(excluded_TxW), MASKED, logits_TxN)
  top_T = logits_TxN.max(-1)
  exp_TxN = jnp.exp(logits_TxN - top_T[:, None])
  sum_T = exp_TxN.sum(-1)
  return exp_TxN, sum_T, top_T + jnp.log(sum_T)


def log_normalisers(
  h_TxD: jax.Array,
  table_NxD: jax.Array,
  bias_N: jax.Array,
  excluded_TxW: jax.Array | None = None,
) -> jax.Array:
  """Computes log sum exp(h . item + bias) over the items not excluded."""
  table_NxD, bias_N = _whole_words(table_NxD, bias_N)
  chunked = jax.lax.map(
    lambda chunk: _exponentials(chunk[0], table_NxD, bias_N, chunk[1])[2],
    _in_chunks((h_TxD, excluded_TxW), len(bias_N)),
  )
  return chunked.ravel()[: len(h_TxD)]


def _normalisers_and_gradients(
  h_TxD: jax.Array,
  table_NxD: jax.Array,
  bias_N: jax.Array,
  counted_T: jax.Array,
  excluded_TxW: jax.Array | None,
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
  num_items = len(bias_N)
  table_NxD, bias_N = _whole_words(table_NxD, bias_N)

  def visit(
    sums: tuple[jax.Array, ...], chunk: tuple
  ) -> tuple[tuple[jax.Array, ...], jax.Array]:
    h, counted, excluded = chunk
    exp, exp_sum, normaliser = _exponentials(h, table_NxD, bias_N, excluded)
    # Scale the narrow side of each product, not the [T, N] probabilities.
    scale = counted / exp_sum
    total, table_gradient_DxN, bias_gradient_N = sums
    sums = (
      total + jnp.where(counted, normaliser, 0).sum(),
      table_gradient_DxN + (h * scale[:, None]).T @ exp,
      bias_gradient_N + scale @ exp,
    )
    return sums, (exp @ table_NxD) * scale[:, None]

  zeros = (
    jnp.zeros((), h_TxD.dtype),
    jnp.zeros_like(table_NxD.T),
    jnp.zeros_like(bias_N),
  )
  (total, table_gradient_DxN, bias_gradient_N), h_gradient = jax.lax.scan(
    visit, zeros, _in_chunks((h_TxD, counted_T, excluded_TxW), len(bias_N))
  )
  return total, (
    h_gradient.reshape(-1, h_TxD.shape[-1])[: len(h_TxD)],
    table_gradient_DxN.T[:num_items],
    bias_gradient_N[:num_items],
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
    h_TxD: The encoder's outputs.
    table_NxD: The items' output vectors.
    bias_N: Their biases.
    targets_T: The true items.
    counted_T: Which positions count, as booleans.
    excluded_TxW: Items to leave out of each softmax; never a counted target.
  """
  true_T = (h_TxD * table_NxD[targets_T]).sum(-1) + bias_N[targets_T]
  total = _summed_normalisers(h_TxD, table_NxD, bias_N, counted_T, excluded_TxW)
  return total - jnp.where(counted_T, true_T, 0).sum()


def sampled_softmax_loss(
  h_TxD: jax.Array,
  table_NxD: jax.Array,
  bias_N: jax.Array,
  targets_T: jax.Array,
  *,
  counted_T: jax.Array,
  sampled_S: jax.Array,
  probability_S: jax.Array,
) -> jax.Array:
  """Estimates `softmax_loss` from a sample of items shared by all positions.

  A sampled logit is lowered by log(S q), its expected count (logQ, Bengio and
  Senecal 2008). The target is counted exactly, so it is not lowered, and is
  dropped from the sample.
  """
  true_T = (h_TxD * table_NxD[targets_T]).sum(-1) + bias_N[targets_T]
  shift_S = bias_N[sampled_S] - jnp.log(len(sampled_S) * probability_S)
  logits_TxS = jnp.where(
    targets_T[:, None] == sampled_S,
    MASKED,
    h_TxD @ table_NxD[sampled_S].T + shift_S,
  )
  normaliser_T = jnp.logaddexp(true_T, jax.nn.logsumexp(logits_TxS, axis=-1))
  return jnp.where(counted_T, normaliser_T - true_T, 0).sum()
