"""Published layouts on made-up rows, and the real logs where they are found."""

import json
import os
import pathlib

import pytest

from ppd_jax.data.catalogue import read_items
from tests.data.logs import histories, load, read, utc


def lines(*records):
  return "".join(json.dumps(record) + "\n" for record in records)


# In each, user 5 takes item 80 at noon, then item 09; the file has 09 first.
NOON = utc(2017, 11, 26, 12)
S = NOON // 10**9
LAYOUTS = {
  "ratings.dat": f"5::09::4::{S + 1}\n5::80::2::{S}\n",
  "u.data": f"5\t09\t4\t{S + 1}\n5\t80\t2\t{S}\n",
  "ratings.csv": "userId,movieId,rating,timestamp\r\n"
  f"5,09,4.5,{S + 1}\r\n5,80,2.0,{S}\r\n",
  "UserBehavior.csv": f"5,09,3100007,buy,{S + 1}\n5,80,3100008,pv,{S}\n",
  "goodreads_spoiler.json.gz": lines(
    *(
      {"user_id": "5", "timestamp": t, "review_sentences": [[0, "Hm."]]}
      | {"rating": 3, "book_id": i, "review_id": "c4"}
      for i, t in [("09", "2017-11-27"), ("80", "2017-11-26 12:00:00")]
    )
  ),
  "goodreads_raw.json": lines(
    *(
      {"user_id": "5", "book_id": i, "date_added": t, "date_updated": ""}
      for i, t in [
        ("09", "Sun Nov 26 05:00:00 -0800 2017"),
        ("80", "Sun Nov 26 04:00:00 -0800 2017"),
      ]
    )
  ),
  "reviews_Pens_5.json.gz": lines(
    *(
      {"reviewerID": "5", "asin": i, "helpful": [1, 2], "overall": 2.0}
      | {"unixReviewTime": t, "reviewTime": "11 26, 2017"}
      for i, t in [("09", S + 1), ("80", S)]
    )
  ),
  "ratings_Pens.csv": f"5,09,4.0,{S + 1}\n5,80,2.0,{S}\n",
  "Pens_w_his.csv": "user_id,parent_asin,rating,timestamp,history\n"
  f"5,09,4.0,{S}001,80\n5,80,2.0,{S}000,\n",
  "Pens.jsonl": lines(
    *(
      {"title": "Ok", "images": [], "asin": "1", "parent_asin": i}
      | {"user_id": "5", "timestamp": t}
      for i, t in [("09", S * 1000 + 1), ("80", S * 1000)]
    )
  ),
  "yelp_review.json": lines(
    *(
      {"review_id": "r", "user_id": "5", "business_id": i, "date": t}
      for i, t in [("09", "2017-11-26 12:00:01"), ("80", "2017-11-26 12:00:00")]
    )
  ),
  "pens.inter": "user_id:token\titem_id:token\ttags:token_seq\t"
  f"timestamp:float\n5\t09\ta b\t{S + 1}\n5\t80\tc\t{S}\n",
  "events.csv": "timestamp,visitorid,event,itemid,transactionid\n"
  f"{S}001,5,transaction,09,61\n{S}000,5,view,80,\n",
  "train-item-views.csv": "sessionId;userId;itemId;timeframe;eventdate\n"
  "5;NA;09;43200001;2017-11-26\n5;NA;80;43200000;2017-11-26\n",
  "item-views.csv": "session_id;user_id;item_id;timeframe;eventdate\n"
  "5;NA;09;43200001;2017-11-26\n5;NA;80;43200000;2017-11-26\n",
  "yoochoose-clicks.dat": "5,2017-11-26T12:00:00.001Z,09,2053060736\n"
  "5,2017-11-26T12:00:00.000Z,80,2053060736\n",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_loads_with_the_path_alone(tmp_path, name):
  store = read(tmp_path, LAYOUTS[name], name)
  assert histories(store) == {"5": ["80", "09"]}
  assert store.times[0] == NOON


def test_taobao_names_its_columns_and_keeps_stray_times(tmp_path):
  log = f"1,a,7,pv,{S}\n1,b,7,buy,{S}\n1,c,7,pv,-1553400454\n"
  store = read(tmp_path, log, format="taobao", where="behavior = 'pv'")
  assert histories(store) == {"1": ["c", "a"]}


def test_sequences(tmp_path):
  log = 'u2 b  a\t"c\r\n\r\nlonely\r\nu1 007 7 \r\nu2 a,d'
  store = read(tmp_path, log, format="sequences")
  assert histories(store) == {"u1": ["007", "7"], "u2": ["b", "a", '"c', "a,d"]}
  assert store.times is None
  assert store.dropped == {"missing_item": 1}


@pytest.fixture
def real():
  if not os.environ.get("PPD_JAX_DATA"):
    pytest.skip("PPD_JAX_DATA does not name a folder of real logs.")
  return pathlib.Path(os.environ["PPD_JAX_DATA"])


@pytest.mark.parametrize(
  ("path", "settings", "counts"),
  [
    ("ml-100k", {}, (943, 1682, 100_000)),
    ("ml-latest-small", {}, (610, 9724, 100_836)),
    ("ml-1m/ratings_users_1-2999.dat.gz", {}, (2999, 3615, 487_650)),
    ("online-retail/*.csv.gz", {}, (2187, 3524, 194_630)),
    (
      "ml-1m/sequences.txt",
      {"format": "sequences", "min_count": 10},
      (6040, 3260, 998_539),
    ),
  ],
)
def test_real_logs_have_their_known_counts(real, path, settings, counts):
  assert tuple(load(real / path, **settings).counts.values()) == counts


def test_real_titles(real):
  titles = read_items(real / "ml-1m/movies.dat").titles
  assert len(titles) == 3883
  assert "é" in titles["73"]
