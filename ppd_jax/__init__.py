"""Next-item recommenders that notice when a user's taste drifts."""

import importlib
from typing import TYPE_CHECKING, Any

from ppd_jax.errors import UserError

if TYPE_CHECKING:
  from ppd_jax.api import Recommender, compare, fit, load, prepare, tune

__all__ = [
  "Recommender",
  "UserError",
  "compare",
  "fit",
  "load",
  "prepare",
  "tune",
]


def __getattr__(name: str) -> Any:
  # JAX is imported on first use, so that `--help` answers at once.
  if name in __all__:
    return getattr(importlib.import_module("ppd_jax.api"), name)
  raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
