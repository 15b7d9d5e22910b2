"""`recommend`: writes each user's best items."""

from typing import Any

import ppd_jax
from ppd_jax.cli import inputs, outputs
from ppd_jax.parallel import hosts


def run(
  workdir: str,
  data: str | None = None,
  user: str | None = None,
  users: str | None = None,
  output: str | None = None,
  items: str | None = None,
  items_encoding: str | None = None,
  table_shards: int | None = None,
  **rest: Any,
) -> None:
  outputs.check_ending(output)
  chosen = inputs.chosen_users(user, users)
  rest = inputs.with_lists(rest)
  recommender = ppd_jax.load(workdir, table_shards=table_shards)
  titles = inputs.titles(recommender, items, items_encoding)
  table = recommender.stream_recommendations(chosen, histories=data, **rest)
  if hosts.is_first():
    outputs.write_table(table, output, titles)
  else:
    for _ in table:  # Its devices still score their share.
      pass
