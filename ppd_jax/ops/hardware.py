"""Sizes that depend on the kind of device. None of them changes a result."""

from typing import TypeVar

import jax

_T = TypeVar("_T")


def choose(*, cpu: _T, accelerator: _T) -> _T:
  """A CPU wants work that fits its cache; an accelerator, few large calls."""
  return cpu if jax.default_backend() == "cpu" else accelerator
