"""`similar`: writes each item's nearest items."""

from typing import Any

import ppd_jax
from ppd_jax.cli import inputs, outputs


def run(
  workdir: str,
  item: str | None = None,
  allow: str | None = None,
  block: str | None = None,
  output: str | None = None,
  items: str | None = None,
  items_encoding: str | None = None,
  **rest: Any,
) -> None:
  outputs.check_ending(output)
  table = ppd_jax.load(workdir).similar(
    item, allow=inputs.read_ids(allow), block=inputs.read_ids(block), **rest
  )
  outputs.write_table(
    table.to_reader(), output, inputs.read_titles(items, items_encoding)
  )
