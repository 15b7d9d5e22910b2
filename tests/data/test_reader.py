"""Ids, columns, damaged rows and folders."""

import gzip
import os

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ppd_jax.data.options import ReadSettings
from ppd_jax.data.sources import load_events
from ppd_jax.errors import UserError
from tests.data.logs import histories, load, read, write

HEADER = "user,item,time\n"
T = 1_600_000_000


@pytest.mark.parametrize(
  ("users", "expected"),
  [
    (["17850.0", "12.0", ""], ["12", "17850"]),
    (['"17850,0"', '"12,0"'], ["12", "17850"]),
    (["7.0", "7", "7.5"], ["7", "7.0", "7.5"]),
  ],
)
def test_only_a_column_of_floats_loses_its_point_zero(
  tmp_path, caplog, users, expected
):
  caplog.set_level("INFO")
  store = read(tmp_path, HEADER + "".join(f"{u},a,1\n" for u in users))
  assert store.user_ids.tolist() == expected
  assert "'.0'" in caplog.text


def test_a_day_saved_as_floats_joins_the_other_days(tmp_path):
  write(tmp_path / "1.csv", HEADER + "7.0,a,1\n,b,2\n")
  write(tmp_path / "2.csv", HEADER + "7,c,3\n")
  assert histories(load(tmp_path)) == {"7": ["a", "c"]}


def test_json_numbers_keep_their_digits(tmp_path):
  items = [2**53 + 1, 2**64 - 1, 10**30 + 1]
  log = "".join(f'{{"user": 0, "item": {i}, "time": 1}}\n' for i in items)
  store = read(tmp_path, log + '{"item": 1, "time": 1}\n')
  assert histories(store) == {"0": [str(i) for i in items]}
  assert store.dropped == {"missing_user": 1}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_with_float_ids_and_nanoseconds(frame):
  times = np.array([T * 10**9 + n for n in (2, 0, 1)], "datetime64[ns]")
  users, items = [7.0, float("nan"), 7.0], [2**53 + 1, 1, 2]
  store = load(frame({"user": users, "item": items, "time": times}))
  assert histories(store) == {"7": ["2", str(2**53 + 1)]}
  assert store.times.tolist() == [T * 10**9 + 1, T * 10**9 + 2]
  assert store.dropped == {"missing_user": 1}


@pytest.mark.parametrize(
  ("columns", "message"),
  [
    ({"item": [2.0**53]}, "'item'.*floats too large"),
    ({"item": [1], "time": np.float32([T])}, "'time'.*floats too large"),
    ({"item": [[1, 2]]}, "'item'.*lists"),
  ],
)
def test_frames_that_have_lost_something_are_refused(columns, message):
  with pytest.raises(UserError, match=message):
    load(pd.DataFrame({"user": [1]} | columns))


def test_rows_left_out_are_counted(tmp_path, caplog):
  log = HEADER + ",a,1\n ,a,\nu,,2\n,,\n" + HEADER + "u,b,3\n\n  \n"
  store = read(tmp_path, log)
  assert histories(store) == {"u": ["b"]}
  counts = {"missing_item": 1, "missing_user": 2, "repeated_header": 1}
  assert store.dropped == counts
  assert "missing_user 2" in caplog.text


def test_a_quote_that_first_appears_late(tmp_path):
  store = read(tmp_path, HEADER + "u,a,1\n" * 30_000 + '"u","b,""c""",2\n')
  assert store.user_ids.tolist() == ["u"]
  assert store.item_ids.tolist() == ["a", 'b,"c"']


@pytest.mark.parametrize(
  ("log", "settings", "history"),
  [
    (f"u1,a,{T}\n", {}, ["a"]),
    (f"u1,b,5,{T + 1}\nu1,a,1,{T}\n", {}, ["a", "b"]),
    ("u1,b,5\nu1,a,1\n", {}, ["b", "a"]),  # Stars are not a time.
    ("u1,i2\nu1,i1\n", {}, ["i2", "i1"]),
    ("u1,b\nu1,a\n", {"format": "headerless"}, ["b", "a"]),
    (f"u1,a,product,{T}\nu1,b,page,{T}\n", {}, ["a", "b"]),
    (f"My shop\n\nu1,a,{T}\nu1,b,{T}\n", {}, ["a", "b"]),
    (f"u1,a,user,item,{T}\nu1,b,user,item,{T}\n", {}, ["a", "b"]),
    ("user,item,time,,\nu1,a,1,,\n", {}, ["a"]),
    (f"0,1,2\nu1,a,{T}\n", {}, ["a"]),
    ("user\titem\ttags\n" + "u1\ta\tb,c,d,e\n" * 3, {}, ["a"] * 3),
    ('user\titem\nu1\t"a\nu1\tb"\n', {"format": "unquoted"}, ['"a', 'b"']),
    ("user,item,rating\nu1,b,5\nu1,a,1\n", {}, ["b", "a"]),
    ("user,item\nu1,1\nu1,2\nu1,3\n", {}, ["1", "2", "3"]),
    ("session_id,user_id,item\ns,u1,a\n", {}, ["a"]),
    ("Customer:,all\nDate:,today\n" + HEADER + "u1,a,1\n", {}, ["a"]),
    ('"Sales\n2021"\nuser,item,"Time\n"\nu1,a,1\n', {}, ["a"]),
    ("sep=;\ruser;item;time\ru1;a;1\r", {}, ["a"]),
    (HEADER + "u1,a,1\r\nu1,b,2\n", {}, ["a", "b"]),
    ('user, item, time\nu1, "a,b", 1\n', {}, ["a,b"]),
    ("user,item,time,\nu1,a,1,\nu1,b,2\n", {}, ["a", "b"]),
    (HEADER + "u1,a,1,\n", {}, ["a"]),
    (HEADER + 'u1,5" nail,1\n', {}, ['5" nail']),
    (HEADER + "u1,a::b,1\nu1,a::c,2\n", {}, ["a::b", "a::c"]),
    ("wer,was\nu1,a\n", {"user_column": "WER", "item_column": "1"}, ["a"]),
    (
      "p,q,r\n2,b,u1\n1,a,u1\n",
      {"user_column": "2", "item_column": "1", "time_column": "0"},
      ["a", "b"],
    ),
    (HEADER + "u1,b,2\nu1,a,1\n", {"time_column": "none"}, ["b", "a"]),
    ("user,item\nu1,€\n".encode("cp1252"), {"encoding": "cp1252"}, ["€"]),
  ],
)
def test_small_logs(tmp_path, log, settings, history):
  assert histories(read(tmp_path, log, **settings)) == {"u1": history}


@pytest.mark.parametrize(
  ("log", "message"),
  [
    (HEADER + "u,a,1\nu,b\nu,c,3\n", "line 3, does not have"),
    (HEADER + "u,a,1,x\n", "line 2, does not have"),
    (f"u1,a\nu1,b,{T}\nu1,c,{T}\n", "line 1, does not have"),
    (f"17\n17,b,{T}\n17,c,{T}\n", "line 1, does not have"),
    ("Shop\n\n" + HEADER + 'u,"a\nb",1\n\nu,b\n', "line 7, does not have"),
    ("Shop\n\n" + HEADER + 'u,"a\nb",1\n\n,,\nu,b,x\nu,c,2\n', "line 8.*'x'"),
    (HEADER + 'u,a,1\nu,"b,2\nu,c,3\n', "line 3"),
    (HEADER + 'u,a,1\nu,b,"2\nu,c,3\n', "line 3"),
    ('user\titem\nu\t"a\nu\tb"\n', "line 2.*--format=unquoted"),
    ('{"user": 1, "item": [2, 3]}', "'item'.*lists"),
    (f"1::2::3::{T}\n1::2\n1::2::3::{T}\n", "line 2"),
    ('{"user": 1, "item": 2}\n\n{"user": 1, "it\n', "line 3"),
    ('{"user": 1, "item": 2, "ts": 1}\n\n{"user": 1, "item": 2}', "line 3"),
    (HEADER + "u,a,1\nu,1.23E+11,2\n", "line 3.*spreadsheet"),
    (HEADER.encode() + b"u,caf\xe9,1\n", "line 2.*--encoding"),
    (HEADER.encode("utf-16"), "--encoding"),
    ("user_id,customer_id,item\n1,2,3\n", "'customer_id'.*--user_column"),
    ("user,item,item\n1,2,3\n", "position 2.*--item_column"),
    ("user,item,date,timestamp\n1,2,3,4\n", "--time_column"),
    ("user,item,born\n1,2,1980-01-31\n", "--time_column='born'"),
    ("wer,was\n1,2\n", "wer, was.*--user_column"),
    ("ann,tea\nbob,jam\n", "--format=headerless"),
    (f"{T},1,42\n", "--time_column"),
    (f"{T},1,4\n", "--time_column"),
    (f"1,2,{T},{T}\n", "--time_column"),
    ("".join(f"{n},1,2,{T}\n" for n in range(20)), "--user_column"),
    ("1 2 3\n2 3 4 5\n", "--format=sequences"),
    (HEADER, "no events"),
    (HEADER + ",a,1\n", "missing_user 1"),
    ("\n", "empty"),
    (b"PK\x03\x04", "Save it as CSV"),
    (b"PAR1....", "Could not read"),
    (gzip.compress(HEADER.encode() * 99)[:-9], "Could not read"),
  ],
)
def test_refusals_name_the_cause(tmp_path, log, message):
  with pytest.raises(UserError, match=message):
    read(tmp_path, log)


@pytest.mark.parametrize(
  ("settings", "message"),
  [
    ({"user_column": "who"}, "--user_column=who.*user, item"),
    ({"item_column": "2"}, "--item_column=2"),
    ({"item_column": "user"}, "read twice"),
    ({"encoding": "klingon"}, "--encoding=klingon"),
    ({"time_format": "s"}, "no time column"),
    ({"format": "taobao"}, "2 columns"),
  ],
)
def test_settings_that_do_not_fit_the_file(tmp_path, settings, message):
  with pytest.raises(UserError, match=message):
    read(tmp_path, "user,item\n1,2\n", **settings)


def test_a_log_sorted_by_item_has_no_order_to_learn(tmp_path, caplog):
  rows = (f"{u},{i}\n" for u in range(10) for i in range(u, 40, 3))
  path = write(tmp_path / "log.csv", "user,item\n" + "".join(rows))
  with pytest.raises(UserError, match="sorted by item id"):
    load(path)
  assert "no time column" in caplog.text
  assert load(path, time_column="none").num_users == 10
  assert load_events(path, ReadSettings(), check_order=False).num_users == 10


def test_a_folder_may_hold_other_things(tmp_path, caplog, monkeypatch):
  monkeypatch.chdir(tmp_path)
  write(tmp_path / "day1.csv", HEADER + "u,a,1\n")
  write(tmp_path / "day2.csv", "")
  write(tmp_path / "day3.csv", HEADER)
  write(tmp_path / "day10.csv", "Time,Price,Item,User\n1,3,b,u\n")
  write(tmp_path / "movies.csv", b"item,title\na,Caf\xe9\n")
  write(tmp_path / "README.txt", "Our log.")
  write(tmp_path / "run" / "out.csv", "user,item\nu,z\n")
  before = sorted(os.listdir())
  assert histories(load(".")) == {"u": ["a", "b"]}
  assert histories(load("day*.csv")) == {"u": ["a", "b"]}
  assert "movies.csv" in caplog.text
  assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
  ("second", "message"),
  [
    ("usr,item,time\nu,b,2\n", "no user column in .*feb.csv"),
    ("user,item\nu,b\n", "different columns"),
    (HEADER + "u,b,2\nu,c,x\n", "feb.csv, line 3"),
  ],
)
def test_a_damaged_part_is_not_passed_over(tmp_path, second, message):
  write(tmp_path / "april.csv", HEADER + "u,a,1\n")
  write(tmp_path / "feb.csv", second)
  with pytest.raises(UserError, match=message):
    load(tmp_path)
