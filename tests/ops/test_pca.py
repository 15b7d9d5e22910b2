"""The tests share one shape and one sign, as the solver is slow to compile."""

import jax
import numpy as np
import pytest

from ppd_jax.ops import pca
from tests import numpy_ppd_plus

ROWS, LENGTH, DIM = 8, 200, 24
SLOTS = np.arange(LENGTH)
EVERY_SLOT = np.ones((ROWS, LENGTH), bool)
# Row r is cut into segments of PERIODS[r] events.
PERIODS = np.array([4, 8, 8, 16, 32, 64, 128, 200])
FIRST = SLOTS - SLOTS % PERIODS[:, None]
LAST = PERIODS[:, None] == SLOTS + 1 - FIRST


def solve(h, wanted=EVERY_SLOT):
  visible = np.tile(np.tri(LENGTH, dtype=bool), (ROWS, 1, 1))
  return np.asarray(
    pca.segment_directions(np.float32(h), FIRST, wanted, visible, sign="mean")
  )


def compare(h, wanted):
  """Signed cosines with float64 `eigh`, and how clear-cut each of those is."""
  found, h = solve(h, wanted), np.float64(np.float32(h))
  cosines, margins = [], []
  for row, end in np.argwhere(wanted):
    expected, margin = numpy_ppd_plus.direction_of(
      h[row, FIRST[row, end] : end + 1], h[row, : end + 1], "mean"
    )
    cosines.append(found[row, end] @ expected)
    margins.append(margin)
  return np.array(cosines), np.array(margins)


def noise(seed=0):
  return np.random.default_rng(seed).normal(size=(ROWS, LENGTH, DIM))


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (10, 0.01), (0, 1000)])
def test_segments_of_every_length_match_float64(shift, scale):
  # Each open segment is solved, which overflows a chunk in every bucket.
  cosines, margins = compare(shift + scale * noise(), EVERY_SLOT & (SLOTS > 0))

  assert np.abs(cosines).min() > 0.999
  signed = margins > 1e-4
  assert signed.mean() > 0.95
  assert (cosines[signed] > 0).all()


def test_a_few_wanted_slots_among_many_match_float64():
  wanted = np.random.default_rng(1).random((ROWS, LENGTH)) < 0.02

  cosines, _ = compare(noise(), wanted & (SLOTS > 0))

  assert np.abs(cosines).min() > 0.999


def with_spectrum(top):
  """Whole segments whose largest eigenvalues are `top`, and the rest 0.5."""
  rng = np.random.default_rng(2)
  h = noise()
  for row, end in np.argwhere(LAST):
    segment = h[row, FIRST[row, end] : end + 1]
    rank = min(len(segment) - 1, DIM)
    left = np.linalg.qr(segment - segment.mean(0))[0][:, :rank]
    right = np.linalg.qr(rng.normal(size=(DIM, rank)))[0]
    values = np.append(top, np.full(DIM, 0.5))[:rank]
    segment[:] = left * np.sqrt(values) @ right.T
  return h


@pytest.mark.parametrize(
  "top", [(1, 0.99), (1, 0.999), (1, 0.999, 0.95), (1, 0.995, 0.99)], ids=str
)
def test_nearly_equal_top_eigenvalues_are_told_apart(top):
  cosines, _ = compare(with_spectrum(top), LAST)

  assert np.abs(cosines).min() > 0.999


def test_equal_top_eigenvalues_give_some_direction_of_most_variance():
  h = with_spectrum((1, 1, 1))

  found = solve(h, LAST)

  for row, end in np.argwhere(LAST):
    spread = h[row, FIRST[row, end] : end + 1] @ found[row, end]
    assert spread @ spread == pytest.approx(1, abs=1e-4)


def test_a_constant_segment_points_away_from_the_history_mean():
  h = np.take_along_axis(noise(), FIRST[..., None], axis=1)
  later = FIRST > 0

  cosines, _ = compare(h, later)

  np.testing.assert_allclose(cosines, 1, atol=1e-4)
  # The first segment is its whole history so far, and so has no direction.
  assert not solve(h)[~later].any()


def test_no_gradient_reaches_the_events():
  def total(h):
    first, wanted = np.zeros((1, 2), int), np.ones((1, 2), bool)
    visible = np.ones((1, 2, 2), bool)
    return pca.segment_directions(h, first, wanted, visible, sign="mean").sum()

  assert not np.any(jax.jit(jax.grad(total))(noise()[:1, :2]))
