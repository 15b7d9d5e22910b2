"""`serve` and `export` give what `recommend` does."""

from concurrent import futures
import http.client
import json
import subprocess
import sys

import numpy as np
from pyarrow import parquet
import pytest

from tests import logs, processes

_BLOCKED = ["i014", "i021"]
_HISTORIES = [[], [3], [0, 7], list(range(0, 60, 3)), [0, 7, 14, 21, 3, 10]]


def _ids(items):
  return [f"i{item:03}" for item in items]


@pytest.fixture(scope="module")
def port(trained, workdirs, tmp_path_factory):
  trained("ppd_bayes")
  folder = tmp_path_factory.mktemp("server")
  (folder / "block").write_text("\n".join(_BLOCKED))
  flags = {"workdir": workdirs / "ppd_bayes", "port": 0, "block": "block"}
  with processes.start(folder, "serve", max_k=50, **flags) as server:
    ready = server.stdout.readline()
    assert ready.startswith("Ready at http://127.0.0.1:"), server.stderr.read()
    yield int(ready.rpartition(":")[2])
    server.terminate()


def _ask(port, body, method="POST", path="/recommend"):
  connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
  if isinstance(body, dict):
    body = json.dumps(body)
  connection.request(method, path, body)
  with connection.getresponse() as response:
    return response.status, json.loads(response.read())


def _assert_same(answer, table):
  assert answer["items"] == table["item"].to_pylist()
  np.testing.assert_allclose(answer["scores"], table["score"], atol=1e-3)


def test_sixteen_clients_get_the_answers_of_recommend(trained, port):
  shop = trained("ppd_bayes")
  asked = [
    {"history": _ids(items), "k": 1 + len(items)} for items in _HISTORIES
  ]
  asked += [{"user": user, "k": 3} for user in ("u000", "u001", "nobody")]

  with futures.ThreadPoolExecutor(16) as clients:
    answers = list(clients.map(lambda body: _ask(port, body), asked * 20))

  for number, body in enumerate(asked):
    expected = shop.recommend(
      body.get("user"),
      histories=body.get("history"),
      k=body["k"],
      block=_BLOCKED,
    )
    for status, answer in answers[number :: len(asked)]:
      assert (status, answer["source"]) == (200, expected["source"][0].as_py())
      _assert_same(answer, expected)


def test_unknown_items_are_named_and_drift_is_explained(trained, port):
  known = _ids(_HISTORIES[-1])

  _, answer = _ask(port, {"history": ["?", *known, 5, "?"], "explain": True})

  assert answer["unknown_items"] == ["?", "5"]
  expected = trained("ppd_bayes").explain(histories=known).to_pylist()
  assert [event["item"] for event in answer["explanation"]] == known
  for ours, theirs in zip(answer["explanation"], expected, strict=True):
    assert ours["drift"] == pytest.approx(theirs["drift"], abs=1e-3)


@pytest.mark.parametrize(
  ("body", "status", "named"),
  [
    ("{", 422, "Invalid JSON"),
    (b"\xff", 422, "Invalid JSON"),
    ("[" * 5000, 422, "Invalid JSON"),
    ({}, 422, "one of history and user"),
    ({"history": "i001"}, 422, "history"),
    ({"history": [1.5]}, 422, "history"),
    ({"history": [], "k": 0}, 422, "k:"),
    ({"history": [], "k": 51}, 422, "at most 50"),
    ({"history": [], "top": 1}, 422, "top"),
    ({"history": [[1] * 10_001]}, 422, "at most 10000"),
    (" " * (2**20 + 1), 413, "1048576 bytes"),
  ],
  ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_named_and_the_server_goes_on(
  port, body, status, named
):
  refused, answer = _ask(port, body)

  assert refused == status and named in answer["detail"]
  assert _ask(port, {"history": ["i001"]})[0] == 200


def test_health_and_openapi(port):
  assert _ask(port, None, "GET", "/health")[1]["items"] == logs.ITEMS
  route = _ask(port, None, "GET", "/openapi.json")[1]["paths"]["/recommend"]
  assert "history" in json.dumps(route["post"]["requestBody"])


def test_a_port_in_use_is_named(cli, workdirs, port):
  failed = cli("serve", workdir=workdirs / "ppd_bayes", port=port, status=1)

  assert "--port" in failed.err


_CONSUMER = """
import json, sys
sys.modules["ppd_jax"] = sys.modules["flax"] = None
import jax, numpy as np
exported = jax.export.deserialize(bytearray(open("recommend.jax", "rb").read()))
items = np.int32(json.load(sys.stdin))
found = [
  exported.call(rows, np.ones(rows.shape, bool), np.zeros(rows.shape, "uint32"))
  for rows in (items, items[1:2, -1:])
]
print(json.dumps(jax.tree.map(lambda array: array.tolist(), found)))
"""


@pytest.mark.parametrize(
  "variant",
  [
    pytest.param(name, marks=() if name == "ppd_bayes" else pytest.mark.slow)
    for name in ("ppd_bayes", "ppd_bayes_repeats", "ppd_plus", "popularity")
  ],
)
def test_an_export_needs_only_jax(cli, trained, workdirs, variant, tmp_path):
  shop = trained(variant)
  (tmp_path / "block").write_text("\n".join(_BLOCKED))
  flags = {"output": tmp_path, "k": 5, "block": tmp_path / "block"}

  cli("export", workdir=workdirs / variant, **flags)

  padded = [[-1] * (20 - len(items)) + items for items in _HISTORIES]
  printed = subprocess.check_output(
    [sys.executable, "-c", _CONSUMER],
    input=json.dumps(padded).encode(),
    cwd=tmp_path,
  )
  many, one = json.loads(printed)
  ids = parquet.read_table(tmp_path / "items.parquet")["item"].to_numpy()
  for row, items in enumerate(_HISTORIES):
    answer = {
      "items": ids[many["items"][row]].tolist(),
      "scores": many["scores"][row],
    }
    _assert_same(
      answer, shop.recommend(histories=_ids(items), k=5, block=_BLOCKED)
    )
  assert one["items"][0] == many["items"][1]
