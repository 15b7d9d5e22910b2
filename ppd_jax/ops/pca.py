"""The top principal direction of every segment: PPD+ Eq. (37) to (39).

For centred events X, the top eigenvector u of the Gram matrix X X^T gives the
direction X^T u, and a segment's Gram matrix is a block of its row's. Segments
are grouped by length and solved in fixed chunks, so that only a loop's trip
count depends on the data.

Shapes: B rows, L events, D features, S segments in a chunk, W their width.
"""

import functools
from typing import Literal

import jax
import jax.numpy as jnp

Sign = Literal["mean", "largest"]

_matmul = functools.partial(jnp.matmul, precision="highest")
_SQUARINGS = 8
# Segments in a chunk, by width. jaxlib shares larger `eigh` batches among its
# threads, which can deadlock when each CPU core is a device.
_CHUNKS = {8: 128, 16: 64, 32: 32, 64: 8, 128: 2}


def unit(vectors: jax.Array) -> jax.Array:
  """Scales the last axis to length 1, and leaves zero vectors as they are."""
  squared = jnp.square(vectors).sum(-1, keepdims=True)
  return vectors * jax.lax.rsqrt(jnp.maximum(squared, 1e-36))


def top_eigenvector(gram_SxWxW: jax.Array) -> jax.Array:
  """Returns [S, W] for positive semi-definite matrices; zero for a zero one.

  Repeated squaring leaves only the leading eigenvectors. Batched `eigh` then
  separates the top two in the plane they span (Rayleigh-Ritz), for a small
  part of its cost on the whole matrix.
  """

  def rescaled(matrices: jax.Array) -> jax.Array:
    trace = jnp.trace(matrices, axis1=1, axis2=2)[:, None, None]
    return matrices / jnp.maximum(trace, 1e-30)

  def fourth_power(_: int, matrices: jax.Array) -> jax.Array:
    squared = _matmul(matrices, matrices)
    return rescaled(_matmul(squared, squared))

  gram_SxWxW = rescaled(gram_SxWxW)
  power_SxWxW = jax.lax.fori_loop(0, _SQUARINGS // 2, fourth_power, gram_SxWxW)
  largest_S = jnp.diagonal(power_SxWxW, axis1=1, axis2=2).argmax(-1)
  first_SxW = unit(power_SxWxW[jnp.arange(len(largest_S)), largest_S])
  second_SxW = (gram_SxWxW * first_SxW[:, None]).sum(-1)
  for _ in range(2):  # Once leaves rounding error that is not orthogonal.
    overlap_Sx1 = (first_SxW * second_SxW).sum(-1, keepdims=True)
    second_SxW -= overlap_Sx1 * first_SxW
  converged_Sx1 = jnp.square(second_SxW).sum(-1, keepdims=True) < 1e-14
  second_SxW = jnp.where(converged_Sx1, 0, unit(second_SxW))
  plane_Sx2xW = jnp.stack([first_SxW, second_SxW], axis=1)
  projected_Sx2x2 = _matmul(_matmul(plane_Sx2xW, gram_SxWxW), plane_Sx2xW.mT)
  top_Sx2 = jnp.linalg.eigh(projected_Sx2x2).eigenvectors[..., -1]
  return (top_Sx2[..., None] * plane_Sx2xW).sum(1)


def _solve_chunk(
  gram_BxLxL: jax.Array,
  row_S: jax.Array,
  end_S: jax.Array,
  size_S: jax.Array,
  width: int,
) -> tuple[jax.Array, jax.Array]:
  """Returns each segment's window: its first slot, and its [W] weights."""
  start_S = jnp.maximum(end_S + 1 - width, 0)
  block_SxWxW = jax.vmap(
    lambda row, start: jax.lax.dynamic_slice(
      gram_BxLxL, (row, start, start), (1, width, width)
    )[0]
  )(row_S, start_S)
  lag_SxW = (end_S - start_S)[:, None] - jnp.arange(width)
  inside_SxW = (lag_SxW >= 0) & (lag_SxW < size_S[:, None])
  share_SxW = inside_SxW / jnp.maximum(size_S, 1)[:, None]
  mean_SxW = (block_SxWxW * share_SxW[:, None]).sum(-1)
  mean_SxW -= (mean_SxW * share_SxW).sum(-1, keepdims=True) / 2
  centred_SxWxW = jnp.where(
    inside_SxW[:, None] & inside_SxW[..., None],
    block_SxWxW - mean_SxW[:, None] - mean_SxW[..., None],
    0,
  )
  return start_S, top_eigenvector(centred_SxWxW)


def _event_weights(gram_BxLxL: jax.Array, size_BxL: jax.Array) -> jax.Array:
  """Returns [B, L, L]: each direction as a weighted sum of its row's events."""
  rows, length = size_BxL.shape
  sizes = size_BxL.ravel()
  by_size = jnp.argsort(sizes)
  placing = jax.lax.ScatterDimensionNumbers((1,), (0,), (0, 1))

  def solve_bucket(
    weights: jax.Array, narrower: int, width: int, chunk: int
  ) -> jax.Array:
    begin, end = (sizes <= narrower).sum(), (sizes <= width).sum()

    def solve(number: jax.Array, weights: jax.Array) -> jax.Array:
      # A short last chunk repeats its final segment.
      place_S = jnp.minimum(begin + number * chunk + jnp.arange(chunk), end - 1)
      slot_S = by_size[place_S]
      start_S, weights_SxW = _solve_chunk(
        gram_BxLxL, slot_S // length, slot_S % length, sizes[slot_S], width
      )
      corner_Sx2 = jnp.stack([slot_S, start_S], axis=1)
      return jax.lax.scatter(weights, corner_Sx2, weights_SxW, placing)

    return jax.lax.fori_loop(0, -((begin - end) // chunk), solve, weights)

  # With its first event at the origin, a segment of two points along its last.
  weights = jnp.tile(jnp.eye(length, dtype=gram_BxLxL.dtype), (rows, 1))
  narrower = 2
  for width in [*(w for w in _CHUNKS if w < length), length]:
    chunk = next((n for w, n in _CHUNKS.items() if w >= width), 1)
    weights = solve_bucket(weights, narrower, width, chunk)
    narrower = width
  return weights.reshape(rows, length, length)


@functools.partial(jax.jit, static_argnames="sign")
def segment_directions(
  h_BxLxD: jax.Array,
  first_BxL: jax.Array,
  wanted_BxL: jax.Array,
  visible_BxLxL: jax.Array,
  *,
  sign: Sign,
) -> jax.Array:
  """Finds the direction of the events from `first` up to each wanted slot.

  The paper leaves the sign open. "mean" points along (segment mean - history
  mean); "largest" makes the largest component positive, and also settles the
  cases that "mean" cannot. A segment with no variance takes (segment mean -
  history mean) itself, which may be zero.

  Args:
    h_BxLxD: The encoded events. No gradient flows back to them.
    first_BxL: The first slot of each event's segment.
    wanted_BxL: The slots to solve. The others' output has no meaning.
    visible_BxLxL: The events that make up the history mean at each slot.
    sign: See above.

  Returns:
    [B, L, D] vectors of length 1 or 0.
  """
  h_BxLxD = jax.lax.stop_gradient(h_BxLxD)
  slot_L = jnp.arange(h_BxLxD.shape[1])
  size_BxL = slot_L + 1 - first_BxL
  # Moving each segment's first event to the origin avoids cancellation, and
  # makes a constant segment exactly zero.
  moved_BxLxD = h_BxLxD - jax.vmap(lambda h, first: h[first])(
    h_BxLxD, first_BxL
  )
  gram_BxLxL = _matmul(moved_BxLxD, moved_BxLxD.mT)
  weights_BxLxL = _event_weights(gram_BxLxL, size_BxL * wanted_BxL)
  direction_BxLxD = _matmul(weights_BxLxL, moved_BxLxD)

  inside_BxLxL = (slot_L >= first_BxL[..., None]) & (slot_L <= slot_L[:, None])
  seen_BxL = visible_BxLxL.sum(-1)
  contrast_BxLxL = jnp.where(inside_BxLxL, 1 / size_BxL[..., None], 0)
  contrast_BxLxL -= jnp.where(visible_BxLxL, 1 / seen_BxL[..., None], 0)
  offset_BxLxD = jnp.where(
    (seen_BxL > size_BxL)[..., None], _matmul(contrast_BxLxL, h_BxLxD), 0
  )

  lean_BxL = direction_BxLxD.max(-1) + direction_BxLxD.min(-1)
  if sign == "mean":
    along_BxL = (direction_BxLxD * offset_BxLxD).sum(-1)
    lean_BxL = jnp.where(along_BxL == 0, lean_BxL, along_BxL)
  direction_BxLxD *= jnp.where(lean_BxL < 0, -1, 1)[..., None]
  flat_BxLx1 = jnp.square(direction_BxLxD).sum(-1, keepdims=True) < 1e-12
  return unit(jnp.where(flat_BxLx1, offset_BxLxD, direction_BxLxD))
