import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ppd_jax.ops import fuzzy

CENTROIDS = np.array([[0.0, 0], [3, 0]])
# At distances (1, 2) and (3, 6); the last is padding.
EVENTS = np.array([[1.0, 0], [-3, 0], [9, 9]])
VALID = np.array([True, True, False])


@pytest.mark.parametrize(("fuzzifier", "near"), [(2.0, 4 / 5), (1.5, 16 / 17)])
def test_clustering_by_hand(fuzzifier, near):
  found = fuzzy.cluster(EVENTS, VALID, CENTROIDS, fuzzifier=fuzzifier)

  memberships = np.array([near, 1 - near])
  weights = memberships**fuzzifier
  close = functools.partial(np.testing.assert_allclose, rtol=1e-5)
  close(np.exp(found.log_memberships_LxC)[:2], [memberships, memberships])
  close(found.loss, weights @ [1 + 9, 4 + 36])
  close(found.mass_C, 2 * weights)
  close(found.pull_CxD, np.outer(weights, [1 - 3, 0]))


def test_an_event_on_a_centroid_belongs_to_it_with_finite_logs():
  found = fuzzy.cluster(CENTROIDS[[0, 1, 1]], VALID, CENTROIDS, fuzzifier=1.5)

  assert np.isfinite(found.log_memberships_LxC).all()
  np.testing.assert_allclose(
    np.exp(found.log_memberships_LxC)[:2], np.eye(2), atol=1e-6
  )


def test_skipping_the_gradient_through_memberships_changes_nothing():
  events = np.random.default_rng(0).normal(size=(3, 2))

  def ours(h):
    return fuzzy.cluster(h, VALID, CENTROIDS, fuzzifier=1.5).loss

  def as_printed(h):
    distances = jnp.linalg.norm(h[:2, None] - CENTROIDS, axis=-1)
    ratios = distances[:, :, None] / distances[:, None]
    return ((ratios**4).sum(-1) ** -1.5 * distances**2).sum()

  np.testing.assert_allclose(
    jax.jit(jax.grad(ours))(events),
    jax.jit(jax.grad(as_printed))(events),
    rtol=1e-4,
  )


def test_decay_is_the_share_kept_and_an_empty_centroid_stays():
  move = jax.jit(functools.partial(fuzzy.move_centroids, decay=0.75))

  moved = move(CENTROIDS, np.array([[8.0, 16], [0, 0]]), np.array([2.0, 0]))

  np.testing.assert_allclose(moved, [[8 / 2 / 4, 16 / 2 / 4], [3, 0]])
