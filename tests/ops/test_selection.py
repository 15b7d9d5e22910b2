import jax
import numpy as np
import pytest

from ppd_jax.ops import selection

# Slots 0 and 1 are another user's. The history of ten has six segments.
FIRST = np.array([0, 0, 2, 2, 2, 5, 6, 6, 8, 9, 9, 11])
PAST = np.arange(12) >= 2


def kept(cosines, rule, share=0.5):
  """What the last slot keeps, given the cosines of the six segments."""
  similarity = np.array([1.0, *cosines])[np.unique_inverse(FIRST)[1]]
  found = selection.select(
    similarity[None], PAST[None], FIRST, np.arange(12), rule=rule, share=share
  )
  return np.flatnonzero(found).tolist()


def test_a_segment_is_compared_by_the_direction_at_its_last_slot():
  directions = np.array([[1, 0], [0.6, 0.8], [0, 1], [-1, 0]])

  found = jax.jit(selection.segment_similarity, static_argnames="queries")(
    directions, np.array([1, 1, 3, 3]), queries=2
  )

  np.testing.assert_allclose(found, [[0.8, 0.8, 0, 0], [-0.6, -0.6, 1, 1]])


@pytest.mark.parametrize(
  ("rule", "expected"),
  [
    ("positive", [5, 6, 7, 8, 11]),
    # With the latest as 1, the mean is 0.25. By event it would be 0.03.
    ("mean", [6, 7, 8, 11]),
    # The SD is 0.68.
    ("mean_sd", [11]),
    ("none", list(range(2, 12))),
  ],
)
def test_threshold_rules_by_hand(rule, expected):
  # The latest has no direction, and is kept all the same.
  assert kept([-0.9, 0.2, 0.3, 0.9, 0, 0], rule) == expected


def test_mean_sd_keeps_a_segment_that_stands_out():
  # Mean 0.32, SD 0.49.
  assert kept([0, 0, 0.9, 0, 0, 1], "mean_sd") == [6, 7, 11]


@pytest.mark.parametrize(
  ("share", "expected"),
  [
    (0.01, [11]),
    (0.3, [4, 5, 11]),
    (0.31, [3, 4, 5, 11]),
    (1.0, list(range(2, 12))),
  ],
)
def test_share_keeps_the_best_and_then_the_latest_events(share, expected):
  assert kept([0.5, 0.9, -0.5, 0.1, 0.2, 0], "share", share) == expected


def test_random_keeps_whole_segments_at_the_given_rate():
  slots = np.arange(300)
  first, past = slots - slots % 2, np.tri(300, dtype=bool)

  found = np.asarray(
    selection.select(
      np.ones((300, 300)), past, first, slots, rule="random", share=0.3
    )
  )

  earlier = first < first[:, None]
  assert found[earlier].mean() == pytest.approx(0.3, abs=0.015)
  np.testing.assert_array_equal(found[earlier], found[:, first][earlier])
  np.testing.assert_array_equal(found[~earlier], past[~earlier])
  # Neither the query nor the segment decides alone.
  corner = found[150:, :150]
  assert corner.mean(0).std() < 0.1
  assert corner.mean(1).std() < 0.1
