"""`--init_from`, and items that have attributes but no events."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ppd_jax
from ppd_jax import UserError
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models import cold_items
from ppd_jax.training import refresh
from tests import logs

_DAY = 86_400
_START = 1_700_000_000
_READING = {"user_column": "who", "where": "kind = 'buy'"}


def _frame(rows):
  return pd.DataFrame(rows, columns=["who", "item", "time"]).assign(kind="buy")


_OLD = _frame(
  (f"u{user}", f"i{item:03}", _START + 60 * n)
  for user, items in enumerate(logs.planted_histories())
  for n, item in enumerate(items)
)
# The next day, 200 newcomers go round a ring of twelve new items.
_NEW = _frame(
  (f"v{user}", f"h{(user + n) % 12:03}", _START + _DAY + 60 * n)
  for user in range(200)
  for n in range(7)
)
_BOTH = pd.concat([_OLD, _NEW])


def _digest(folder):
  found = sorted(path for path in folder.rglob("*") if path.is_file())
  return [(p, hashlib.sha256(p.read_bytes()).digest()) for p in found]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
  folder = tmp_path_factory.mktemp("old")
  ppd_jax.fit(_OLD, folder, refit=True, **logs.tiny("sasrec"), **_READING)
  return folder


def test_a_refresh_learns_new_items_and_keeps_the_old(old):
  before = _digest(old)
  views = _NEW.assign(kind="view", item="never bought")

  fresh = ppd_jax.fit(pd.concat([_BOTH, views]), init_from=old, epochs=8)

  assert _digest(old) == before
  assert fresh.metrics["data"]["items"] == logs.ITEMS + 12
  test, previous = (
    fresh.metrics["test"],
    fresh.metrics["baselines"]["previous_run"],
  )
  assert (previous["users"], previous["mrr"]) == (test["users"], 0)
  assert test["hr@1"] > 0.9
  assert fresh.evaluate()["test"] == test
  ring = {n: [f"i{n:03}"] for n in range(logs.ITEMS)}
  listed = fresh.recommend(histories=ring, k=1)["item"].to_pylist()
  following = [f"i{(n + 7) % logs.ITEMS:03}" for n in ring]
  assert np.mean(np.equal(listed, following)) > 0.9


@pytest.mark.parametrize("protocol", ["leave_one_out", "ppd", "temporal"])
def test_only_what_the_old_run_never_learned_is_judged(tmp_path, protocol):
  counting = {"model": "popularity", "refit": True, "user_column": "who"}
  ppd_jax.fit(_OLD, tmp_path, **counting)
  # One old user returns once, so only one of their last two events is new.
  log = pd.concat([_BOTH, _frame([("u0", "h000", _START + _DAY)])])

  run = ppd_jax.fit(log, init_from=tmp_path, protocol=protocol).run

  for held_out in (run.split.validation, run.split.test):
    assert (
      run.store.times[held_out.targets.starts].min() > _OLD.time.max() * 1e9
    )
  trained = run.store.times[run.split.train.events()[1]]
  assert (trained < (_START + _DAY) * 1e9).sum() == len(_OLD)


def test_with_no_steps_known_items_keep_their_scores(old):
  before = ppd_jax.load(old).run

  after = ppd_jax.fit(_NEW, init_from=old, epochs=0).run

  # A log of later events is added to the old one.
  whole = ppd_jax.fit(_BOTH, model="popularity", **_READING).run.store
  assert after.store.fingerprint == whole.fingerprint
  scores = [
    ModelScorer(run.model, run.served_weights)(
      Histories.of_lists([np.array([5, 12, 40]) + shift]).padded(64), 8
    )[0, shift:]
    for run, shift in ((before, 0), (after, 12))
  ]
  np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize(
  ("log", "flags", "named"),
  [
    (_BOTH, {"dim": 32}, "--dim=16"),
    (_BOTH, {"model": "hstu"}, "--model=sasrec"),
    (_BOTH.drop(columns="time"), {"time_column": "none"}, "needs times"),
    (_NEW.drop(columns="time"), {"time_column": "none"}, "whole log"),
    (_BOTH.assign(item="x" + _BOTH.item), {}, "shares no item"),
  ],
)
def test_a_refresh_that_cannot_work_is_refused(old, log, flags, named):
  with pytest.raises(UserError, match=named):
    ppd_jax.fit(log, init_from=old, **flags)


def _counted(log, folder, **flags):
  return ppd_jax.fit(
    log, folder, model="popularity", user_column="who", **flags
  )


@pytest.mark.parametrize(
  "recent",
  [_NEW, _BOTH, pd.concat([_OLD[_OLD.time > _START + 600], _NEW])],
  ids=["later", "whole", "overlapping"],
)
def test_any_cut_of_the_newer_log_gives_one_store(tmp_path, recent):
  stray = _frame([("u0", "i001", 4_000_000_000)])
  _counted(pd.concat([_OLD, stray]), tmp_path)
  log = pd.concat([recent, stray]) if recent is _BOTH else recent

  run = ppd_jax.fit(log, init_from=tmp_path).run

  expected = _counted(pd.concat([_BOTH, stray]), None).run.store
  assert run.store.fingerprint == expected.fingerprint
  # Though all precede the stray time, the new events are there to be learned.
  news = refresh.news(ppd_jax.load(tmp_path).run, run.store, run.config)
  assert (run.split.train.ends - news).sum() == len(_NEW)


def test_events_that_the_old_run_held_out_are_news(tmp_path):
  old = _counted(_OLD, tmp_path, refit=False).run

  run = ppd_jax.fit(_OLD, init_from=tmp_path).run

  news = refresh.news(old, run.store, run.config)
  assert (run.split.whole.ends - news == 2).all()


def test_one_order_each_is_half_learned_and_half_judged(tmp_path):
  _counted(_OLD, tmp_path)
  day = _frame((f"u{user}", "i000", _START + _DAY) for user in range(100))

  split = ppd_jax.fit(day, init_from=tmp_path).run.split

  assert (split.train.lengths.sum(), len(split.test)) == (len(_OLD) + 50, 50)


def test_daily_files_are_read_as_the_prepared_log_was(tmp_path):
  def day(name, *rows):
    (tmp_path / name).write_text("\n".join(["user,item,date,n", *rows]))
    return tmp_path / name

  rows = [f"ann,a,{date}/01/2024,1" for date in (29, 30, 31)]
  flags = {"where": "n > 0", "min_count": 2}
  ppd_jax.prepare(day("january", *rows), tmp_path / "store", **flags)
  ppd_jax.fit(tmp_path / "store", tmp_path / "0", model="popularity")
  days = [
    ["bo,b,01/02/2024,1", "bo,c,01/02/2024,-1"],
    [],
    ["bo,b,03/02/2024,1"],
  ]

  for n, rows in enumerate(days):
    store = ppd_jax.fit(
      day(f"day{n}", *rows), tmp_path / f"{n + 1}", init_from=tmp_path / f"{n}"
    ).run.store

  assert store.counts == {"users": 2, "items": 2, "events": 5}
  assert store.times[-1] == pd.Timestamp("2024-02-03").value
  with pytest.raises(UserError, match="targets"):
    ppd_jax.compare(tmp_path / "2")


def test_a_newer_catalogue_is_read_as_the_old_one_was(tmp_path):
  items = pd.DataFrame({"sku": ["i001"], "shelf": "top", "brand": "Acme"})
  _counted(_OLD, tmp_path, items=items, attribute_columns="shelf")

  run = ppd_jax.fit(
    _NEW, init_from=tmp_path, items=items.assign(shelf="low")
  ).run

  assert run.descriptions.attributes == {"i001": ["shelf=low"]}


def test_the_old_run_is_no_workdir(old):
  with pytest.raises(UserError, match="never changed"):
    ppd_jax.fit(_BOTH, old, init_from=old)


def test_lessons_are_new_events_in_context_and_as_many_old_ones():
  histories = Histories.of_lists([range(10)] * 9)
  news = histories.ends - ([4] + [0] * 8)

  found = refresh.lessons(histories, news, window=4, seed=0)

  assert found.lengths.tolist() == [4 + 2, 4]
  assert found.ends[0] == 10


def test_cold_rows_are_a_ridge_regression_and_no_other_changes():
  table = np.float32([[4], [4], [-2], [-2], [9], [9]])
  weights = {"params": {"items": {"inputs": table}, "other": table}}
  attributes = sparse.csr_array(
    np.float32([[1, 0]] * 2 + [[0, 1]] * 2 + [[1, 0], [0, 0]])
  )

  found = cold_items.filled(weights, attributes, np.arange(6) > 3)["params"]

  # The mean is 1, and the slope 2 (4 - 1) / (2 + 3).
  np.testing.assert_allclose(
    found["items"]["inputs"].ravel(), [4, 4, -2, -2, 2.2, 9], rtol=1e-6
  )
  assert found["other"] is table


def test_an_item_without_events_is_recommended_to_its_kind(tmp_path, cli):
  rng = np.random.default_rng(0)
  histories = [10 * (n % 6) + rng.permutation(10)[:8] for n in range(300)]
  ids = [f"i{n:03}" for n in range(60)] + [f"new{n}" for n in range(6)]
  kinds = [f"kind {n}" for n in (*np.arange(60) // 10, *range(6))]
  items = pd.DataFrame(
    {"sku": ids, "category": kinds, "name": "The " + pd.Series(ids)}
  )

  shop = ppd_jax.fit(
    logs.store_of(histories), tmp_path, items=items, **logs.tiny("sasrec")
  )

  listed = shop.recommend(shop.run.store.user_ids[:6], allow=ids[60:], k=1)
  assert listed["item"].to_pylist() == ids[60:]
  cli("report", workdir=tmp_path)
  assert "The i0" in (tmp_path / "report.html").read_text()
  with pytest.raises(UserError, match="other attributes"):
    changed = items.assign(category=kinds[::-1])
    ppd_jax.fit(
      logs.store_of(histories), tmp_path, items=changed, **logs.tiny("sasrec")
    )


def test_recent_days_govern_models_neighbours_and_the_fallback(old):
  shop = ppd_jax.load(old)
  lately = set(_OLD.item[_OLD.time == _OLD.time.max()])
  half_a_minute = {"recent_days": 30 / _DAY, "k": logs.ITEMS}

  listed = shop.recommend(histories={"a": ["i001"], "b": []}, **half_a_minute)

  assert 3 < len(lately) < 30
  assert set(listed["item"].to_pylist()) == lately
  assert set(shop.similar(**half_a_minute)["similar"].to_pylist()) == lately
