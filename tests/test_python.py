"""`fit` and `Recommender`, as a program calls them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ppd_jax
from ppd_jax import UserError
from tests import logs

_FRAME = pd.DataFrame({"a": ["x", "y", "z"], "b": "ann", "c": [1, 2, 3]})


def test_a_misspelt_setting_is_refused():
  with pytest.raises(UserError, match="Did you mean --max_len"):
    ppd_jax.fit("simulated", maxlen=3)


def test_fit_takes_auto_and_columns_by_position():
  columns = {"item_column": 0, "user_column": 1, "time_column": 2}

  run = ppd_jax.fit(
    _FRAME, model="popularity", filter_seen="auto", **columns
  ).run

  assert run.store.user_ids.tolist() == ["ann"]
  assert run.config.split.filter_seen is True


def test_a_finished_run_keeps_its_test_and_its_refit(tmp_path):
  first = ppd_jax.fit(logs.planted(), tmp_path, model="popularity")

  again = ppd_jax.fit(logs.planted(), tmp_path, model="popularity", test=False)

  assert again.metrics == first.metrics
  served = again.run.served_weights["counts"]["items"]["events"]
  assert served.sum() == len(logs.planted().items)


@pytest.mark.parametrize("content", ["{}", "[1]", "mine"])
def test_another_programs_run_json_is_left_alone(tmp_path, content):
  (tmp_path / "run.json").write_text(content)

  with pytest.raises(UserError, match="did not write"):
    ppd_jax.fit(logs.planted(), tmp_path, model="popularity")

  assert (tmp_path / "run.json").read_text() == content


@pytest.mark.parametrize(
  ("arguments", "named"),
  [
    ({"users": _FRAME}, "histories="),
    ({"users": pa.table({"u": ["a"]})}, "histories="),
    ({"users": {"ann": ["i001"]}}, "histories="),
    ({"users": ["ann"], "histories": {}}, "empty"),
    ({"histories": {"ann": None}}, "list of ids"),
    ({"histories": [1.5]}, "text or an integer"),
    ({"allow": "in_stock.txt"}, "name of a file"),
  ],
)
def test_a_mistaken_request_is_named(trained, arguments, named):
  with pytest.raises(UserError, match=named):
    trained("popularity").recommend(**arguments)


def test_a_list_of_our_own_beside_the_log_is_not_read(tmp_path, cli):
  (tmp_path / "log.csv").write_text("user,item\nann,b\nann,a\nbo,a\n")
  flags = {"model": "popularity", "protocol": "none"}
  before = ppd_jax.fit(tmp_path, tmp_path / "run", **flags).metrics["data"]

  cli("recommend", workdir=tmp_path / "run", output=tmp_path / "top.csv")

  assert ppd_jax.fit(tmp_path, **flags).metrics["data"] == before


def test_baskets_are_learned_and_served():
  """Orders are trios round a ring; a line's place in its order says nothing."""
  rng = np.random.default_rng(0)
  orders = [(rng.integers(20) + 7 * np.arange(6)) % 20 for _ in range(300)]
  histories = [
    np.concatenate([3 * trio + rng.permutation(3) for trio in trios])
    for trios in orders
  ]
  times = [np.repeat(np.arange(6), 3) * 10**9] * len(histories)
  settings = logs.tiny("ppd_bayes") | {"protocol": "last_basket"}

  shop = ppd_jax.fit(logs.store_of(histories, times), **settings)

  assert shop.metrics["test"]["ndcg@5"] > 0.95
  baskets = [["i000", "i001", "i002"], ["i023", "i021", "i022"]]
  log = pd.DataFrame(
    {"user": "ann", "item": np.ravel(baskets), "time": [0, 0, 0, 1, 1, 1]}
  )
  listed, logged = (
    shop.recommend(histories=given, k=3) for given in ({"ann": baskets}, log)
  )
  assert set(listed["item"].to_pylist()) == {"i042", "i043", "i044"}
  assert listed["item"] == logged["item"]
  drift = shop.explain(histories=baskets)["drift"].to_numpy()
  assert np.flatnonzero(drift).tolist() == [3]
