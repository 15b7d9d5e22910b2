"""The promises of docs/guarantees.md, numbered as they are there."""

import csv
import dataclasses
import io
import json
import os
import shutil
import tracemalloc

import filelock
import jax
import numpy as np
import openpyxl
from pyarrow import parquet
import pytest

import ppd_jax
from ppd_jax import UserError, runs
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import metrics
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.training import loop
from tests import logs, processes

_IDS = ["007", "7", "0", "NA", str(2**53 + 1), str(2**53)]
_HOSTILE = ["=1+1", "a,b", 'say "hi"', "'); DROP TABLE x;--", "[bold]", "<é>"]
_COUNTING = {"model": "popularity", "protocol": "none"}


def _write_log(path, rows, header=("user", "item", "time")):
  with open(path, "w", newline="", encoding="utf-8") as file:
    csv.writer(file).writerows([header, *rows])
  return path


def _each_user_has_their_own_item(tmp_path, ids):
  rows = [(each, each, 1) for each in ids]
  ppd_jax.fit(
    _write_log(tmp_path / "l.csv", rows), tmp_path / "run", **_COUNTING
  )
  return {(user, item) for user in ids for item in ids if user != item}


def _latest_items(path):
  return ppd_jax.fit(path, **_COUNTING).run.store.items.tolist()


def test_1_ids_come_back_as_they_went_in(tmp_path, cli):
  expected = _each_user_has_their_own_item(tmp_path, _IDS)

  printed = cli("recommend", workdir=tmp_path / "run").out
  cli("recommend", workdir=tmp_path / "run", output=tmp_path / "out.parquet")

  for rows in (
    csv.DictReader(io.StringIO(printed)),
    parquet.read_table(tmp_path / "out.parquet").to_pylist(),
  ):
    assert {(row["user"], row["item"]) for row in rows} == expected


@pytest.mark.parametrize(
  "times",
  [
    (1700000002, 1700000001, 1700000001, 1700000000),
    (1700000000002, 1700000000001, 1700000000001, 1700000000000),
    (
      "2024-01-01T00:30:00-01:00",
      "2024-01-01T01:00:00Z",
      "2024-01-01T02:00:00+01:00",
      "2024-01-01T05:00:00+09:00",
    ),
  ],
)
def test_2_time_is_exact_and_ties_keep_file_order(tmp_path, times):
  rows = zip("uuuu", "acbd", times, strict=True)

  assert _latest_items(_write_log(tmp_path / "log.csv", rows)) == [3, 2, 1, 0]


def test_2_ambiguous_dates_get_a_message(tmp_path, cli):
  rows = [("u", "a", "01/02/2024"), ("u", "b", "02/01/2024")]

  failed = cli("stats", data=_write_log(tmp_path / "log.csv", rows), status=1)

  assert "--time_format" in failed.err


def test_3_no_row_vanishes_silently(tmp_path, cli):
  rows = [("u", "a", 1), ("", "b", 2), ("u", "", 3), ("u", "c", 4)]
  stats = json.loads(
    cli("stats", data=_write_log(tmp_path / "a.csv", rows)).out
  )
  assert (stats["events"], sum(stats["dropped"].values())) == (2, 2)

  rows[2] = ("u", "b", "soon")
  failed = cli("stats", data=_write_log(tmp_path / "b.csv", rows), status=1)
  assert "line 4" in failed.err.lower()


def _with_other_targets(back):
  histories = logs.planted_histories()
  for items in histories:
    items[-back] = items[0]  # Which would also sway --filter_seen=auto.
  return logs.store_of(histories, num_items=logs.ITEMS)


@pytest.mark.parametrize("variant", ["ppd_bayes", "ppd_plus"])
def test_4_test_targets_change_nothing_before_the_test(trained, variant):
  before = trained(variant)

  after = ppd_jax.fit(_with_other_targets(1), **logs.tiny(variant))

  np.testing.assert_equal(after.run.weights, before.run.weights)
  assert after.run.config == before.run.config
  assert after.metrics["validation"] == before.metrics["validation"]
  assert after.metrics["test"] != before.metrics["test"]


@pytest.mark.parametrize("variant", ["ppd_bayes", "sasrec"])
def test_4_validation_targets_change_nothing_trained(trained, variant):
  before = trained(variant)

  after = ppd_jax.fit(_with_other_targets(2), **logs.tiny(variant))

  losses = [
    [point["loss"] for point in each.metrics["train"]["curves"]]
    for each in (before, after)
  ]
  assert losses[0] == losses[1]
  np.testing.assert_equal(
    after.run.weights["counts"], before.run.weights["counts"]
  )
  assert after.metrics["validation"] != before.metrics["validation"]


def test_5_equal_scores_earn_only_chance():
  # Each item trains once, and each is one user's target.
  histories = [[item, item, (item + 1) % 200] for item in range(200)]

  fitted = ppd_jax.fit(
    logs.store_of(histories), model="popularity", filter_seen=False
  )

  assert fitted.metrics["test"]["hr@10"] == 10 / 200
  lists = np.reshape(fitted.recommend()["item"].to_pylist(), (200, 10))
  assert (lists == lists[0]).all()
  assert lists[0].tolist() != sorted(lists[0])


def test_5_a_nan_score_is_an_error(trained):
  run = trained("sasrec").run
  params = jax.tree.map(lambda array: array * np.nan, run.weights["params"])
  broken = dataclasses.replace(run, weights=run.weights | {"params": params})

  with pytest.raises(UserError, match="NaN"):
    ppd_jax.Recommender(broken).evaluate()


def test_5_results_do_not_depend_on_the_batch_size(trained):
  run = trained("ppd_plus").run
  ranker = dataclasses.replace(
    runs.ranker_for(run.model, run.weights), most_rows=7
  )

  found = metrics.evaluate(
    ranker, ModelScorer(run.model, run.weights), run.split.test
  )

  assert found.summary() == run.metrics["test"]


def test_5_results_do_not_depend_on_the_device_count(trained, tmp_path):
  expected = trained("sasrec").metrics

  flags = processes.training("sasrec", table_shards=7)
  processes.finish(processes.start(tmp_path, devices=7, **flags))

  found = ppd_jax.load(tmp_path / "run").metrics
  for ours, theirs in zip(
    found["train"]["curves"], expected["train"]["curves"], strict=True
  ):
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-3)
  assert found["test"] == pytest.approx(expected["test"], abs=0.02)


def test_6_the_seen_filter_covers_more_than_the_window(trained):
  recommender = trained("ppd_bayes")
  ids = recommender.run.store.item_ids

  listed = recommender.recommend(histories=ids[3:], k=10)

  assert sorted(listed["item"].to_pylist()) == ids[:3].tolist()
  assert listed["rank"].to_pylist() == [1, 2, 3]


def test_7_strangers_are_served(trained, caplog):
  recommender = trained("sasrec")
  histories = {"mixed": ["?", "i005", "!"], "clean": ["i005"], "new": ["?"]}

  listed = recommender.recommend(histories=histories, k=1).to_pylist()

  assert [row["source"] for row in listed] == ["model", "model", "popular"]
  assert listed[0]["item"] == listed[1]["item"] == "i012"
  counts = np.bincount(
    np.concatenate([h[:-2] for h in logs.planted_histories()])
  )
  assert counts[int(listed[2]["item"][1:])] == counts.max()
  assert "Skipped 3 of 5 events" in caplog.text
  assert (
    recommender.recommend(["nobody"])["source"].to_pylist() == ["popular"] * 10
  )


def test_8_a_killed_run_resumes_bit_for_bit(trained, tmp_path, caplog):
  unbroken = trained("ppd_plus")
  flags = processes.training("ppd_plus", checkpoint_seconds=0)
  process = processes.start(tmp_path, **flags)
  # A save is under way at every moment, since each step makes one.
  processes.wait_for_step(process, tmp_path / "run", 10)
  process.kill()
  process.communicate()
  with pytest.raises(UserError, match="has not finished"):
    ppd_jax.load(tmp_path / "run")

  with caplog.at_level("INFO", "ppd_jax"):
    resumed = ppd_jax.fit(
      logs.planted(), tmp_path / "run", **logs.tiny("ppd_plus")
    )

  assert "Resuming train from step" in caplog.text
  np.testing.assert_equal(resumed.run.weights, unbroken.run.weights)
  assert (
    resumed.metrics["train"]["curves"] == unbroken.metrics["train"]["curves"]
  )


@pytest.mark.parametrize(
  ("store", "change", "named"),
  [
    (logs.planted(), {"dim": 32}, "--dim=16"),
    (logs.planted(), {"seed": 1}, "--seed=0"),
    (_with_other_targets(1), {}, "other data"),
  ],
)
def test_8_a_used_workdir_refuses_another_run(
  trained, workdirs, store, change, named
):
  expected = trained("sasrec").metrics

  with pytest.raises(UserError, match=f"{named}.*new --workdir"):
    ppd_jax.fit(store, workdirs / "sasrec", **logs.tiny("sasrec") | change)

  assert ppd_jax.load(workdirs / "sasrec").metrics == expected


def test_8_a_workdir_in_use_or_full_of_other_files_is_refused(tmp_path):
  with (
    filelock.FileLock(tmp_path / ".lock"),
    pytest.raises(UserError, match="Another"),
  ):
    ppd_jax.fit(logs.planted(), tmp_path, **_COUNTING)

  (tmp_path / "metrics.json").write_text("mine")
  with pytest.raises(UserError, match="write over"):
    ppd_jax.fit(logs.planted(), tmp_path, **_COUNTING)
  assert (tmp_path / "metrics.json").read_text() == "mine"


def test_8_a_nan_loss_stops_the_run_and_keeps_the_last_good_state(
  trained, tmp_path, monkeypatch
):
  unbroken, take_steps = trained("sasrec"), loop.Trainer.take_steps

  def poisoned(trainer, most):
    if trainer.record.steps == 5:
      weights = trainer.state.weights
      params = jax.tree.map(lambda array: array * np.nan, weights["params"])
      trainer.state = trainer.state._replace(
        weights=weights | {"params": params}
      )
    take_steps(trainer, 1)

  settings = logs.tiny("sasrec")
  with monkeypatch.context() as patch, pytest.raises(UserError, match="NaN"):
    patch.setattr(loop.Trainer, "take_steps", poisoned)
    ppd_jax.fit(logs.planted(), tmp_path, checkpoint_seconds=0, **settings)

  assert os.listdir(tmp_path / "checkpoints" / "train") == ["5"]
  resumed = ppd_jax.fit(logs.planted(), tmp_path, **settings)
  np.testing.assert_equal(resumed.run.weights, unbroken.run.weights)


def test_9_a_run_opens_elsewhere_with_its_log_deleted(tmp_path):
  expected = _each_user_has_their_own_item(tmp_path, _IDS)
  (tmp_path / "l.csv").unlink()
  moved = shutil.move(tmp_path / "run", tmp_path / "else where")

  listed = ppd_jax.load(moved).recommend().to_pylist()

  assert {(row["user"], row["item"]) for row in listed} == expected
  saved = [path for path in moved.rglob("[!.]*") if path.is_file()]
  assert {path.suffix for path in saved} == {".json", ".npy", ".npz"}
  assert not any(str(tmp_path).encode() in path.read_bytes() for path in saved)


@pytest.mark.parametrize("header", ["run.json", "store/store.json"])
def test_9_a_later_format_is_refused_by_name(tmp_path, header):
  ppd_jax.fit(logs.planted(), tmp_path, **_COUNTING)
  saved = json.loads((tmp_path / header).read_text())
  assert saved["format_version"] == 1
  (tmp_path / header).write_text(json.dumps(saved | {"format_version": 2}))

  with pytest.raises(UserError, match="Upgrade"):
    ppd_jax.load(tmp_path)


def test_10_ranking_holds_no_users_by_items_matrix():
  size = 8000
  store = logs.store_of([[0, size - 1]])
  run = ppd_jax.fit(store, **_COUNTING).run
  ranker = runs.ranker_for(run.model, run.weights)
  histories = Histories.of_lists(np.arange(size)[:, None])
  ranker(run.served, histories[:2], 10)  # Compiling has a cost of its own.

  tracemalloc.start()
  ranks = ranker(run.served, histories, 10)
  peak = tracemalloc.get_traced_memory()[1]
  tracemalloc.stop()

  assert ranks.items.shape == (size, 10)
  assert peak < size * size / 8


def test_10_a_user_who_has_had_everything_ends_the_sampler():
  fitted = ppd_jax.fit(
    logs.store_of([[0, 1, 2, 3]]), model="popularity", protocol="iocrec"
  )

  assert fitted.metrics["test"]["sampled_hr@1"] == 1
  assert fitted.recommend(k=10**12).num_rows == 0


def test_10_a_model_that_cannot_fit_is_refused_at_once(tmp_path):
  store = logs.store_of([[0, 1, 2, 3, 4]], num_items=3_000_000)

  with pytest.raises(UserError, match=r"GiB.*--dim"):
    ppd_jax.fit(store, tmp_path / "run", model="ppd_plus", dim=4096)

  assert not (tmp_path / "run").exists()


def test_11_users_text_stays_text(tmp_path, cli):
  folder = tmp_path / "it's $(a) folder"
  folder.mkdir()
  expected = _each_user_has_their_own_item(folder, _HOSTILE)
  titles = [(item, f"=T({item})") for item in _HOSTILE]
  items = _write_log(folder / "items.csv", titles, ("item", "title"))
  flags = {"workdir": folder / "run", "items": items}

  printed = list(csv.reader(io.StringIO(cli("recommend", **flags).out)))
  cli("recommend", output=folder / "out.xlsx", **flags)

  assert printed[0] == ["user", "rank", "item", "score", "source"]
  assert {(row[0], row[2]) for row in printed[1:]} == expected
  _, *rows = openpyxl.load_workbook(folder / "out.xlsx").active.iter_rows()
  assert {(row[0].value, row[2].value) for row in rows} == expected
  for user, _, item, _, _, title in rows:
    assert user.data_type == item.data_type == title.data_type == "s"
    assert title.value == f"=T({item.value})"
