"""Next-item recommenders that notice when a user's taste drifts."""

import importlib
from typing import TYPE_CHECKING, Any

from ppd_jax.errors import UserError

if TYPE_CHECKING:
  from ppd_jax.api import Recommender, compare, fit, load, tune
  from ppd_jax.data.preparing import prepare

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
  # JAX is imported on first use, so `--help` and `prepare` never wait for it.
  if name in __all__:
    home = "data.preparing" if name == "prepare" else "api"
    return getattr(importlib.import_module(f"ppd_jax.{home}"), name)
  raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
