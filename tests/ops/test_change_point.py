import jax
import numpy as np
import pytest

from ppd_jax.ops import change_point

EVENTS = [0, 0, 1, 0, 0, 2, 2, 2]


def next_probability(item, before):
  """A toy causal model: an urn of three items that favours what it has seen."""
  return (before.count(item) + 0.5) / (len(before) + 1.5)


def likelihood(events):
  return np.prod(
    [next_probability(x, events[:t]) for t, x in enumerate(events)]
  )


@jax.jit
def infer(restarted, unbroken, covered, possible, hazard):
  odds = change_point.log_odds(
    restarted, unbroken, covered, possible_S=possible, hazard=hazard
  )
  return odds, change_point.posterior(odds)


@pytest.mark.parametrize("hazard", [0.0, 0.02, 1.0])
def test_the_posterior_matches_whole_sequence_likelihoods(hazard):
  starts = range(2, len(EVENTS))
  possible = np.array([start != 4 for start in starts])
  # NaN wherever an entry must be ignored.
  restarted, unbroken = np.full((2, len(starts), len(starts)), np.nan)
  for row, start in enumerate(starts):
    for t in range(start, len(EVENTS)):
      entry = row, t - starts[0]
      restarted[entry] = next_probability(EVENTS[t], EVENTS[start:t])
      unbroken[entry] = next_probability(EVENTS[t], EVENTS[:t])

  odds, posterior = infer(
    np.log(restarted), np.log(unbroken), ~np.isnan(restarted), possible, hazard
  )

  broken = [likelihood(EVENTS[:s]) * likelihood(EVENTS[s:]) for s in starts]
  joint = np.append(likelihood(EVENTS), hazard * possible * broken)
  np.testing.assert_allclose(np.exp(odds), joint[1:] / joint[0], rtol=1e-5)
  np.testing.assert_allclose(posterior, joint / joint.sum(), rtol=1e-5)


def test_drift_and_relevance_by_hand():
  # After each event: no restart, one at the event before, one at the event.
  posteriors = np.array(
    [[1, 0, 0], [0.9, 0, 0.1], [0.5, 0.2, 0.3], [0.35, 0.6, 0.05]]
  )
  starts = np.array([[-1, 0], [0, 1], [1, 2], [2, 3]])

  drift, relevance = jax.jit(change_point.drift_and_relevance)(
    posteriors, starts
  )

  # Each event is last judged one event later, and the latest one at once.
  np.testing.assert_allclose(drift, [0, 0.2, 0.6, 0.05], rtol=1e-6)
  np.testing.assert_allclose(relevance, [0.35, 0.35, 0.35 + 0.6, 1], rtol=1e-6)
