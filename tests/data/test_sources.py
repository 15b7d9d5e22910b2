"""Saved stores, named sets, the summary and titles."""

import functools
import hashlib
import http.server
import os
import subprocess
import sys
import threading
import zipfile

from etils import epath
import pytest

from ppd_jax.data import downloads
from ppd_jax.data.catalogue import read_items
from ppd_jax.data.summary import summarise
from ppd_jax.errors import UserError
from tests.data.logs import histories, load, read, write

LOG = """visitorid,SKU,date
u,b,2021-03-25T10:00:00.250+01:00
u,a,2020-01-01
v,b,2020-06-01
,c,2019-01-01
"""


def test_summary(tmp_path):
  assert summarise(read(tmp_path, LOG)) == {
    "users": 2,
    "items": 2,
    "events": 3,
    "first_time": "2020-01-01T00:00:00Z",
    "last_time": "2021-03-25T09:00:00.250Z",
    "columns": {"user": "visitorid", "item": "SKU", "time": "date"},
    "top_items": [{"item": "b", "events": 2}, {"item": "a", "events": 1}],
    "dropped": {"missing_user": 1},
  }
  assert summarise(read(tmp_path, LOG, time_column="none"))["last_time"] is None


def test_a_store_is_filtered_but_not_read_again(tmp_path):
  store = read(tmp_path, LOG)
  store.save(epath.Path(tmp_path / "store"))
  assert load(store) is store
  assert load(tmp_path / "store").fingerprint == store.fingerprint
  assert load(tmp_path / "store", sample_users=1).num_users == 1
  for source in (store, tmp_path / "store", "simulated"):
    with pytest.raises(UserError, match="--where applies to a raw log"):
      load(source, where="true")


def test_simulated_and_saved_stores_need_no_duckdb(tmp_path):
  script = f"""
import sys
sys.modules["duckdb"] = None
from etils import epath
from tests.data.logs import load
import ppd_jax.data.catalogue
load("simulated", sample_users=5).save(epath.Path({str(tmp_path)!r}))
assert load({str(tmp_path)!r}).num_users == 5
"""
  env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
  subprocess.run([sys.executable, "-c", script], check=True, env=env)


@pytest.mark.parametrize("source", ["no-such.csv", "no-such-*.csv", "", 3])
def test_no_such_source(source):
  with pytest.raises(UserError, match=r"no data file|empty|must be a path"):
    load(source)


@pytest.fixture
def publish(tmp_path, monkeypatch):
  """Serves a made-up ml-1m.zip on loopback, in the real one's place."""
  archive = tmp_path / "ml-1m.zip"
  with zipfile.ZipFile(archive, "w") as zipped:
    zipped.writestr(
      "ml-1m/ratings.dat", "1::8::5::978000001\n1::9::3::978000000"
    )
  handler = functools.partial(
    http.server.SimpleHTTPRequestHandler, directory=tmp_path
  )
  with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    public = downloads.PublicSet(
      url=f"http://127.0.0.1:{server.server_port}/ml-1m.zip",
      checksum=f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}",
      log="ml-1m/ratings.dat",
    )
    monkeypatch.setitem(downloads.PUBLIC_SETS, "movielens-1m", public)
    monkeypatch.setenv("PPD_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield archive
    server.shutdown()


def test_a_public_set_is_downloaded_once(publish):
  assert histories(load("movielens-1m")) == {"1": ["9", "8"]}
  publish.unlink()
  assert histories(load("movielens-1m", where="rating > 3")) == {"1": ["8"]}


def test_a_bad_download_is_refused_and_not_kept(publish):
  good = publish.read_bytes()
  for damage in (lambda: publish.write_bytes(good[:-1]), publish.unlink):
    damage()
    with pytest.raises(UserError, match=r"(?s)movielens-1m.*yourself"):
      load("movielens-1m")
  publish.write_bytes(good)
  assert load("movielens-1m").num_users == 1


@pytest.mark.parametrize(
  "content",
  [
    '7::Café, Le (1999)::Drama\n08::"B": 2::War\n'.encode("latin-1"),
    '7::Café, Le (1999)::Drama\n08::"B": 2::War\n',
    'movieId,title,genres\n7,"Café, Le (1999)",Drama\n08,"""B"": 2",War\n',
    'Name;ID\nCafé, Le (1999);7\n"""B"": 2";08\n;9\n',
    '{"asin": "7", "title": "Café, Le (1999)"}\n'
    '{"asin": "08", "title": "\\"B\\": 2"}\n',
  ],
)
def test_titles(tmp_path, content):
  titles = read_items(write(tmp_path / "items.txt", content)).titles
  assert titles == {"7": "Café, Le (1999)", "08": '"B": 2'}


def test_titles_from_a_log_take_the_commonest(tmp_path):
  log = "StockCode,Description\n1.0,lost\n1.0,MUG \n1.0,MUG\n1.0,wet\n1.0,\n"
  assert read_items(write(tmp_path / "log.csv", log)).titles == {"1": "MUG"}


def test_titles_refusals(tmp_path):
  path = write(tmp_path / "items.csv", b"sku,title\n1,Caf\xe9\n")
  assert read_items(path, "cp1252").titles == {"1": "Café"}
  with pytest.raises(UserError, match="--items_encoding"):
    read_items(path)
  with pytest.raises(UserError, match="no titles"):
    read_items(write(path, "sku,price\n1,2\n"))


@pytest.mark.parametrize(
  "content",
  [
    "SKU,Price,Genres,Brand\n7,3.5,Drama|War,Acme\n8,1,,\n",
    'SKU;Genres;Brand\n7;"war, drama";ACME\n',
    '{"sku": "7", "genres": ["War", "Drama"], "brand": "Acme"}\n',
    "sku,genres,brand\n7,\"['Drama', 'War']\",Acme\n",
    "sku,genres,brand\n7,Drama,Acme\n7,War,Acme\n",
  ],
)
def test_attributes(tmp_path, content):
  path = write(tmp_path / "items.txt", content)
  assert read_items(path).attributes == {
    "7": ["brand=acme", "genres=drama", "genres=war"]
  }
  assert read_items(path, columns="brand").attributes == {"7": ["brand=acme"]}
  assert not read_items(path, columns="none").attributes
  with pytest.raises(UserError, match="names 'size'"):
    read_items(path, columns="size")


def test_attributes_as_lists_by_id(tmp_path):
  found = read_items(write(tmp_path / "a.json", '{"7": [1, 2], "8": []}'))
  assert found.attributes == {"7": ["attribute=1", "attribute=2"]}
