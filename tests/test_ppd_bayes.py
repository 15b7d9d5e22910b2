"""PPD-Bayes against its definition, one backbone call at a time."""

import dataclasses
import types

import numpy as np
import pytest

from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import explanations
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models import calibration, evidence
from tests import logs

_HAZARD = 0.05
_RESTARTS = logs.tiny("ppd_bayes")["restarts"]


def _with_hazard(run, hazard=_HAZARD, *, plain=False, **others):
  state = {"hazard": hazard, "blend": np.zeros(len(evidence.NAMES))} | others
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

  def ndcg(weights, plain):
    hazard = weights["state"]["hazard"]
    return noise - loss if hazard > 0.05 else np.zeros(100)

  weights, found = calibration.choose(
    dataclasses.replace(run.config.model, blend=False),
    run.weights,
    types.SimpleNamespace(ndcg=ndcg),
  )

  assert found["hazard"] == chosen
  assert weights["state"]["hazard"] == np.float32(chosen)


def test_the_splice_test_finds_a_jump_on_the_ring(trained):
  found = trained("ppd_bayes").evaluate(splice=True)["splice"]

  assert found["untouched"]["model"] > 0.95
  assert found["spliced"][0]["k"] == 2
  assert found["spliced"][0]["exact_cut"] > 0.9


def test_pairs_and_trends_are_counted_within_each_history():
  histories = dataclasses.replace(
    Histories.of_lists([[0, 1, 2], [0, 2]]), times=np.array([1, 2, 9, 3, 4])
  )

  tables = evidence.count(histories, 3)

  # Counts gain 3 pseudo-events: 5, 4 and 5.
  followers, leaders = tables["followers"], tables["leaders"]
  assert followers["items"][0, :2].tolist() == [2, 1]
  np.testing.assert_allclose(
    followers["values"][:, :2],
    [[1.8 / 5, 20**-0.5], [20**-0.5, 0], [0, 0]],
    rtol=1e-6,
  )
  assert leaders["items"][2, :2].tolist() == [0, 1]
  np.testing.assert_allclose(
    np.expm1(tables["totals"]),
    [[2, 1, 2], [0.25 + 0.5, 0.5, 2], [0, 0, 2]],
    rtol=1e-6,
  )


def test_the_blend_shifts_log_scores(trained):
  run = trained("ppd_bayes_repeats").run
  history = Histories.of_lists([[7, 0, 7]]).padded(64)
  table = run.weights["counts"]["evidence"]["followers"]
  links = np.zeros((logs.ITEMS, logs.ITEMS))
  np.add.at(
    links, (np.arange(logs.ITEMS)[:, None], table["items"]), table["values"]
  )

  before, after = (
    _with_hazard(run, plain=True, blend=blend)(history, logs.MAX_LEN)[0]
    for blend in (np.zeros(9), [0.5, 0, 0, 0, 0, 2, 1, 0, 0])
  )

  expected = 0.5 * np.log1p(30 * (1.36 * links[7] + 0.6 * links[0]))
  expected[[0, 7]] += 2 + np.log([2, 3])
  np.testing.assert_allclose(after - before, expected, atol=1e-4)


def test_lately_fades_by_time_and_the_last_basket_is_marked():
  history = dataclasses.replace(
    _history([0, 1, 0, 2], [1, 1, 1, 0]),
    times=np.array([0, 10, 20, 20]) * 10**9,
  )
  tables = evidence.count(history, 4) | {"half_life": 10.0}
  batch = batches.windows(history, 6)

  *_, lately, last_basket = evidence.features(tables, batch, 1.0 * batch.valid)

  np.testing.assert_allclose(np.expm1(lately[0]), [1.25, 0.5, 1, 0], atol=1e-6)
  assert last_basket[0].tolist() == [1, 0, 1, 0]


def test_the_blend_recovers_planted_weights_and_skips_empty_places():
  rng = np.random.default_rng(0)
  scores, features = rng.normal(size=(5000, 8)), rng.normal(size=(5000, 8, 2))
  scores[:, -1] = -np.inf
  noisy = 2 * scores + features @ [1, -0.5] + rng.gumbel(size=scores.shape)

  found = calibration.fit_blend(
    scores, features, noisy == noisy.max(1, keepdims=True)
  )

  np.testing.assert_allclose(found, [0.5, -0.25], atol=0.03)
