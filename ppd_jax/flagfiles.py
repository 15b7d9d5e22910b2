"""Settings, spelt as the flags that would give them."""

from collections.abc import Mapping
from typing import Any


def spelt(value: Any) -> str:
  if value is None:
    return "auto"
  return str(value).lower() if isinstance(value, bool) else str(value)


def as_flags(values: Mapping[str, Any]) -> list[str]:
  return [f"--{name}={spelt(value)}" for name, value in values.items()]


def differences(
  first: Mapping[str, Any], second: Mapping[str, Any]
) -> list[str]:
  """Names each flag with two values, as in `--dim (16 and 32)`."""
  return [
    f"--{name} ({spelt(first.get(name))} and {spelt(second.get(name))})"
    for name in {**first, **second}
    if first.get(name) != second.get(name)
  ]
