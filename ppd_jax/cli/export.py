"""`export`: writes a run as a function and a table that need no ppd_jax."""

from typing import Any

import ppd_jax
from ppd_jax.cli import inputs


def run(workdir: str, output: str, **rest: Any) -> None:
  rest = inputs.with_lists(rest)
  ppd_jax.load(workdir).export(output, **rest)
  print(output)
