"""`serve`: answers HTTP requests until it is stopped."""

from typing import Any

import ppd_jax
from ppd_jax.cli import inputs


def run(workdir: str, **rest: Any) -> None:
  rest = inputs.with_lists(rest)
  ppd_jax.load(workdir).serve(**rest)
