"""Settings: frozen dataclasses whose fields double as flags and keywords."""

from collections.abc import Mapping
import dataclasses
import math
import numbers
import types
import typing
from typing import Any, Self

from ppd_jax.errors import UserError


def setting(
  default: Any,
  description: str,
  *,
  at_least: float | None = None,
  above: float | None = None,
  at_most: float | None = None,
  below: float | None = None,
) -> Any:
  """Declares a field of `Settings`, with its help text and its bounds."""
  bounds = {
    "at least": at_least,
    "above": above,
    "at most": at_most,
    "below": below,
  }
  return dataclasses.field(
    default=default,
    metadata={
      "help": description,
      "bounds": {k: v for k, v in bounds.items() if v is not None},
    },
  )


@dataclasses.dataclass(frozen=True)
class Option:
  """What a flag parser needs to know about one field."""

  name: str
  kind: type  # bool, int, float or str.
  choices: tuple[str, ...]
  optional: bool
  default: Any
  help: str
  bounds: Mapping[str, float]

  def checked(self, value: Any) -> Any:
    """Returns `value` as a plain `kind`, or raises if it does not belong."""
    if value is None and self.optional:
      return None
    if self.name.endswith("_column") and type(value) is int:
      return str(value)
    abstract: dict[type, type] = {int: numbers.Integral, float: numbers.Real}
    fits = isinstance(value, abstract.get(self.kind, self.kind))
    if not fits or isinstance(value, bool) != (self.kind is bool):
      self._refuse(f"of type {self.kind.__name__}", value)
    if self.choices and value not in self.choices:
      self._refuse(f"one of {', '.join(self.choices)}", value)
    if self.kind is float and not math.isfinite(value):
      self._refuse("finite", value)
    for relation, bound in self.bounds.items():
      holds = {
        "at least": value >= bound,
        "above": value > bound,
        "at most": value <= bound,
        "below": value < bound,
      }
      if not holds[relation]:
        self._refuse(f"{relation} {bound}", value)
    return self.kind(value)

  def unset_by(self, value: Any) -> bool:
    """Whether `value` asks for the default: None, or `auto` if not a name."""
    free_text = self.kind is str and not self.choices
    return value is None or (value == "auto" and not free_text)

  def _refuse(self, expected: str, value: Any) -> typing.NoReturn:
    raise UserError(f"--{self.name} must be {expected}, got {value!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
  """Checks each field against its annotation and bounds on construction."""

  def __post_init__(self) -> None:
    for name, option in self.options().items():
      object.__setattr__(self, name, option.checked(getattr(self, name)))

  @classmethod
  def options(cls) -> dict[str, Option]:
    """Describes every field, by name."""
    return {f.name: _describe(f) for f in dataclasses.fields(cls)}

  @classmethod
  def of(cls, values: Mapping[str, Any]) -> Self:
    """Builds the settings from `values`, which must all be its own."""
    for name in values:
      if name not in cls.options():
        raise UserError(f"There is no setting --{name} here.")
    return cls(**values)

  @classmethod
  def pick(cls, values: Mapping[str, Any]) -> Self:
    """Builds the settings from those of `values` that are its own."""
    return cls(**{k: v for k, v in values.items() if k in cls.options()})

  def changed(self, *names: str) -> list[str]:
    """Those of the named settings that are not at their defaults."""
    options = self.options()
    return [n for n in names if getattr(self, n) != options[n].default]


def _describe(field: dataclasses.Field) -> Option:
  kind: Any = field.type
  optional = typing.get_origin(kind) in (typing.Union, types.UnionType)
  if optional:
    kind = typing.get_args(kind)[0]
  choices = typing.get_args(kind)
  return Option(
    name=field.name,
    kind=str if choices else kind,
    choices=choices,
    optional=optional,
    default=field.default,
    help=field.metadata["help"],
    bounds=field.metadata["bounds"],
  )
