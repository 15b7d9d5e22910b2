"""`--where`, `--min_count`, `--collapse_repeats` and `--sample_users`."""

import collections
import random

import pyarrow as pa
import pytest

from ppd_jax.errors import UserError
from tests.data.logs import histories, load, read, write

LOG = """user;item;Rating;Event Type;code;date
1;a;10;view;007;25.03.2021
1;b;3,5;buy;7;02.04.2021
2;c;4;buy;70;01.01.2022
2;d;;it's;71;26.03.2021
"""


@pytest.mark.parametrize(
  ("where", "kept"),
  [
    ("rating >= 4", "ac"),  # As text, 10 would come before 4.
    ("rating = 4", "c"),  # As an integer, 3.5 would round to 4.
    ("rating IS NULL", "d"),
    ("event_type = 'buy' AND RATING < 4", "b"),
    ("\"Event Type\" IN ('view', 'it''s')", "ad"),
    ("code = '7'", "b"),
    ("user LIKE '2%' AND rating > 1", "c"),
    ("date >= '2021-04-01'", "bc"),
    ("year(date) = 2022", "c"),
  ],
)
def test_where(tmp_path, where, kept):
  store = read(tmp_path, LOG, where=where)
  assert "".join(store.item_ids) == kept
  assert store.dropped == {"where": 4 - len(kept)}


@pytest.mark.parametrize(
  "where",
  ["rating >= 4", "column2 > 3", "time > 1600000000", "time > '2020-09-14'"],
)
def test_where_without_a_header(tmp_path, where):
  log = "1::a::3::1600000000\n1::b::4::1700000000\n"
  assert histories(read(tmp_path, log, where=where)) == {"1": ["b"]}


def test_where_on_a_truth_value():
  log = pa.table({"user": [1, 1], "item": [2, 3], "paid": [True, False]})
  assert histories(load(log, where="paid")) == {"1": ["2"]}


def test_where_can_leave_out_rows_without_a_time(tmp_path):
  log = "user,item,date\n1,a,\n1,b,2021-01-01\n"
  assert read(tmp_path, log, where="time IS NOT NULL").num_items == 1
  with pytest.raises(UserError, match="line 2, has no time"):
    read(tmp_path, log, where="time > '2020-01-01'")


@pytest.mark.parametrize(
  "where",
  [
    "stars > 3",
    "rating >",
    "rating",
    "item > 3",
    "rating > 99",
    "true; FROM t",
  ],
)
def test_where_refusals(tmp_path, where):
  with pytest.raises(UserError, match="--where"):
    read(tmp_path, LOG, where=where)


def test_where_reads_no_other_file(tmp_path):
  other = write(tmp_path / "other.csv", "name\na\n")
  with pytest.raises(UserError, match="--where"):
    read(tmp_path, LOG, where=f"item IN (FROM read_csv('{other}'))")


def table(events):
  users, items = zip(*events, strict=True)
  return pa.table({"user": users, "item": items, "time": range(len(events))})


@pytest.mark.parametrize("seed", range(3))
def test_min_count_agrees_with_removing_one_event_at_a_time(seed):
  rng = random.Random(seed)
  events = [
    (f"u{rng.randrange(30)}", f"i{rng.randrange(30)}") for _ in range(120)
  ]
  store = load(table(events), min_count=3)
  while True:
    counts = collections.Counter(name for event in events for name in event)
    rare = [e for e in events if min(counts[e[0]], counts[e[1]]) < 3]
    if not rare:
      break
    events.remove(rare[0])
  assert histories(store) == histories(load(table(events)))
  assert store.item_ids.tolist() == sorted({item for _, item in events})
  assert store.dropped == {"min_count": 120 - len(events)}


def test_min_count_that_leaves_nothing():
  with pytest.raises(UserError, match="--min_count=2"):
    load(table([("u", "a")]), min_count=2)


def test_collapse_repeats_keeps_the_first_of_a_run():
  events = [*zip("uuuuvv", "aabaab", strict=True)]
  store = load(table(events), collapse_repeats=True)
  assert histories(store) == {"u": ["a", "b", "a"], "v": ["a", "b"]}
  assert (store.times // 10**9).tolist() == [0, 2, 3, 4, 5]
  assert store.dropped == {"collapse_repeats": 1}


def test_dropping_a_rare_item_leaves_no_repeat_behind():
  events = [*zip("uuuuvv", "axabab", strict=True)]
  store = load(table(events), collapse_repeats=True, min_count=2)
  assert histories(store) == {"u": ["a", "b"], "v": ["a", "b"]}


def test_the_sample_depends_on_the_seed_and_not_on_row_order():
  events = [(f"u{n}", item) for n in range(60) for item in "ab"]
  store = load(table(events), sample_users=10)
  drawn = set(store.user_ids)
  assert store.counts == {"users": 10, "items": 2, "events": 20}
  assert store.dropped == {"sample_users": 100}
  assert drawn == set(load(table(events[::-1]), sample_users=10).user_ids)
  store = load(table(events))
  assert drawn < set(load(store, sample_users=20).user_ids)
  assert drawn != set(load(store, sample_users=10, sample_seed=1).user_ids)
  assert load(store, sample_users=99).num_users == 60
