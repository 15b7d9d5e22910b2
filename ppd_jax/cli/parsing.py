"""Turns arguments and flagfiles into a command and checked values."""

import difflib
from typing import Any

from absl import flags

from ppd_jax.cli.commands import COMMANDS, DEFAULT
from ppd_jax.errors import UserError
from ppd_jax.settings import Option

_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}
_PARSERS: dict[type, Any] = {
  bool: flags.BooleanParser(),
  int: flags.IntegerParser(),
  float: flags.FloatParser(),
  str: flags.ArgumentParser(),
}


def parse(arguments: list[str]) -> tuple[str | None, dict[str, Any] | None]:
  """Returns the command named, if any, and the flags given; None for help."""
  name = None
  if arguments and not arguments[0].startswith("-"):
    name, *arguments = arguments
    if name not in COMMANDS:
      raise UserError(
        f"There is no command {name!r}. Choose from {', '.join(COMMANDS)}, and "
        "write flags as --name=value."
      )
  if _HELP.intersection(arguments) or not (name or arguments):
    return name, None
  command = COMMANDS[name or DEFAULT]
  options = command.options()
  given = _absl_values(arguments, options, name or DEFAULT)
  values = {
    key: text if key in command.repeated else _typed(options[key], text)
    for key, text in given.items()
  }
  if command.positional and command.positional not in values:
    raise UserError(f"`{name}` needs arguments. {command.summary}")
  for key in command.required:
    if not values.get(key):
      raise UserError(f"`{name or DEFAULT}` needs --{key}. {options[key].help}")
  return name, {k: v for k, v in values.items() if v is not None}


def _absl_values(
  arguments: list[str], options: dict[str, Option], command: str
) -> dict[str, Any]:
  defined = flags.FlagValues()
  repeated, positional = (
    COMMANDS[command].repeated,
    COMMANDS[command].positional,
  )
  for key, option in options.items():
    # Parsed as text, so that `auto` and the messages are this module's.
    kind: Any = flags.MultiFlag if key in repeated else flags.Flag
    flag = kind(
      _PARSERS[str], None, key, None, option.help, boolean=option.kind is bool
    )
    flags.DEFINE_flag(flag, defined, module_name=__name__)
  try:
    _, *left_over = defined(["ppd-jax", *arguments])
  except flags.UnrecognizedFlagError as error:
    raise UserError(_unknown(error.flagname, options, command)) from None
  except (flags.Error, UnicodeError) as error:
    raise UserError(str(error).removeprefix("ERROR:: ")) from None
  if left_over and positional:
    defined[positional].parse(left_over)
  elif left_over:
    raise UserError(
      f"Unexpected argument {left_over[0]!r}. Put the command first, write "
      "each flag as --name=value, and quote a glob."
    )
  return {key: defined[key].value for key in options if defined[key].present}


def _typed(option: Option, text: str) -> Any:
  if option.unset_by(text):
    return None
  try:
    value = _PARSERS[option.kind].parse(text)
  except ValueError:
    value = text  # Refused just below, by name.
  return option.checked(value)


def _unknown(key: str, options: dict[str, Option], command: str) -> str:
  if others := [name for name, c in COMMANDS.items() if key in c.options()]:
    return f"--{key} is a flag of {', '.join(others)}, but not of `{command}`."
  close = difflib.get_close_matches(key, options, n=1)
  advice = f"Did you mean --{close[0]}?" if close else "See --help."
  return f"`{command}` has no flag --{key}. {advice}"
