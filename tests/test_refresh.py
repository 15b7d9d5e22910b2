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

  # A log of only later events is added to the old one.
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
    (pd.concat([_OLD.tail(), _NEW.head()]), {}, "only what is new"),
    (_BOTH.assign(item="x" + _BOTH.item), {}, "shares no item"),
  ],
)
def test_a_refresh_that_cannot_work_is_refused(old, log, flags, named):
  with pytest.raises(UserError, match=named):
    ppd_jax.fit(log, init_from=old, **flags)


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
