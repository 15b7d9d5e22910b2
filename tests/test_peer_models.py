"""What is particular to each model of the two papers' tables."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import ppd_jax
from ppd_jax import runs
from ppd_jax.config import Config, SplitSettings
from ppd_jax.data import batchers, batches, sources, splits
from ppd_jax.data.histories import Histories
from ppd_jax.data.options import ReadSettings
from ppd_jax.evaluation import metrics
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models import (
  bert4rec,
  caser,
  correlates,
  dssrec,
  gru4rec,
  hstu,
  intentions,
  sparse_attention,
)
from ppd_jax.ops.augmentations import MASK
from ppd_jax.training import loop
from tests import logs

HISTORY = [3, 10, 17, 24, 31, 38, 45]


def rows_of(lists, length=logs.MAX_LEN):
  batch = batches.windows(Histories.of_lists(lists), length)
  return batch._replace(seeds=np.arange(len(lists), dtype=np.uint32))


def lists_of(batch):
  items, valid = jax.device_get((batch.items, batch.valid))
  return [row[real].tolist() for row, real in zip(items, valid, strict=True)]


def events_that_matter(run):
  """Which events of HISTORY move the scores when they are replaced."""
  changed = [[*HISTORY[:i], 59, *HISTORY[i + 1 :]] for i in range(len(HISTORY))]
  histories = Histories.of_lists([HISTORY, *changed]).padded(64)
  same, *others = np.asarray(run.served(histories, logs.MAX_LEN))[:8]
  return np.flatnonzero(np.abs(others - same).max(1) > 1e-6).tolist()


@pytest.mark.parametrize(
  ("model", "expected"),
  [("longformer_sw", [3, 4, 5, 6]), ("longformer_dw", [0, 2, 4, 6])],
)
def test_longformer_reads_half_of_the_events(trained, model, expected):
  assert events_that_matter(trained(model).run) == expected


def test_groups_pair_events_and_an_equal_share_takes_the_nearest(trained):
  settings = dataclasses.replace(
    trained("routing").run.config.model, clusters=2
  )
  fit = np.float32([[[0.9, 0], [0, 1], [0.2, 0.1], [0.4, 0.5], [1, 0]]])
  batch = rows_of([[1, 2, 3, 4, 5]], 5)

  def seen_by_last(**changes):
    changed = dataclasses.replace(settings, **changes)
    pairs = jax.jit(lambda f: sparse_attention.same_group(f, f, batch, changed))
    return np.flatnonzero(pairs(fit)[0, -1]).tolist()

  assert seen_by_last() == [0, 2, 4]
  assert seen_by_last(equal_share=True, keep_share=0.6) == [0, 3, 4]


def one_step(run, stage="train"):
  model = run.model.clone(stage=stage)
  batcher = loop.make_batcher(model, run.split.train, run.config.train)
  trainer = loop.Trainer(model, run.weights, batcher, run.config.train)
  trainer.take_steps(1)
  moved = jax.tree.map(
    lambda old, new: not np.array_equal(old, new),
    run.weights,
    trainer.state.weights,
  )
  return {
    name
    for collection in moved.values()
    for name, flags in collection.items()
    if any(jax.tree.leaves(flags))
  }


def test_routing_moves_its_centroids_and_reformer_keeps_its_hash(trained):
  assert "centroids" in one_step(trained("routing").run)
  reformer = trained("reformer").run
  assert set(reformer.weights["state"]) - one_step(reformer) == {"rotation"}


def test_each_stage_of_ppd_moves_only_its_own_part(trained):
  run = trained("ppd").run

  assert one_step(run, "cluster") == {"centroids"}
  assert one_step(run) == {"items", "cls_encoder", "predictor_positions"}


def test_s3rec_learns_its_heads_in_pretraining(trained):
  recommender = trained("s3rec")
  params = recommender.run.weights["params"]

  # Biases start at zero, and the last stage uses neither head.
  assert params["item_head"]["bias"].any()
  assert params["segment_head"]["bias"].any()


def test_gru_matches_torch_and_restarts_with_each_history():
  torch.manual_seed(0)
  reference = torch.nn.GRU(4, 4, bias=False, batch_first=True)
  x = torch.randn(1, 7, 4)
  with torch.no_grad():
    expected = torch.cat([reference(x[:, :3])[0], reference(x[:, 3:])[0]], 1)
    inputs = x @ reference.weight_ih_l0.T

  found = jax.jit(gru4rec.gru)(
    inputs.numpy(),
    reference.weight_hh_l0.detach().numpy().T,
    np.isin([range(7)], [0, 3]),
  )

  np.testing.assert_allclose(found, expected, atol=1e-6)


def test_casers_images_stop_at_the_start_of_a_history():
  x = np.float32([1, 2, 3, 4]).reshape(1, 4, 1)

  found = caser.images(x, np.array([[0, 1, 2, 0]]), 3)

  expected = [[0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 4]]
  assert found[0, ..., 0].tolist() == expected


def test_history_rows_hold_each_target_once():
  histories = Histories.of_lists([range(12), [20], range(30, 33)])
  batcher = batchers.HistoryBatcher(
    histories=histories, max_len=5, batch_size=3, seed=0
  )

  served = [batcher(step) for step in range(batcher.steps_per_epoch)]

  rows = sorted(row for batch in served for row in lists_of(batch) if row)
  assert rows == [[0], [1, 2, 3, 4, 5], [6, 7, 8, 9, 10], [30, 31]]
  for batch in served:
    assert (batch.counted == batch.valid).all()
    assert (batch.targets == batch.items + 1)[batch.valid].all()


def test_cloze_asks_for_exactly_what_it_hides():
  batch = rows_of([range(1, 7)] * 20)
  batch = batch._replace(targets=batch.items + 1, counted=batch.valid)

  hidden, asked = jax.jit(lambda rows: bert4rec.cloze(rows, 0.4))(batch)

  rows = lists_of(hidden)
  for row, targets, counted, slots in zip(
    rows, asked.targets, asked.counted, np.asarray(asked.sources), strict=True
  ):
    missing = [1 + slot for slot, item in enumerate(row) if item == MASK]
    assert len(missing) == 1 + 2 and missing[-1] == 7  # 2 is 0.4 of 5.
    assert sorted(np.asarray(targets)[counted]) == missing
    assert (targets == batch.targets[0, slots])[counted].all()
  assert len({tuple(row) for row in rows}) > 5


def test_dssrec_cuts_anywhere_and_reverses_the_future():
  halves = lists_of(jax.jit(dssrec.past_and_future)(rows_of([HISTORY] * 60)))

  for past, future in zip(halves[:60], halves[60:], strict=True):
    assert past + future[::-1] == HISTORY
  assert {len(past) for past in halves[:60]} == set(range(1, 7))


def test_correlates_match_the_formula():
  rng = np.random.default_rng(0)
  lists = [rng.integers(12, size=rng.integers(1, 9)) for _ in range(60)]
  sets = [set(items) for items in lists]

  def correlation(i, j):
    shared = sum(1 / np.log(1 + len(s)) for s in sets if {i, j} <= s)
    users = [sum(item in s for s in sets) for item in (i, j)]
    return shared / np.sqrt(np.prod(users)) * (i != j)

  found = correlates.count(Histories.of_lists(lists), 13)

  expected = [
    np.argmax([correlation(i, j) for j in range(12)]) for i in range(12)
  ]
  assert found[:12].tolist() == expected


def views_of(run, lists):
  views = jax.jit(lambda w, rows: run.model.apply(w, rows, method="views"))
  return lists_of(views(run.weights, rows_of(lists)))


def test_cl4srec_makes_its_views_by_different_edits(trained):
  views = views_of(trained("cl4srec").run, [HISTORY] * 60)

  edits = ["crop" if len(v) < 7 else MASK in v for v in views]
  assert len(set(zip(edits[:60], edits[60:], strict=True))) == 6
  assert all(a != b for a, b in zip(edits[:60], edits[60:], strict=True))


def test_coserec_neither_crops_nor_reorders_a_short_history(trained):
  views = views_of(trained("coserec").run, [HISTORY[:4]] * 30 + [HISTORY] * 30)

  assert {len(view) for view in views[:30] + views[60:90]} == {4, 5}
  # A crop, and an insertion cut back to the window.
  assert {len(view) for view in views[30:60] + views[90:]} == {1, 7, 8}


def test_disentangling_is_the_norm_of_each_weighted_event():
  batch = rows_of([[1, 2, 3]], 4)
  z = np.random.default_rng(0).normal(size=(1, 4, 6)).astype(np.float32) / 20
  module = intentions.Disentangle(3, 4)

  @jax.jit
  def both(z):
    found, variables = module.init_with_output(
      jax.random.key(0), z, batch, method="every_event"
    )
    inner = {"params": variables["params"]["weights"]}
    weights = intentions.IntentionWeights(3, 4).apply(inner, z, batch, 1)
    return found, weights[:, 0].mT

  found, weights = map(np.asarray, both(z[:, None]))

  assert weights.sum() == pytest.approx(1) and not weights[..., 0].any()
  weighted = torch.tensor(weights[..., None] * z[:, None])
  expected = torch.nn.functional.layer_norm(weighted, [6], eps=1e-5)
  np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("variant", ["iocrec", "dssrec"])
def test_one_pass_gives_each_prefix_the_forecast_that_it_gets_alone(
  trained, variant
):
  run, size = trained(variant).run, len(HISTORY)
  whole = rows_of([HISTORY])._replace(seeds=None)
  apart = rows_of([HISTORY[: n + 1] for n in range(size)])._replace(seeds=None)

  @jax.jit
  def both(weights):
    model = run.model.bind(weights)
    at_once = model.encode(model.items(whole.items), whole, logs.MAX_LEN)
    return at_once[0, -size:], model.query(apart)

  np.testing.assert_allclose(*both(run.weights), atol=1e-4)


def test_iocrec_scores_by_the_best_intention_and_sums_its_modules(trained):
  run = trained("iocrec").run
  batch = rows_of([HISTORY])._replace(seeds=None)

  @jax.jit
  def queries(weights):
    return [
      run.model.clone(
        settings=dataclasses.replace(run.config.model, modules=modules)
      ).apply(weights, batch, method="query")[0]
      for modules in ("both", "local", "global")
    ]

  both, local, global_ = queries(run.weights)
  scores = run.served(Histories.of_lists([HISTORY]).padded(64), logs.MAX_LEN)

  np.testing.assert_allclose(both, local + global_, atol=1e-5)
  by_intention = both @ run.weights["params"]["items"]["inputs"].T
  np.testing.assert_allclose(scores[0], by_intention.max(0), atol=1e-4)


def test_dsan_scores_are_scaled_cosines(trained):
  run = trained("dsan").run
  vectors = run.weights["params"]["items"]["inputs"]
  directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

  scores = run.served(Histories.of_lists([HISTORY]).padded(64), logs.MAX_LEN)

  query, (residual,), *_ = np.linalg.lstsq(directions, scores[0])
  assert residual < 1e-5
  assert np.linalg.norm(query) == pytest.approx(20, rel=1e-4)


def test_hstu_reads_gaps_between_past_events_only(trained):
  run = trained("hstu").run
  scorer = ModelScorer(run.model, run.weights)

  def scores(seconds):
    whole = dataclasses.replace(
      Histories.of_lists([[3, 10, 17, 24]]), times=np.array(seconds) * 10**9
    )
    past = whole.between(whole.starts, whole.ends - 1)
    return np.asarray(scorer(past.padded(64), 4))[0]

  expected = scores([0, 5, 9000, 9001])
  np.testing.assert_array_equal(scores([0, 5, 9000, 10**9]), expected)
  np.testing.assert_array_equal(scores([-8, -3, 8992, 9001]), expected)
  assert not np.allclose(scores([0, 5, 6, 9001]), expected, atol=1e-7)
  # ln(60) / 0.301 is 13.6.
  assert hstu.time_buckets(jnp.uint32([[7, 67]]))[0, 1].tolist() == [13, 0]


@pytest.mark.parametrize(
  ("settings", "cause"),
  [
    ({"loss": "bce"}, "no likelihood"),
    ({"model": "sasrec", "loss": "bce", "negatives": 256}, "gbce"),
    ({"model": "reformer", "clusters": 3}, "even number"),
  ],
)
def test_settings_that_do_not_suit_a_model_are_refused(settings, cause):
  with pytest.raises(ppd_jax.UserError, match=cause):
    ppd_jax.fit(logs.planted(), **settings)


def test_a_time_limit_ends_training_and_is_recorded():
  settings = logs.tiny("sasrec") | {"max_minutes": 1e-6}

  training = ppd_jax.fit(logs.planted(), **settings).metrics["train"]

  assert training["cut_short"] and len(training["curves"]) == 1


@pytest.mark.slow
def test_popularity_against_99_negatives_is_the_published_protocol(real_data):
  """The slides' figures come back once held-out events are counted too."""
  for name, honest, slides in [
    ("sports", 0.303, 0.3423),
    ("beauty", 0.289, 0.3386),
    ("yelp", 0.342, 0.3609),
    ("toys", 0.241, 0.3008),
  ]:
    store = sources.load_events(
      str(real_data / "amazon-yelp" / f"{name}.txt"),
      ReadSettings(format="sequences"),
    )
    settings = SplitSettings(protocol="iocrec")
    split = splits.split_events(store, settings)
    negatives = metrics.sample_negatives(split.test, store.num_items, settings)
    model = runs.build_model(
      Config.of({"model": "popularity"}), store.num_items
    )
    for counted, expected in ((split.train, honest), (split.whole, slides)):
      weights = {"counts": model.count(counted)}
      found = metrics.evaluate(
        runs.ranker_for(model, weights),
        ModelScorer(model, weights),
        split.test,
        negatives=negatives,
      )
      hit_rate = found.summary()["sampled_hr@10"]
      assert hit_rate == pytest.approx(expected, abs=0.01), name
