"""Real TFDS sets, built from local files. Nothing here uses the network."""

import json
import socket
import sys

import numpy as np
import pytest
from tensorboardX import record_writer

from ppd_jax.errors import UserError
from tests.data.logs import histories, load

tfds = pytest.importorskip("tensorflow_datasets")
pytest.importorskip("array_record")
tfds.core.utils.gcs_utils._is_gcs_disabled = True

_BIG = 2**63 + 1
_EVENTS = {
  "train": [("007", _BIG, 30), ("007", 5, 10), ("é", 5, 1), (None, 5, 2)],
  "test": [("007", 7, 20)],
}
_HISTORIES = {"007": ["5", "7", str(_BIG)], "é": ["5"]}


class ShopLog(tfds.core.GeneratorBasedBuilder):
  VERSION = tfds.core.Version("1.0.0")

  def _info(self):
    event = {
      "customer_id": tfds.features.Scalar(np.str_, optional=True),
      "product_id": np.uint64,
      "timestamp": np.int64,
      "price": np.float32,
      "tags": tfds.features.Sequence(np.int32),
    }
    features = tfds.features.FeaturesDict({"data": event})
    return tfds.core.DatasetInfo(builder=self, features=features)

  def _split_generators(self, dl_manager):
    return {k: self._generate_examples(v) for k, v in _EVENTS.items()}

  def _generate_examples(self, events):
    for key, (user, item, time) in enumerate(events):
      event = {"customer_id": user, "product_id": item, "timestamp": time}
      yield key, {"data": event | {"price": time / 4, "tags": [1, 2]}}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
  def refuse(*arguments):
    pytest.fail(f"Tried to reach {arguments}.")

  monkeypatch.setattr(socket, "getaddrinfo", refuse)
  monkeypatch.setattr(socket.socket, "connect", refuse)
  monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))


def _in_place_of_downloads(monkeypatch, download):
  manager = tfds.download.DownloadManager
  monkeypatch.setattr(manager, "download_and_extract", download)


def test_a_set_is_prepared_and_read_without_tensorflow(cli):
  store = load("tfds:shop_log")

  assert histories(store) == _HISTORIES
  assert store.dropped == {"missing_user": 1}
  assert "tensorflow" not in sys.modules
  stats = cli("stats", data="tfds:shop_log:1.0.0", where="price > 2.5")
  assert json.loads(stats.out)["events"] == 2


def test_tf_records_are_read_and_a_cut_file_is_refused(tmp_path, monkeypatch):
  def write(path, examples):
    writer = record_writer.RecordWriter(str(path))  # In TensorFlow's place.
    for _, example in examples:
      writer.write(example)
    writer.close()

  adapter = tfds.core.file_adapters.TfRecordFileAdapter
  monkeypatch.setattr(adapter, "write_examples", staticmethod(write))
  ShopLog().download_and_prepare(file_format="tfrecord")
  assert histories(load("tfds:shop_log")) == _HISTORIES

  (shard,) = tmp_path.rglob("*train.tfrecord*")
  shard.write_bytes(shard.read_bytes()[:-9])
  with pytest.raises(UserError, match="should hold 5 examples, and has 4"):
    load("tfds:shop_log")


def test_movielens_keeps_its_times_but_not_the_order_of_ties(
  tmp_path, monkeypatch, caplog
):
  folder = tmp_path / "ml-latest-small"
  folder.mkdir()
  movies = "".join(f"{n},Film {n},Drama\n" for n in range(150))
  (folder / "movies.csv").write_text(f"movieId,title,genres\n{movies}")
  # User 1 rates a film a second, and user 2 all of them at once.
  ratings = "".join(
    f"1,{n},4.0,{10**9 + n}\n2,{n},3.5,{10**9}\n" for n in range(150)
  )
  raw = folder / "ratings.csv"
  raw.write_text(f"userId,movieId,rating,timestamp\n{ratings}")
  _in_place_of_downloads(monkeypatch, lambda *_: tmp_path)
  name = "tfds:movielens/latest-small-ratings"

  ours, theirs = histories(load(name)), histories(load(raw))

  assert ours["1"] == theirs["1"]
  assert ours["2"] != theirs["2"] and sorted(ours["2"]) == sorted(theirs["2"])
  assert "149 events have the time" in caplog.text
  assert histories(load(name)) == ours
  with pytest.raises(UserError, match="has no order to learn"):
    load(name, time_column="none")


@pytest.mark.parametrize(
  ("name", "named"),
  [
    ("movielns/25m-ratings", "Did you mean movielens"),
    ("movielens/26m-ratings", "25m-ratings"),
    ("movielens/25m-ratings", "no route"),
    ("", "must name a set"),
  ],
)
def test_a_set_that_cannot_be_had_is_named(monkeypatch, name, named):
  def fail(*_):
    raise OSError("no route")

  _in_place_of_downloads(monkeypatch, fail)
  with pytest.raises(UserError, match=named):
    load(f"tfds:{name}")


def test_a_community_set_is_refused_before_tfds_is_asked(monkeypatch):
  monkeypatch.setattr(tfds, "builder", lambda *_, **__: pytest.fail("Asked."))

  with pytest.raises(UserError, match="must name a set"):
    load("tfds:someone:their_set")


def test_the_missing_extra_is_named(monkeypatch):
  monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
  monkeypatch.delitem(sys.modules, "ppd_jax.data.tfds", raising=False)
  monkeypatch.delattr("ppd_jax.data.tfds", raising=False)

  with pytest.raises(UserError, match=r"\.\[tfds\]"):
    load("tfds:shop_log")
