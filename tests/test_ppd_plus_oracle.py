"""The static-shape PPD+ against plain NumPy, and against its own prefixes."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.models.base import Task
from ppd_jax.models.ppd_plus import PPDPlus
from ppd_jax.models.settings import PPDPlusSettings
from tests import numpy_ppd_plus as oracle

ITEMS, LENGTH, ROWS = 60, 24, 120
NEAR_TIE = 1e-4

DEFAULT = PPDPlusSettings(
  dim=12, max_len=LENGTH, num_blocks=1, clusters=4, keep_share=0.6
)
PAPER = dataclasses.replace(
  DEFAULT,
  context="full",
  fuzzifier=2.0,
  sign="largest",
  residual=False,
  count_from="oldest",
  cls_reads_latest=False,
)
VARIANTS = {
  "default": DEFAULT,
  "paper": PAPER,
  "causal_largest": dataclasses.replace(
    DEFAULT, sign="largest", count_from="oldest", num_blocks=2
  ),
  "full_mean": dataclasses.replace(PAPER, sign="mean", count_from="cls"),
}
RULES = ("positive", "mean", "mean_sd", "share", "none")
ALL_RULES = (*RULES, "random")

close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=2e-4)


class Run(NamedTuple):
  trace: Any
  outputs: np.ndarray
  logits: np.ndarray


def _run_model(model, batch, queries):
  x = model.items(batch.items)
  trace = model.trace(x, batch, queries)
  outputs = model.encode(x, batch, queries)
  return Run(trace, outputs, model.score(outputs[:, -1]))


def run(variant, rule, batch, queries):
  """Not under one `jit`: all variants then share each compiled operation."""
  model = PPDPlus(
    settings_of(variant, rule), Task(num_items=ITEMS, filter_seen=False)
  )
  weights = jax.device_put(weights_of(variant))
  return jax.device_get(
    model.apply(weights, jax.device_put(batch), queries, method=_run_model)
  )


def settings_of(variant, rule):
  return dataclasses.replace(VARIANTS[variant], selection=rule)


@functools.cache
def weights_of(variant):
  return oracle.random_weights(VARIANTS[variant], ITEMS)


@functools.cache
def exact_weights(variant):
  return jax.tree.map(np.float64, weights_of(variant))


@functools.cache
def drift_of(variant, history):
  weights, settings = exact_weights(variant), VARIANTS[variant]
  h = oracle.encode(weights["params"], list(history), settings)
  return oracle.detect_drift(h, weights["state"]["centroids"], settings)


def random_histories(lengths, seed):
  rng = np.random.default_rng(seed)
  return [tuple(rng.integers(ITEMS, size=size)) for size in lengths]


def alone(histories):
  return batches.windows(Histories.of_lists(histories), LENGTH)


HISTORIES = random_histories(np.arange(ROWS) % LENGTH + 1, seed=1)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_histories_include_the_awkward_ones(variant):
  drifts = [drift_of(variant, history) for history in HISTORIES]

  assert {1, 2, LENGTH} <= {len(history) for history in HISTORIES}
  assert any(len(drift.h) > 3 and not drift.cuts for drift in drifts)
  sizes = {len(segment) for d in drifts if d.cuts for segment in d.segments}
  assert {1, 2, 3} <= sizes
  assert max(sizes) > 8


@pytest.mark.parametrize("variant", VARIANTS)
def test_drift_detection_matches_algorithm_2(variant):
  trace = run(variant, "positive", alone(HISTORIES), 1).trace

  clear = 0
  for row, history in enumerate(HISTORIES):
    expected, own = drift_of(variant, history), np.s_[row, -len(history) :]
    close(trace.h_BxLxD[own], expected.h)
    close(
      np.exp(trace.clustering.log_memberships_LxC[own]), expected.memberships
    )
    close(trace.divergence_BxL[own], expected.divergences)
    if expected.margin > NEAR_TIE:
      clear += 1
      cuts = np.flatnonzero(trace.cuts_BxL[row]) - (LENGTH - len(history))
      assert cuts.tolist() == expected.cuts
  assert clear >= 0.95 * ROWS


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_selection_and_prediction_match_algorithm_3(variant, rule):
  settings, params = (
    settings_of(variant, rule),
    exact_weights(variant)["params"],
  )

  trace, outputs, logits = run(variant, rule, alone(HISTORIES), 1)

  clear = dropping = 0
  for row, history in enumerate(HISTORIES):
    drift = drift_of(variant, history)
    expected = oracle.select(drift, settings)
    if min(drift.margin, expected.margin) <= NEAR_TIE:
      continue
    clear += 1
    dropping += len(expected.kept) < len(history)
    start = LENGTH - len(history)
    close(trace.similarity_BxTxL[row, 0, start:], expected.cosines, atol=2e-3)
    kept = np.flatnonzero(trace.kept_BxTxL[row, 0]) - start
    assert kept.tolist() == expected.kept
    output = oracle.encode_kept(params, [history[t] for t in kept], settings)
    close(outputs[row, 0], output)
    close(logits[row], oracle.logits_of(params, output))
  assert clear >= 0.95 * ROWS
  assert rule == "none" or dropping > ROWS / 4


def packed_with_prefixes():
  """Rows that users share, each event's (row, slot), and its prefix."""
  rows = [(24,), (1, 14, 9), (11, 1, 12), (2, 19), (20, 4)]
  batch = alone([()] * ROWS)
  places, prefixes = [], []
  for row, lengths in enumerate(rows):
    slot = 0
    for history in random_histories(lengths, seed=10 + row):
      for position, item in enumerate(history):
        batch.items[row, slot], batch.positions[row, slot] = item, position
        batch.valid[row, slot] = True
        places.append((row, slot))
        prefixes.append(history[: position + 1])
        slot += 1
  return batch, places, prefixes


@pytest.mark.parametrize("rule", ALL_RULES)
@pytest.mark.parametrize("variant", ["default", "causal_largest"])
def test_one_causal_pass_equals_a_run_on_each_prefix(variant, rule):
  packed, places, prefixes = packed_with_prefixes()
  # The random rule has no near-ties of its own.
  judged = settings_of(variant, "none" if rule == "random" else rule)

  together = run(variant, rule, packed, LENGTH)
  apart = run(variant, rule, alone(prefixes + [()] * (ROWS - len(prefixes))), 1)

  clear = dropping = 0
  for number, (row, slot) in enumerate(places):
    drift = drift_of(variant, prefixes[number])
    if min(drift.margin, oracle.select(drift, judged).margin) <= NEAR_TIE:
      continue
    clear += 1
    kept = np.flatnonzero(together.trace.kept_BxTxL[row, slot]) - slot
    expected = np.flatnonzero(apart.trace.kept_BxTxL[number, 0]) - (LENGTH - 1)
    assert kept.tolist() == expected.tolist()
    dropping += len(kept) < len(prefixes[number])
    close(together.outputs[row, slot], apart.outputs[number, 0])
  assert clear >= 0.95 * len(places)
  assert rule == "none" or dropping >= 10
