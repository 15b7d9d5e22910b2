import jax
import numpy as np
import pytest

from ppd_jax.ops import drift


def cuts(*histories, causal):
  """Packs lists of divergences into one row, and lists the slots cut."""
  histories = [*histories, *[[0]] * (12 - sum(map(len, histories)))]
  positions = np.concatenate([np.arange(len(h)) for h in histories])
  owner = np.cumsum(positions == 0)
  same = owner[:, None] == owner
  found = jax.jit(drift.find_cuts)(
    np.concatenate(histories, dtype=np.float32),
    positions,
    np.tril(same) if causal else same,
  )
  return np.flatnonzero(found).tolist()


def test_divergence_is_of_an_event_from_the_one_before_in_its_history():
  memberships = np.array([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8], [0.2, 0.8]])

  found = jax.jit(drift.neighbour_divergence)(
    np.log(memberships), np.array([0, 1, 0, 1])
  )

  second = 0.9 * np.log(0.9 / 0.5) + 0.1 * np.log(0.1 / 0.5)
  np.testing.assert_allclose(found, [0, second, 0, 0], rtol=1e-5)


def test_the_deviation_is_the_sample_one_and_zero_where_undefined():
  counted = np.array([[1, 1, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]], bool)

  mean, deviation = jax.jit(drift.mean_and_deviation)(
    np.array([1.0, 3, 5, 99]), counted
  )

  np.testing.assert_allclose(mean, [3, 3, 0], rtol=1e-6)
  np.testing.assert_allclose(deviation, [2, 0, 0], rtol=1e-6)


def test_a_later_jump_hides_a_cut_only_in_the_full_context():
  # Up to the 4: mean 2, SD 1.7. Over all: mean 9.4, SD 17.2.
  history = [0, 1, 1, 4, 1, 40]

  assert cuts(history, causal=True) == [3, 5]
  assert cuts(history, causal=False) == [5]


@pytest.mark.parametrize("causal", [False, True])
def test_each_history_in_a_row_has_its_own_threshold(causal):
  assert cuts([0, 100, 100, 400], [0, 1, 1, 4], causal=causal) == [3, 7]


@pytest.mark.parametrize("causal", [False, True])
def test_short_or_even_histories_are_not_cut(causal):
  assert cuts([0], [0, 9], [0, 1, 9], [0, 2, 2, 2, 2], causal=causal) == []


def test_segments_end_at_cuts_and_at_the_ends_of_histories():
  first, last = jax.jit(drift.segment_bounds)(
    np.array([0, 0, 1, 1, 0, 0, 0, 1], bool), np.array([0, 1, 2, 3, 4, 0, 1, 2])
  )

  np.testing.assert_array_equal(first, [0, 0, 2, 3, 3, 5, 5, 7])
  np.testing.assert_array_equal(last, [1, 1, 2, 4, 4, 6, 6, 7])
