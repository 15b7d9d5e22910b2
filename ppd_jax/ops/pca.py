"""The top principal direction of every segment: PPD+ Eq. (37) to (39).

For centred events X, the top eigenvector u of the Gram matrix X X^T gives the
direction X^T u. Segments are grouped by length and solved in fixed chunks, so
that only a loop's trip count depends on the data.

Shapes: B rows, L events, E = B L, D features, S segments in a chunk,
W their width.
"""

import functools
from typing import Literal

import jax
import jax.numpy as jnp

from ppd_jax.ops import hardware

Sign = Literal["mean", "largest"]

_matmul = functools.partial(jnp.matmul, precision="highest")
_SQUARINGS = 10
# Segments in a chunk, by width. jaxlib shares larger `eigh` batches among its
# threads, which can deadlock when each CPU core is a device.
_CPU_CHUNKS = {8: 32, 16: 16, 32: 8, 64: 2, 128: 1}
_ACCELERATOR_CHUNKS = {16: 4096, 64: 512, 256: 64}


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
  unroll = hardware.choose(cpu=False, accelerator=True)
  power_SxWxW = jax.lax.fori_loop(
    0, _SQUARINGS // 2, fourth_power, gram_SxWxW, unroll=unroll
  )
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
  moved_ExD: jax.Array, end_S: jax.Array, size_S: jax.Array, width: int
) -> tuple[jax.Array, jax.Array]:
  """Returns the segments' [S, D] directions, of any length, and their means."""
  lag_W = jnp.arange(width)
  inside_SxWx1 = (lag_W < size_S[:, None])[..., None]
  # Lags past a segment's start read its first event, which is zero.
  x_SxWxD = moved_ExD[end_S[:, None] - jnp.minimum(lag_W, size_S[:, None] - 1)]
  mean_SxD = x_SxWxD.sum(1) / size_S[:, None]
  x_SxWxD = jnp.where(inside_SxWx1, x_SxWxD - mean_SxD[:, None], 0)
  if width > moved_ExD.shape[1]:
    return top_eigenvector(_matmul(x_SxWxD.mT, x_SxWxD)), mean_SxD
  weights_SxW = top_eigenvector(_matmul(x_SxWxD, x_SxWxD.mT))
  return _matmul(weights_SxW[:, None], x_SxWxD)[:, 0], mean_SxD


def _solve(
  moved_ExD: jax.Array, size_E: jax.Array, longest: int
) -> tuple[jax.Array, jax.Array]:
  """As `_solve_chunk`, for the segment that ends at each event."""
  by_size_E = jnp.argsort(size_E)
  chunks = hardware.choose(cpu=_CPU_CHUNKS, accelerator=_ACCELERATOR_CHUNKS)

  def solve_bucket(solved: tuple, narrower: int, width: int) -> tuple:
    chunk = min(
      next((n for w, n in chunks.items() if w >= width), 1), len(size_E)
    )
    begin, end = (size_E <= narrower).sum(), (size_E <= width).sum()

    def solve_next(number: jax.Array, solved: tuple) -> tuple:
      # A short last chunk repeats its final segment.
      place_S = jnp.minimum(begin + number * chunk + jnp.arange(chunk), end - 1)
      end_S = by_size_E[place_S]
      found = _solve_chunk(moved_ExD, end_S, size_E[end_S], width)
      return jax.tree.map(lambda a, new: a.at[end_S].set(new), solved, found)

    return jax.lax.fori_loop(0, -((begin - end) // chunk), solve_next, solved)

  # The closed form for segments of one and two events.
  solved, narrower = (moved_ExD, moved_ExD / 2), 2
  for width in [*(w for w in chunks if w < longest), longest]:
    solved, narrower = solve_bucket(solved, narrower, width), width
  return solved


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
    visible_BxLxL: The events that make up the history mean at each slot; or
      [B, 1, L], if they are the same at all.
    sign: See above.

  Returns:
    [B, L, D] vectors of length 1 or 0.
  """
  h_BxLxD = jax.lax.stop_gradient(h_BxLxD)
  _, length, dim = h_BxLxD.shape
  size_BxL = jnp.arange(length) + 1 - first_BxL
  # Moving each segment's first event to the origin avoids cancellation, and
  # makes a constant segment exactly zero.
  origin_BxLxD = jax.vmap(lambda h, first: h[first])(h_BxLxD, first_BxL)
  direction_BxLxD, mean_BxLxD = (
    array.reshape(h_BxLxD.shape)
    for array in _solve(
      (h_BxLxD - origin_BxLxD).reshape(-1, dim),
      (size_BxL * wanted_BxL).ravel(),
      length,
    )
  )

  seen_BxLxL = visible_BxLxL.astype(h_BxLxD.dtype)
  seen_BxLx1 = seen_BxLxL.sum(-1, keepdims=True)
  offset_BxLxD = jnp.where(
    seen_BxLx1 > size_BxL[..., None],
    origin_BxLxD + mean_BxLxD - _matmul(seen_BxLxL, h_BxLxD) / seen_BxLx1,
    0,
  )

  lean_BxL = direction_BxLxD.max(-1) + direction_BxLxD.min(-1)
  if sign == "mean":
    along_BxL = (direction_BxLxD * offset_BxLxD).sum(-1)
    lean_BxL = jnp.where(along_BxL == 0, lean_BxL, along_BxL)
  direction_BxLxD *= jnp.where(lean_BxL < 0, -1, 1)[..., None]
  flat_BxLx1 = jnp.square(direction_BxLxD).sum(-1, keepdims=True) < 1e-12
  return unit(jnp.where(flat_BxLx1, offset_BxLxD, direction_BxLxD))
