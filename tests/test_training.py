import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import ppd_jax
from ppd_jax.ops import hardware
from ppd_jax.training import loop
from ppd_jax.training.record import Record
from tests import logs


def test_the_sharded_step_follows_the_mean_gradient_of_the_whole_batch(trained):
  run = trained("sasrec").run
  batcher = loop.make_batcher(run.model, run.split.train, run.config.train)
  trainer = loop.Trainer(run.model, run.weights, batcher, run.config.train)
  batch = batcher(0)

  @jax.jit
  @jax.grad
  def gradient(params):
    weights = run.weights | {"params": params}
    return (
      run.model.apply(weights, batch, method="objective")[0]
      / batch.counted.sum()
    )

  trainer.take_steps(1)

  # After one step, Adam's first moment is a tenth of the gradient.
  jax.tree.map(
    lambda moment, expected: np.testing.assert_allclose(
      10 * moment, expected, atol=1e-5
    ),
    jax.device_get(trainer.state.optimiser[0].mu),
    gradient(run.weights["params"]),
  )


@pytest.mark.parametrize("variant", ["ppd_plus", "ppd_bayes"])
def test_an_accelerators_sizes_change_no_result(trained, variant, monkeypatch):
  run = trained(variant).run
  batcher = loop.make_batcher(run.model, run.split.train, run.config.train)

  def after_three_steps(kind):
    monkeypatch.setattr(hardware, "choose", lambda **sizes: sizes[kind])
    jax.clear_caches()
    trainer = loop.Trainer(run.model, run.weights, batcher, run.config.train)
    calls = 0
    while trainer.record.steps < 3:
      trainer.take_steps(3 - trainer.record.steps)
      calls += 1
    trainer.wait()
    return calls, trainer.record.means(), trainer.state.weights["params"]

  few, means, params = after_three_steps("accelerator")
  many, expected_means, expected = after_three_steps("cpu")

  assert (few, many) == (1, 3)
  assert means == pytest.approx(expected_means, rel=1e-4)
  np.testing.assert_allclose(
    params["items"]["inputs"], expected["items"]["inputs"], atol=1e-4
  )


def test_early_stopping_keeps_the_best_epoch(trained, tmp_path):
  run = trained("sasrec").run
  settings = run.config.train.pick(logs.tiny("sasrec") | {"patience": 2})
  batcher = loop.make_batcher(run.model, run.split.train, settings)
  trainer = loop.Trainer(run.model, run.weights, batcher, settings)
  judged = []

  def validate(weights, epoch):
    judged.append(weights)
    return [0.5, 0.5, 0.4, 0.9][epoch - 1]

  trainer.run(
    ppd_jax.files.absolute(tmp_path),
    "train",
    validate=validate,
    checkpoint_seconds=60,
  )

  assert (len(judged), trainer.record.best_epoch) == (3, 1)
  np.testing.assert_equal(trainer.best, jax.device_get(judged[0]))


def test_without_validation_the_last_epoch_is_kept():
  record = Record()

  assert [record.close_epoch(None) for _ in range(2)] == [True, True]
  assert record.best_epoch == 2


def test_refit_serves_what_only_the_held_out_events_teach(trained):
  # Every history ends 0, 1, against the ring, where 7 follows 0.
  histories = [[*items, 0, 1] for items in logs.planted_histories()]
  store = logs.store_of(histories)
  settings = logs.tiny("sasrec") | {"filter_seen": True}

  refitted = ppd_jax.fit(store, refit=True, **settings)

  tested = ppd_jax.Recommender(
    dataclasses.replace(refitted.run, served_weights=refitted.run.weights)
  )
  assert tested.recommend(histories=["i000"], k=1)["item"].to_pylist() != [
    "i001"
  ]
  assert refitted.recommend(histories=["i000"], k=1)["item"].to_pylist() == [
    "i001"
  ]
  assert refitted.evaluate()["test"] == tested.evaluate()["test"]


def test_the_test_split_can_wait_until_tuning_is_over(trained, tmp_path):
  settings = logs.tiny("sasrec")

  tuning = ppd_jax.fit(logs.planted(), tmp_path, test=False, **settings)
  assert tuning.metrics["test"] is None and tuning.metrics["popularity"] is None
  assert tuning.evaluate()["test"] is None

  final = ppd_jax.fit(logs.planted(), tmp_path, **settings)
  assert final.metrics["test"] == trained("sasrec").metrics["test"]
  assert final.metrics["train"] == tuning.metrics["train"]


@pytest.mark.parametrize(
  ("repeats", "protocol", "filtered"),
  [(0, "none", True), (1, "none", True), (2, "none", False), (0, "ppd", False)],
)
def test_seen_items_are_kept_above_five_percent_repeats(
  repeats, protocol, filtered
):
  items = [*range(20 - repeats), *range(repeats)]
  table = pd.DataFrame({"user": "u", "item": items, "time": range(20)})

  fitted = ppd_jax.fit(table, model="popularity", protocol=protocol)

  assert fitted.metrics["filter_seen"] == filtered
  assert (fitted.recommend().num_rows == 0) == filtered
