"""`compare`: sets runs side by side, with paired tests over users."""

from typing import Any

import ppd_jax
from ppd_jax.cli import results


def run(
  workdir: list[str],
  format: str = "text",
  output: str | None = None,
  **rest: Any,
) -> None:
  results.check_ending(output)
  results.show(ppd_jax.compare(workdir, **rest), format, output)
