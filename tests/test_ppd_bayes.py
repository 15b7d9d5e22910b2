"""PPD-Bayes against its definition, one backbone call at a time."""

import dataclasses

import numpy as np
import pytest

from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import explanations
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models import followers
from tests import logs

_HAZARD = 0.05
_RESTARTS = logs.tiny("ppd_bayes")["restarts"]


def _with_hazard(run, hazard=_HAZARD, *, plain=False, **others):
  state = {"hazard": hazard, "repeat_boost": 1, "follower_weight": 0} | others
  state = {name: np.float32(value) for name, value in state.items()}
  return ModelScorer(run.model, run.weights | {"state": state}, plain)


def _history(items, opens):
  return dataclasses.replace(
    Histories.of_lists([items]), opens=np.array(opens, bool)
  )


def _forecast(run, items, opens, start, end):
  """The backbone's distribution after items[start:end]."""
  plain = _with_hazard(run, plain=True)
  given = _history(items[start:end], opens[start:end]).padded(64)
  probability = np.exp(np.float64(plain(given, logs.MAX_LEN))[0])
  if run.model.task.filter_seen:
    probability[items[:end]] = 0
    probability /= probability.sum()
  return probability


def _posterior(run, items, opens):
  """Weighs each start by its likelihood of the whole history; 0 is none."""
  counts = run.weights["counts"]["items"]["events"] + 1.0

  def likelihood(start):
    total = 1.0
    for event, item in enumerate(items):
      since = start if event >= start else 0
      basket = max(n for n in range(event + 1) if opens[n])
      known = (
        _forecast(run, items, opens, since, basket) if basket > since else None
      )
      total *= counts[item] / counts.sum() if known is None else known[item]
    return total

  starts = [
    s for s in range(max(len(items) - _RESTARTS, 1), len(items)) if opens[s]
  ]
  weights = {0: likelihood(0)} | {s: _HAZARD * likelihood(s) for s in starts}
  return {s: weight / sum(weights.values()) for s, weight in weights.items()}


@pytest.mark.parametrize("variant", ["ppd_bayes", "ppd_bayes_repeats"])
@pytest.mark.parametrize(
  ("items", "opens"),
  [
    ([4], [1]),
    ([0, 7, 14, 21, 28], [1] * 5),
    ([0, 7, 14, 21, 3, 10, 40, 47], [1] * 8),
    ([0, 7, 14, 30, 37, 44], [1, 0, 1, 1, 0, 1]),
  ],
)
def test_scores_and_explanations_follow_the_posterior(
  trained, variant, items, opens
):
  run = trained(variant).run
  history = _history(items, opens)

  scores = _with_hazard(run)(history.padded(64), logs.MAX_LEN)[0]
  drift, relevance = explanations.explain(_with_hazard(run), history[[0, 0]])[
    :, 0, -len(items) :
  ]

  final = _posterior(run, items, opens)
  mixture = sum(
    w * _forecast(run, items, opens, s, len(items)) for s, w in final.items()
  )
  permitted = mixture > 0
  np.testing.assert_allclose(
    np.exp(scores)[permitted], mixture[permitted], rtol=5e-3
  )
  assert mixture.sum() == pytest.approx(1, abs=1e-3)
  for event in range(len(items)):
    kept = sum(w for start, w in final.items() if start <= event)
    assert relevance[event] == pytest.approx(kept, abs=1e-3)
    end = event + _RESTARTS
    judged = _posterior(run, items[:end], opens[:end]).get(event, 0) * (
      event > 0
    )
    assert drift[event] == pytest.approx(judged, abs=1e-3)


def test_a_hazard_of_zero_is_the_plain_backbone(trained):
  run = trained("ppd_bayes").run
  history = Histories.of_lists([[0, 7, 14, 3, 10]]).padded(64)

  scores = _with_hazard(run, 0)(history, logs.MAX_LEN)

  plain = _with_hazard(run, plain=True)(history, logs.MAX_LEN)
  np.testing.assert_allclose(scores[0], plain[0], atol=1e-4)


@pytest.mark.parametrize(("loss", "chosen"), [(0.01, 0.1), (0.2, 0.02)])
def test_takes_the_largest_hazard_within_a_standard_error(
  trained, loss, chosen
):
  run = trained("ppd_bayes").run
  noise = np.tile([-1.0, 1.0], 50)  # A paired standard error of 0.1.

  def validate(weights, plain):
    hazard = weights["state"]["hazard"]
    return noise - loss if hazard > 0.05 else np.zeros(100)

  weights, found = run.model.calibrate(run.weights, validate)

  assert found["hazard"] == chosen
  assert weights["state"]["hazard"] == np.float32(chosen)


def test_the_splice_test_finds_a_jump_on_the_ring(trained):
  found = trained("ppd_bayes").evaluate(splice=True)["splice"]

  assert found["untouched"]["model"] > 0.95
  assert found["spliced"][0]["k"] == 2
  assert found["spliced"][0]["exact_cut"] > 0.9


def test_followers_are_counted_within_each_history():
  table = followers.count(Histories.of_lists([[0, 1, 2], [0, 2], [0, 2, 0]]), 3)

  assert table["items"][0, :3].tolist() == [2, 1, 0]
  np.testing.assert_allclose(table["counts"][0, :4], [2.3, 1, 0.3, 0])
  np.testing.assert_allclose(table["counts"][1:].sum(1), [1, 1])


def test_followers_and_the_repeat_boost_shift_log_scores(trained):
  run = trained("ppd_bayes_repeats").run
  history = Histories.of_lists([[0, 7]]).padded(64)
  counts = np.zeros((logs.ITEMS, logs.ITEMS))
  for items in logs.planted_histories():
    np.add.at(counts, (items[:-3], items[1:-2]), 1)
    np.add.at(counts, (items[:-4], items[2:-2]), 0.3)

  before, after = (
    _with_hazard(run, **state)(history, logs.MAX_LEN)[0]
    for state in ({}, {"follower_weight": 0.5, "repeat_boost": 4})
  )

  expected = 0.5 * np.log1p(3 * (counts[7] + 0.3 * counts[0]))
  expected[[0, 7]] += np.log(4)
  np.testing.assert_allclose(after - before, expected, atol=1e-4)
