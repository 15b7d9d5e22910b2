"""One run on any devices, hosts and shards gives one result."""

import dataclasses
import json
import re
import signal

import jax
import numpy as np
import pytest

import ppd_jax
from ppd_jax import runs
from ppd_jax.config import Config
from ppd_jax.data import batches, splits
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import scorers
from ppd_jax.ops import hardware
from ppd_jax.ops.shards import DATA, MODEL
from ppd_jax.parallel import meshes
from ppd_jax.training import feeding, loop, step, updates
from tests import logs, processes

two_devices = pytest.mark.skipif(jax.device_count() != 2, reason="Needs two.")
# A prime, so that no number of shards divides it and no other size equals it.
_ITEMS = 1009


def _losses(metrics):
  return [point["loss"] for point in metrics["train"]["curves"]]


def _read(path):
  return json.loads(path.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "shards"), [(1, 1), (4, 1), (8, 2)])
def test_any_mesh_gives_the_same_losses_and_metrics(
  trained, workdirs, tmp_path, devices, shards
):
  expected = trained("ppd_plus").metrics
  mesh = {"devices": devices, "table_shards": shards}

  train = processes.start(tmp_path, **processes.training("ppd_plus"), **mesh)
  processes.finish(train)
  saved = {"workdir": workdirs / "ppd_plus", "output": "again.json"}
  processes.finish(processes.start(tmp_path, "evaluate", **saved, **mesh))

  # Later on, rounding tips one of PPD+'s cuts, and the runs drift apart.
  found = _losses(_read(tmp_path / "run/metrics.json"))
  assert found[0] == pytest.approx(_losses(expected)[0], rel=1e-4)
  assert found == pytest.approx(_losses(expected), rel=0.03)
  assert expected["test"]["users"] % 2
  again = _read(tmp_path / "again.json")
  assert again["test"] == expected["test"]
  assert again["baselines"] == expected["baselines"]


@pytest.mark.slow
def test_two_hosts_stop_together_resume_elsewhere_and_speak_once(
  trained, workdirs, tmp_path
):
  # Each host has half of the table, and neither can read the other's.
  flags = processes.training("sasrec", checkpoint_seconds=0)
  expected, run = trained("sasrec"), tmp_path / "run"
  hosts = processes.on_two_hosts(tmp_path, devices=1, table_shards=2, **flags)
  processes.wait_for_step(hosts[0], run, 10)

  hosts[1].send_signal(signal.SIGTERM)

  (_, said), _ = processes.finish(*hosts, status=143)
  (saved,) = processes.saved_steps(run)
  assert f"Saved at step {saved}." in said
  # Now each host has the whole table, and half of each batch.
  hosts = processes.on_two_hosts(tmp_path, devices=2, table_shards=2, **flags)
  (first, said), (second, _) = processes.finish(*hosts)
  assert f"from step {saved}." in said
  assert "ndcg@10" in first and "ndcg@10" not in second
  assert _losses(_read(run / "metrics.json")) == pytest.approx(
    _losses(expected.metrics), rel=1e-3
  )

  saved = {"workdir": workdirs / "sasrec", "devices": 1}
  processes.finish(
    *processes.on_two_hosts(tmp_path, "evaluate", output="m.json", **saved)
  )
  assert _read(tmp_path / "m.json")["test"] == expected.metrics["test"]
  (first, _), (second, _) = processes.finish(
    *processes.on_two_hosts(tmp_path, "recommend", k=1, table_shards=2, **saved)
  )
  listed = re.findall(r"^u\d+,1,(\w+),", first, re.MULTILINE)
  assert listed == expected.recommend(k=1)["item"].to_pylist()
  assert ",model" not in second


@pytest.mark.slow
def test_a_mistake_on_one_host_stops_them_all(tmp_path):
  flags = processes.training("popularity", num_hosts=2)
  flags["coordinator"] = f"127.0.0.1:{processes.free_port()}"
  hosts = [
    processes.start(tmp_path, host_index=n, **flags | {"data": data})
    for n, data in enumerate(["store", "missing.csv"])
  ]

  (_, first), (_, second) = processes.finish(*hosts, status=1)

  assert "Another host" in first and "missing.csv" in second


def _setting_up(variant, **changes):
  config = Config.of(logs.tiny(variant) | changes)
  store = logs.store_of(logs.planted_histories(), num_items=_ITEMS)
  train = splits.split_events(store, config.split).train
  model = runs.build_model(config, _ITEMS)
  return model, loop.make_batcher(model, train, config.train), config.train


def _first_moments(model, batcher, settings):
  """After one step, Adam's first moment is a tenth of the gradient."""
  weights = step.initial_weights(model, batcher(0), batcher.histories, 0)
  trainer = loop.Trainer(model, weights, batcher, settings)
  trainer.take_steps(1)
  scorer = scorers.ModelScorer(model, weights)
  scores = scorer(Histories.of_lists([[3, 10, 40], [1008]]), logs.MAX_LEN)
  moments = meshes.to_host(trainer.state.optimiser[0].mu, _ITEMS)
  return moments, np.asarray(scores)[:, :_ITEMS]


@two_devices
@pytest.mark.parametrize(
  "variant",
  [
    pytest.param(name, marks=() if name == "ppd_bayes" else pytest.mark.slow)
    for name in logs.VARIANTS
    if name != "popularity"
  ],
)
def test_shards_and_sparse_rows_change_no_gradient_or_score(variant):
  sparse = variant != "ppd_bayes"
  loss = {"loss": "sampled_softmax"} if sparse else {}
  loss["filter_seen"] = variant != "ppd_bayes_repeats"

  found = _first_moments(
    *_setting_up(variant, table_shards=2, sparse_updates=sparse, **loss)
  )

  expected = _first_moments(*_setting_up(variant, table_shards=1, **loss))
  jax.tree.map(
    lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5),
    found,
    expected,
  )


def test_sparse_updates_leave_unread_rows_alone():
  model, batcher, settings = _setting_up("sasrec_sampled", sparse_updates=True)
  before = step.initial_weights(model, batcher(0), batcher.histories, 0)
  dense = dataclasses.replace(settings, sparse_updates=False)
  trainers = [
    loop.Trainer(model, before, batcher, s) for s in (settings, dense)
  ]

  for trainer in trainers:
    trainer.take_steps(1)

  found, expected, start = (
    np.asarray(weights["params"]["items"]["inputs"])
    for weights in (*(each.state.weights for each in trainers), before)
  )
  read = np.asarray(trainers[1].state.optimiser[0].mu["items"]["inputs"]).any(1)
  assert 20 < read.sum() < 200
  np.testing.assert_allclose(found[read], expected[read], atol=1e-5)
  np.testing.assert_array_equal(found[~read], start[~read])


def _traced_steps(variant, **changes):
  model, batcher, settings = _setting_up(variant, **changes)
  mesh = meshes.mesh(model.task.table_shards)
  weights = {"counts": model.count(batcher.histories)}
  traced = []
  if model.batch_kind is not None:
    weights = step.initial_weights(model, batcher(0), batcher.histories, 0)
    rule = updates.UpdateRule.of(settings)
    traced.append(
      step.train_steps.trace(
        step.initial_state(weights, rule, mesh),
        feeding.feed(batcher, [0], mesh, steps=2, dense_items=0, at_once=True),
        updates.rates(settings, np.arange(2), 10),
        1,
        model=model,
        rule=rule,
      )
    )
  batch = batches.windows(batcher.histories[:2], 8, model.earlier_words)
  weights, spec = meshes.place(weights, mesh), jax.P(DATA, MODEL)
  trace = scorers.answer_on_mesh.trace
  return [*traced, trace(model, scorers.scores, weights, batch, mesh, spec)]


@two_devices
@pytest.mark.slow
@pytest.mark.parametrize("variant", logs.VARIANTS)
def test_lowers_for_accelerators_and_ranks_in_float32(variant, monkeypatch):
  monkeypatch.setattr(hardware, "choose", lambda cpu, accelerator: accelerator)

  *train, score = _traced_steps(variant, table_shards=2, precision="bfloat16")

  for platform in ("tpu", "cuda"):
    for traced in train:
      assert "bf16" in traced.lower(lowering_platforms=(platform,)).as_text()
    text = score.lower(lowering_platforms=(platform,)).as_text()
    products = re.findall(r"dot_general.*", text)
    assert "bf16" not in text and all("HIGHEST" in line for line in products)


@two_devices
@pytest.mark.slow
@pytest.mark.parametrize("variant", ["ppd_plus", "ppd_bayes"])
@pytest.mark.parametrize("loss", ["softmax", "sampled_softmax"])
def test_no_device_receives_another_shard_of_the_table(variant, loss):
  flags = {"loss": loss, "sparse_updates": loss != "softmax", "negatives": 8}

  for traced in _traced_steps(variant, table_shards=2, **flags):
    program = traced.lower().compile().as_text()

    moved = re.findall(r"= (.*) (?:all-\w+|collective-\w+)[\w-]*\(", program)
    sizes = {
      int(n) for shapes in moved for n in re.findall(r"[\[,](\d+)", shapes)
    }
    assert moved and max(sizes) < _ITEMS // 2
    assert not re.search(r"f32\[(1009|1010),16\]", program.partition("\n")[2])


def test_a_host_builds_the_same_rows_alone_as_in_the_whole_batch():
  histories = logs.planted_histories()
  times = [np.arange(len(items)) // 3 for items in histories]
  store = logs.store_of(histories, times)
  for variant in ("ppd_bayes", "cl4srec", "dsan"):
    changes = {"lookahead": 0.5, "protocol": "none", "filter_seen": True}
    config = Config.of(logs.tiny(variant) | changes)
    train = splits.split_events(store, config.split).train
    model = runs.build_model(config, logs.ITEMS)
    batcher = loop.make_batcher(model, train, config.train)

    parts = [batcher(5, rows) for rows in np.s_[:3, 3:12, 12:16]]

    joined = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
    np.testing.assert_equal(joined, batcher(5))


@pytest.mark.slow
def test_a_large_catalogue_gets_settings_that_suit_it():
  store = logs.store_of(logs.planted_histories(), num_items=50_000)
  flags = logs.tiny("ppd_bayes") | {"epochs": 8, "negatives": 64}

  fitted = ppd_jax.fit(store, **flags)

  config = fitted.run.config
  assert config.train.sparse_updates and config.model.normaliser_items
  assert config.model.loss == "sampled_softmax"
  assert fitted.metrics["test"]["hr@1"] > 0.9
  jump = [f"i{item:03}" for item in (0, 7, 14, 21, 3, 10, 17)]
  assert np.argmax(fitted.explain(histories=jump)["drift"]) == 4
