"""The values that a search may give to each setting."""

from collections.abc import Callable, Iterable, Mapping
import contextlib
import dataclasses
import itertools
from typing import Any

from ppd_jax import config, flagfiles
from ppd_jax.config import Config, TrainSettings
from ppd_jax.errors import UserError
from ppd_jax.models import registry
from ppd_jax.settings import Option

# By default a setting goes this many times nearer to and further from its
# bounds; a count is halved and doubled.
_REACH = 3
# A range whose top is this many times its bottom is searched on a log scale.
_LOG_RATIO = 5
_TRAINING = ("learning_rate", "weight_decay", "lookahead")
# These mostly buy accuracy with time, or matter little.
_NOT_BY_DEFAULT = ("max_len", "negatives", "num_heads", "epochs")

_MODEL = Option(
  name="model",
  kind=str,
  choices=tuple(registry.MODELS),
  optional=False,
  default=registry.DEFAULT,
  help="",
  bounds={},
)


@dataclasses.dataclass(frozen=True)
class Range:
  low: Any
  high: Any

  @property
  def log(self) -> bool:
    return 0 < _LOG_RATIO * self.low <= self.high

  def __contains__(self, value: Any) -> bool:
    return value is not None and self.low <= value <= self.high

  def __str__(self) -> str:
    return f"{self.low}..{self.high}"


Values = Range | list[Any]
Space = dict[str, Values]
# Flags such as "dim=16,32", or a mapping from names to what follows the "=".
Asked = str | Iterable[str] | Mapping[str, Any]


def parse(asked: Asked, given: Mapping[str, Any]) -> dict[str, Values | None]:
  """Checks what was asked for. None stands for a name without values."""
  if not isinstance(asked, Mapping):
    texts = [asked] if isinstance(asked, str) else asked
    parts = (text.partition("=") for text in texts)
    asked = {name.strip(): rest or None for name, _, rest in parts}
  models: Any = [given.get("model", registry.DEFAULT)]
  if "model" in asked:
    models = _values(_MODEL, asked["model"] or "")
  options = {"model": _MODEL} | TrainSettings.options()
  for model in models:
    options |= registry.entry(model).settings.options()
  for name in asked:
    if name not in options:
      _refuse(name, models[0])
  return {
    name: None if values is None else _values(options[name], values)
    for name, values in asked.items()
  }


def complete(asked: Mapping[str, Values | None], start: Config) -> Space:
  """Gives a name without values those around its value in `start`."""
  space = {}
  for name, values in asked.items():
    if not (values := values or _around(name, start)):
      raise UserError(
        f"No values follow from --{name}="
        f"{flagfiles.spelt(start.flat().get(name))}. List some, as in "
        f"{name}=A,B,C."
      )
    space[name] = values
  return space


def default(start: Config, given: Mapping[str, Any]) -> Space:
  """The numbers of a model and of its optimiser, other than those given."""
  if start.model.batch_kind is None:
    raise UserError(
      f"--model={start.name} has no settings to tune. Choose another model."
    )
  own = type(start.model).options()
  names = [*_TRAINING, *(n for n, o in own.items() if o.kind in (int, float))]
  space = {
    name: values
    for name in names
    if name not in given and not name.endswith(_NOT_BY_DEFAULT)
    if (values := _around(name, start))
  }
  if not space:
    raise UserError(
      "Every setting that is searched by default has been given a value. "
      "Leave some out, or name them with --search."
    )
  return space


def points(space: Space) -> list[dict[str, Any]]:
  """Every combination of a grid's values."""
  lists = []
  for name, values in space.items():
    if isinstance(values, Range):
      raise UserError(
        f"--grid needs a list of values, as in {name}={values.low},"
        f"{values.high}. To draw from a range, use --search."
      )
    lists.append(values)
  return [dict(zip(space, v, strict=True)) for v in itertools.product(*lists)]


def describe(values: Values) -> str:
  """Spells values as `parse` reads them."""
  if isinstance(values, Range):
    return str(values)
  return ",".join(map(flagfiles.spelt, values))


def _refuse(name: str, model: str) -> None:
  if any(name in group.options() for group in config.GROUPS):
    raise UserError(
      f"--{name} cannot be searched: every trial must be scored on the same "
      "data in the same way. Run `tune` once for each value."
    )
  if not name.isidentifier():
    raise UserError(
      f"Cannot read {name!r} as a setting to search. Write NAME=A,B,C or "
      "NAME=LOW..HIGH, as in --search=dropout=0.1..0.5."
    )
  Config.of({"model": model, name: None})  # Says whose it is, or what is near.


def _values(option: Option, asked: Any) -> Values:
  if isinstance(asked, str):
    low, dots, high = asked.partition("..")
    if not dots:
      return _distinct(_read(option, text) for text in asked.split(","))
    ends = _read(option, low), _read(option, high)
    if option.kind not in (int, float) or ends[0] >= ends[1]:
      raise UserError(
        f"{option.name}={asked} is not a range from a number to a larger one. "
        "Mend it, or list values with commas."
      )
    return Range(*ends)
  listed = list(asked) if isinstance(asked, Iterable) else [asked]
  if not listed:
    raise UserError(f"The list of values for {option.name} is empty.")
  return _distinct(map(option.checked, listed))


def _read(option: Option, text: str) -> Any:
  value: Any = text.strip()
  readers: dict[type, Callable[[str], Any]] = {
    bool: lambda word: {"true": True, "false": False}[word.lower()]
  }
  with contextlib.suppress(KeyError, ValueError):  # Refused below, by name.
    value = readers.get(option.kind, option.kind)(value)
  return option.checked(value)


def _distinct(values: Iterable[Any]) -> list[Any]:
  return list(dict.fromkeys(values))


def _around(name: str, start: Config) -> Values | None:
  """None where the setting is unset or at a bound, which means it is off."""
  option = (TrainSettings.options() | type(start.model).options()).get(name)
  if option is None:
    return None
  if option.kind is bool or option.choices:
    return list(option.choices or (False, True))
  value = start.flat()[name]
  if value is None or option.kind is str:
    return None
  if option.kind is int:
    near = _distinct([value // 2 or value, value, 2 * value])
    allowed = [each for each in near if _allowed(start, name, each)]
    return allowed if len(allowed) > 1 else None
  low = option.bounds.get("at least", option.bounds.get("above", 0))
  high = option.bounds.get("at most", option.bounds.get("below"))
  if value <= low or value == high:
    return None

  def moved(factor: float) -> float:
    rise = factor * (value - low)
    if high is not None:  # Scales the odds, so as to stay between the bounds.
      rise *= (high - low) / (rise + high - value)
    rounded = float(f"{low + rise:.3g}")
    return rounded if low < rounded != high and rounded != value else low + rise

  return Range(moved(1 / _REACH), moved(_REACH))


def _allowed(start: Config, name: str, value: Any) -> bool:
  try:
    Config.of(start.flat() | {name: value})
  except UserError:
    return False
  return True
