"""`train`: fits a model, then shows its metrics and a few recommendations."""

from typing import Any

import ppd_jax
from ppd_jax.cli import tables
from ppd_jax.config import SOURCES, Config

_EXAMPLE_USERS = 3
_EXAMPLE_ITEMS = 3


def run(data: str, workdir: str, **settings: Any) -> None:
  if "init_from" not in settings:  # A mistake is named before JAX loads.
    Config.of({k: v for k, v in settings.items() if k not in SOURCES})
  recommender = ppd_jax.fit(data, workdir, **settings)
  titles = recommender.run.descriptions.titles
  tables.show_metrics(recommender.metrics)

  def named(ids: Any) -> str:
    return ", ".join(titles.get(item, item) for item in ids)

  store = recommender.run.store
  users = store.user_ids[:_EXAMPLE_USERS]
  listed = recommender.recommend(users, k=_EXAMPLE_ITEMS).to_pylist()
  latest = recommender.run.split.whole.latest(_EXAMPLE_ITEMS)
  rows = (
    [
      user,
      named(store.item_ids[store.items[start:end]]),
      named(row["item"] for row in listed if row["user"] == user),
    ]
    for user, start, end in zip(users, latest.starts, latest.ends, strict=False)
  )
  tables.show("Examples", ["user", "latest items", "recommended"], rows)
