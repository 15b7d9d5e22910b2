"""Attention within one row of events; `jax.vmap` it over a batch.

Shapes: L positions, T queries (the row's last T positions), H heads,
D features.
"""

import functools

import jax
import jax.numpy as jnp

# Finite, so that masking everything gives no NaN.
MASKED = -1e30


@functools.partial(jax.jit, static_argnames="causal")
def visibility(positions_L: jax.Array, *, causal: bool) -> jax.Array:
  """Returns [L, L]: whether the event of a row sees the event of a column.

  A history starts wherever the position is 0. Padding has position 0, so each
  padded slot is a history of its own, which nothing else sees.
  """
  slot_L = jnp.arange(len(positions_L))
  start_L = slot_L - positions_L
  same_LxL = start_L[:, None] == start_L
  return same_LxL & (slot_L[:, None] >= slot_L) if causal else same_LxL


@jax.custom_jvp
def masked_softmax(logits: jax.Array, visible: jax.Array) -> jax.Array:
  """A softmax over the visible entries of the last axis; one must be."""
  return jax.nn.softmax(jnp.where(visible, logits, MASKED))


@masked_softmax.defjvp
def _masked_softmax_jvp(
  primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
  # In terms of the output alone: one array to keep, and fewer passes over it.
  weights, tangent = masked_softmax(*primals), tangents[0]
  mean = (weights * tangent).sum(-1, keepdims=True)
  return weights, weights * (tangent - mean)


@jax.jit
def attention_weights(
  q_HxTxD: jax.Array,
  k_HxLxD: jax.Array,
  visible_TxL: jax.Array,
  bias_HxTxL: jax.Array | None = None,
) -> jax.Array:
  """Computes softmax(Q K^T / sqrt(D) + bias): PPD+ Eq. (28), with a mask."""
  scaled_HxTxD = q_HxTxD * q_HxTxD.shape[-1] ** -0.5
  logits_HxTxL = jnp.einsum("htd,hld->htl", scaled_HxTxD, k_HxLxD)
  if bias_HxTxL is not None:
    logits_HxTxL += bias_HxTxL
  return masked_softmax(logits_HxTxL, visible_TxL)


def bias_by_distance(table_HxL: jax.Array) -> jax.Array:
  """Returns [H, L, L] with table[h, i - j] at (h, i, j), and 0 for j > i.

  Shifts rows by a reshape, whose gradient is a sum where a gather's would be
  a slow scatter.
  """
  heads, length = table_HxL.shape
  padded = jnp.pad(table_HxL[:, ::-1], ((0, 0), (0, length)))
  flat = jnp.tile(padded, length)[:, : length * (2 * length - 1)]
  return flat.reshape(heads, length, 2 * length - 1)[..., length - 1 :]
