"""One random log, saved in many ordinary ways, gives one store."""

import csv
import datetime
import io
import json
import random

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.logs import histories, load, write

AWKWARD = ["007", "7", "0", "NA", "null", "#1", "9007199254740993", "é", "Z"]
AWKWARD += ["a,b", "a;b", 'a"b', "it's", "a b", "1.50", "\U0001f600", "\uff5e"]
EAST = datetime.timezone(datetime.timedelta(hours=5, minutes=30))
SPELLINGS = [
  lambda t: f"{t.timestamp():.0f}",
  lambda t: f"{t.timestamp():.1f}",
  lambda t: f"{t.timestamp():.0f}000",
  lambda t: t.isoformat(),
  lambda t: t.astimezone(EAST).isoformat(),
  lambda t: f"{t:%Y-%m-%d %H:%M:%S}",
  lambda t: f"{t:%d.%m.%Y %H:%M}",
  lambda t: f"{t.month}/{t.day}/{t:%y %I:%M %p}",
  lambda t: f"{t:%b %d, %Y %H:%M}",
  lambda t: f"{t:%Y%m%d%H%M%S}",
]
HEADERS = [
  ("user_id", "item_id", "timestamp", "note"),
  ("Customer ID", "Stock Code", "Invoice Date", "Note"),
  (" VISITORID ", "SKU", "DATE", "NOTE"),
]


def random_log(rng):
  """Rows of user, item and time, with many equal times."""
  start = datetime.datetime(2021, 3, 25, tzinfo=datetime.UTC)
  moments = [start + datetime.timedelta(minutes=777 * n) for n in range(25)]
  return [
    (rng.choice(AWKWARD), rng.choice(AWKWARD), rng.choice(moments))
    for _ in range(120)
  ]


def assert_holds(store, log):
  ordered = sorted(log, key=lambda row: (row[0], row[2]))  # A stable sort.
  expected = {}
  for user, item, _ in ordered:
    expected.setdefault(user, []).append(item)
  assert list(histories(store).items()) == list(expected.items())
  assert store.item_ids.tolist() == sorted({row[1] for row in log})
  assert store.times.tolist() == [
    int(r[2].timestamp()) * 10**9 for r in ordered
  ]


def as_csv(rng, log, header, spell):
  out = io.StringIO()
  writer = csv.writer(
    out,
    delimiter=rng.choice(",;\t|"),
    lineterminator=rng.choice(["\n", "\r\n"]),
    quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
  )
  order = rng.sample(range(4), 4)
  pad = rng.choice(["", " "])
  out.write(rng.choice(["", "\ufeff"]))
  writer.writerows(
    rng.choice([[], [["Sales, by customer"], []], [["Export", "", "", ""]]])
  )
  writer.writerow([header[i] for i in order])
  for user, item, time in log:
    note = rng.choice(["", "fine", "two\nlines", 'a "b", c'])
    row = (user + pad, pad + item, spell(time), note)
    writer.writerow([row[i] for i in order])
    writer.writerows(
      rng.choices([[], [[]], [[""] * 4], [[" "]]], [30, 1, 1, 1])[0]
    )
  return out.getvalue()


@pytest.mark.parametrize("seed", range(20))
def test_delimited_text(tmp_path, seed):
  rng = random.Random(seed)
  log = random_log(rng)
  header, spell = rng.choice(HEADERS), SPELLINGS[seed % len(SPELLINGS)]
  size = rng.choice([120, 120, 40])
  encoding = rng.choice([None, None, "utf-16"])
  for n, start in enumerate(range(0, len(log), size), 9):
    text = as_csv(rng, log[start : start + size], header, spell)
    name = f"part-{n}.csv{rng.choice(['', '.gz'])}"
    write(tmp_path / "Bob's [new] log" / name, text.encode(encoding or "utf-8"))
  assert_holds(load(tmp_path / "Bob's [new] log", encoding=encoding), log)


@pytest.mark.parametrize("seed", range(2))
def test_json_parquet_and_frames(tmp_path, seed):
  log = random_log(random.Random(seed))
  records = [dict(user=u, item=i, time=t) for u, i, t in log]
  texts = [json.dumps(record, default=str) for record in records]
  table = pa.Table.from_pylist(records)
  frame = pd.DataFrame(records)
  pq.write_table(table, tmp_path / "it's [1].parquet", row_group_size=16)
  sources = [
    write(tmp_path / "log.jsonl", "\ufeff" + "\r\n\r\n".join(texts)),
    write(tmp_path / "log.json", json.dumps(records, default=str, indent=2)),
    tmp_path / "it's [1].parquet",
    table,
    frame,
    frame.astype({"item": "category"}).set_index("user"),
    frame.assign(time=frame.time.dt.tz_convert(EAST)),
    pl.DataFrame(records),
  ]
  fingerprints = set()
  for source in sources:
    store = load(source)
    assert_holds(store, log)
    fingerprints.add(store.fingerprint)
  assert len(fingerprints) == 1


def test_ties_keep_file_order_in_a_log_that_is_read_in_parallel(tmp_path):
  items = [str(n * 7919 % 1009) for n in range(150_000)]
  filler = "x" * 250  # Past the size of one of DuckDB's buffers.
  rows = (
    f"{n % 2},{item},1600000000,{filler}\n" for n, item in enumerate(items)
  )
  path = write(tmp_path / "log.csv", "user,item,time,note\n" + "".join(rows))
  assert histories(load(path)) == {"0": items[::2], "1": items[1::2]}
