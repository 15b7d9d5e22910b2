"""`similar`: writes each item's nearest items."""

from typing import Any

import ppd_jax
from ppd_jax.cli import inputs, outputs


def run(
  workdir: str,
  item: str | None = None,
  output: str | None = None,
  items: str | None = None,
  items_encoding: str | None = None,
  **rest: Any,
) -> None:
  outputs.check_ending(output)
  rest = inputs.with_lists(rest)
  recommender = ppd_jax.load(workdir)
  titles = inputs.titles(recommender, items, items_encoding)
  table = recommender.similar(item, **rest)
  outputs.write_table(table.to_reader(), output, titles)
