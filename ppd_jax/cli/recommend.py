"""`recommend`: writes each user's best items."""

from typing import Any

import ppd_jax
from ppd_jax.cli import inputs, outputs


def run(
  workdir: str,
  data: str | None = None,
  user: str | None = None,
  users: str | None = None,
  allow: str | None = None,
  block: str | None = None,
  output: str | None = None,
  items: str | None = None,
  items_encoding: str | None = None,
  **rest: Any,
) -> None:
  outputs.check_ending(output)
  chosen = inputs.chosen_users(user, users)
  allowed, blocked = inputs.read_ids(allow), inputs.read_ids(block)
  titles = inputs.read_titles(items, items_encoding)
  table = ppd_jax.load(workdir).stream_recommendations(
    chosen, histories=data, allow=allowed, block=blocked, **rest
  )
  outputs.write_table(table, output, titles)
