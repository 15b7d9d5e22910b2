"""Sizes that depend on the kind of device. None of them changes a result."""

import jax


def choose[T](*, cpu: T, accelerator: T) -> T:
  """A CPU wants work that fits its cache; an accelerator, few large calls."""
  return cpu if jax.default_backend() == "cpu" else accelerator
