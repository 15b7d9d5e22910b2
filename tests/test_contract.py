"""What every registered model must do."""

import shutil

import jax
import numpy as np
import pytest

import ppd_jax
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import metrics
from ppd_jax.training import loop
from tests import logs

pytestmark = pytest.mark.parametrize("variant", logs.VARIANTS)


def _scores(run, lists, length=logs.MAX_LEN):
  histories = Histories.of_lists(lists).padded(64)
  return np.asarray(run.served(histories, length))[: len(lists)]


def test_learns_a_planted_pattern(trained, variant):
  recommender = trained(variant)
  if recommender.run.model.batch_kind is not None:
    assert recommender.metrics["test"]["hr@1"] > 0.9
    assert recommender.metrics["popularity"]["hr@1"] < 0.1
    # The curve is the network's alone, before any counts are blended in.
    curves = recommender.metrics["train"]["curves"]
    assert max(point["validation_ndcg@10"] for point in curves) > 0.9
    return
  # A model that only counts can learn only that some items are common.
  histories = [[2 + user % 9, 1, 0, 11, 12] for user in range(20)]
  fitted = ppd_jax.fit(logs.store_of(histories), **logs.tiny(variant))
  listed = fitted.recommend(histories=["i005"], k=2)["item"].to_pylist()
  assert set(listed) == {"i000", "i001"}


def test_ignores_padding(trained, variant):
  run = trained(variant).run
  lists = [[3], [5, 12, 40], [9, 16, 23, 2, 9]]

  np.testing.assert_allclose(
    _scores(run, lists), _scores(run, lists, length=5), rtol=1e-4, atol=1e-4
  )


def test_other_rows_change_no_score(trained, variant):
  run = trained(variant).run

  beside_one = _scores(run, [[5, 12, 40], [1]])
  beside_another = _scores(run, [[5, 12, 40], [8, 7, 6, 5, 4, 3, 2, 1]])

  np.testing.assert_allclose(beside_one[0], beside_another[0], atol=1e-5)


def test_no_later_event_or_other_user_reaches_a_target(trained, variant):
  run = trained(variant).run
  model = run.model
  if model.batch_kind is None:
    pytest.skip("It has no training pass.")
  packed = model.batch_kind == "packed"
  batch = loop.make_batcher(model, run.split.train, run.config.train)(0)
  # Row 0 holds two events of a stranger (or padding), then the user's own.
  positions, valid = batch.positions.copy(), batch.valid.copy()
  positions[0] = [0, packed, 0, 1, 2, 3, 4, 5]
  valid[0] = [packed, packed, *[True] * 6]
  slot = 5 if packed else 7
  counted = np.zeros_like(batch.counted)
  counted[0, slot - logs.MAX_LEN] = True
  batch = batch._replace(
    positions=positions,
    valid=valid,
    counted=counted,
    targets=np.full_like(batch.targets, 59),
  )

  @jax.jit
  def loss(batch):
    return model.apply(run.served.on_device, batch, method="objective")[0]

  def loss_of_target(items):
    rows = batch.items.copy()
    rows[0] = items
    given = batch._replace(items=rows)
    # Any loss that needs no target, such as a cluster loss, cancels.
    none = np.zeros_like(counted)
    return float(loss(given) - loss(given._replace(counted=none)))

  items = np.array([1, 2, 10, 17, 24, 31, 38, 45])
  hidden = (np.arange(8) < 2) | (np.arange(8) > slot)
  expected = loss_of_target(items)
  assert loss_of_target(items + 3 * hidden) == pytest.approx(expected, abs=1e-4)
  visible = items + (np.arange(8) == slot)
  assert loss_of_target(visible) != pytest.approx(expected, abs=1e-3)


def test_survives_being_saved_moved_and_loaded(
  trained, workdirs, variant, tmp_path
):
  recommender = trained(variant)
  shutil.copytree(workdirs / variant, tmp_path / "moved")

  loaded = ppd_jax.load(tmp_path / "moved")

  assert loaded.recommend().equals(recommender.recommend())
  assert loaded.evaluate()["test"] == recommender.metrics["test"]


def test_evaluate_and_recommend_rank_alike(trained, variant):
  recommender = trained(variant)
  ids = recommender.run.store.item_ids
  users = dict(enumerate(logs.planted_histories()))

  listed = recommender.recommend(
    histories={user: ids[items[:-1]] for user, items in users.items()},
    k=logs.ITEMS,
  ).to_pylist()

  ranks = np.array(
    [
      row["rank"]
      for row in listed
      if row["item"] == ids[users[int(row["user"])][-1]]
    ]
  )
  test = recommender.metrics["test"]
  assert len(ranks) == test["users"] == len(users)
  assert test["mrr"] == pytest.approx(np.mean(1 / ranks))
  for k in metrics.CUTOFFS:
    gains = (ranks <= k) / np.log2(ranks + 1)
    assert test[f"ndcg@{k}"] == pytest.approx(gains.mean())
    assert test[f"hr@{k}"] == pytest.approx(np.mean(ranks <= k))
    shown = {row["item"] for row in listed if row["rank"] <= k}
    assert test[f"coverage@{k}"] == len(shown) / logs.ITEMS
