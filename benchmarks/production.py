"""Measures refreshes, items without events, and the server.

python -m benchmarks.production refresh ratings.dat
python -m benchmarks.production cold Beauty.txt Beauty_item2attributes.json
python -m benchmarks.production serve WORKDIR
"""

import argparse
from concurrent import futures
import dataclasses
import http.client
import json
import pathlib
import subprocess
import tempfile
import time
from typing import Any

import numpy as np

from benchmarks import processes
import ppd_jax
from ppd_jax.data import reindexing, sources
from ppd_jax.data.options import ReadSettings
from ppd_jax.data.store import EventStore
from ppd_jax.evaluation import metrics

_REFRESHES = 10


def _keeping(store: EventStore, kept: np.ndarray) -> EventStore:
  """Only these events, and the users and items that they have."""
  offsets = np.append(0, np.cumsum(kept))[store.offsets]
  used, items = np.unique(store.items[kept], return_inverse=True)
  return dataclasses.replace(
    store,
    user_ids=store.user_ids[np.diff(offsets) > 0],
    item_ids=store.item_ids[used],
    offsets=np.unique(offsets),
    items=items.astype(np.int32),
    times=None if store.times is None else store.times[kept],
  )


def refresh(folder: pathlib.Path, log: str) -> None:
  """Every run is judged on the same targets: those of the log's last 5%."""
  store = sources.load_events(log, ReadSettings())

  def until(share: float) -> EventStore:
    cut = np.quantile(store.times, share, method="lower")
    return _keeping(store, store.times <= cut)

  def fit(name: str, events: EventStore, shown: bool, **flags: Any) -> Any:
    began = time.perf_counter()
    run = ppd_jax.fit(events, folder / name, **flags).run
    if shown:
      test, record = run.metrics["test"], run.metrics["train"]
      print(
        f"| {name} | {test['users']} | {test['ndcg@10']:.4f} | "
        f"{sum(record['epoch_seconds']):.0f} | "
        f"{time.perf_counter() - began:.0f} |",
        flush=True,
      )
    return run

  print(
    "| Run | Users | NDCG@10 | Steps, s | In all, s |\n|---|---|---|---|---|"
  )
  fit("old", until(0.95), False)
  once = fit("refresh", store, True, init_from=folder / "old")
  before = once.metrics["baselines"]["previous_run"]
  print(f"| old | {before['users']} | {before['ndcg@10']:.4f} | | |")
  fit("retrain", store, True, judged_after=once.config.split.judged_after)
  # The chain learns up to the same cut in ten steps, from an earlier start.
  last = "start"
  fit(last, until(0.9), False)
  for number, share in enumerate(np.linspace(0.9, 0.95, _REFRESHES + 1)[1:]):
    fit(f"link{number}", until(share), False, init_from=folder / last)
    last = f"link{number}"
  fit("after ten refreshes", store, True, init_from=folder / last)


def cold(folder: pathlib.Path, log: str, attributes: str) -> None:
  """Hides a tenth of the items from every event but the test targets."""
  store = sources.load_events(log, ReadSettings(format="sequences"))
  hidden = np.random.default_rng(0).random(store.num_items) < 0.1
  kept = ~hidden[store.items]
  kept[store.offsets[1:] - 1] = True
  events = _keeping(store, kept)
  events = reindexing.with_items(events, store.item_ids)
  print("| Attributes | Hidden HR@10, among them | Chance | Warm NDCG@10 |")
  print("|---|---|---|---|")
  for name, items in (("none", None), ("given", attributes)):
    run = ppd_jax.fit(
      events, folder / name, items=items, protocol="leave_one_out", hazard=0
    ).run
    (ranker, scorer), test = run.tested(), run.split.test
    unseen = hidden[test.targets.items[test.targets.starts]]
    warm = metrics.evaluate(ranker, scorer, test[~unseen]).summary()
    asked = test[unseen]
    hits = dataclasses.replace(ranker, permitted=hidden)(
      scorer, asked.histories, 10, targets=asked.targets
    ).hits
    figures = hits.any(1).mean(), 10 / hidden.sum(), warm["ndcg@10"]
    print(f"| {name} | {' | '.join(f'{x:.4f}' for x in figures)} |", flush=True)


def serve(workdir: str, seconds: float) -> None:
  """Clients send users' latest 50 items, and check each answer."""
  shop = ppd_jax.load(workdir)
  ids, whole = shop.run.store.item_ids, shop.run.split.whole.latest(50)[:500]
  lists = {n: ids[whole[[n]].pairs()[1]].tolist() for n in range(len(whole))}
  table = shop.recommend(histories=lists)
  expected = np.reshape(table["item"].to_pylist(), (len(lists), -1))
  scores = table["score"].to_numpy().reshape(expected.shape)

  def client(port: int, seed: int, end: float) -> list[tuple[float, bool]]:
    connection, found = http.client.HTTPConnection("127.0.0.1", port), []
    rng = np.random.default_rng(seed)
    while (began := time.perf_counter()) < end:
      user = rng.integers(len(lists))
      body = json.dumps({"history": lists[user]}).encode()
      connection.request("POST", "/recommend", body)
      answer = json.loads(connection.getresponse().read())
      took = time.perf_counter() - began
      same = answer.get("items") == expected[user].tolist()
      found.append(
        (took, same and np.allclose(answer["scores"], scores[user], atol=1e-3))
      )
    return found

  command = [*processes.PPD_JAX, "serve", "--port=0"]
  command.append(f"--workdir={workdir}")
  print(
    "| Clients | Median, ms | 99th percentile | Requests a second | Wrong |"
  )
  print("|---|---|---|---|---|")
  with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
      port = int(server.stdout.readline().rpartition(":")[2])
      for count, span in ((1, seconds / 6), (16, seconds)):
        end = time.perf_counter() + span
        with futures.ThreadPoolExecutor(count) as pool:
          each = [pool.submit(client, port, n, end) for n in range(count)]
        took, right = np.concatenate([one.result() for one in each]).T
        median, tail = 1000 * np.quantile(took, [0.5, 0.99])
        print(
          f"| {count} | {median:.1f} | {tail:.1f} | {len(took) / span:.0f} | "
          f"{(right == 0).sum()} of {len(took):,} |"
        )
    finally:
      server.terminate()


def main() -> None:
  parser = argparse.ArgumentParser(
    prog="python -m benchmarks.production",
    description=__doc__,
    formatter_class=argparse.RawDescriptionHelpFormatter,
  )
  parser.add_argument("what", choices=["refresh", "cold", "serve"])
  parser.add_argument("paths", nargs="+")
  parser.add_argument("--seconds", type=float, default=60, help="For `serve`.")
  parser.add_argument("--keep", help="A folder to keep the runs in.")
  flags = parser.parse_args()
  if flags.what == "serve":
    return serve(*flags.paths, flags.seconds)
  with tempfile.TemporaryDirectory() as folder:
    measure = refresh if flags.what == "refresh" else cold
    measure(pathlib.Path(flags.keep or folder), *flags.paths)


if __name__ == "__main__":
  main()
