"""The text of `--help`."""

import textwrap

from ppd_jax.cli.commands import COMMANDS, DEFAULT
from ppd_jax.models import registry
from ppd_jax.models.settings import EncoderSettings, ModelSettings
from ppd_jax.settings import Option


def describe(name: str | None) -> str:
  """Describes one command; without a name, lists them all first."""
  command = COMMANDS[name or DEFAULT]
  start = name or "[COMMAND]"
  if command.positional:
    start += f" {command.positional.upper()}..."
  lines = [f"usage: ppd-jax {start} [--flagfile=FILE] [--flag=X]"]
  if name is None:
    lines += ["", f"Commands (the default is {DEFAULT}):"]
    lines += [_entry(key, each.summary) for key, each in COMMANDS.items()]
  lines += ["", textwrap.fill(command.summary, 80)]
  by_heading: dict[str, dict[str, Option]] = {}
  for group, options in command.sections().items():
    for key, option in options.items():
      if group is None:
        heading = "Flags"
      elif issubclass(group, ModelSettings):
        heading = _models_with(key)
      else:
        heading = group.__name__.removesuffix("Settings")
      by_heading.setdefault(heading, {})[key] = option
  required = set(command.required) - {command.positional}
  for heading, options in by_heading.items():
    lines += ["", f"{heading}:"]
    lines += [_flag(o, o.name in required) for o in options.values()]
  if any(heading.startswith("Model") for heading in by_heading):
    lines += [
      "",
      "Unset sizes and rates follow the data; training prints them.",
    ]
  return "\n".join(lines)


def _models_with(key: str) -> str:
  if key in EncoderSettings.options():
    return "Models"
  owners = (
    n for n, e in registry.MODELS.items() if key in e.settings.options()
  )
  return f"Model {', '.join(owners)}"


def _flag(option: Option, required: bool) -> str:
  notes = [option.help]
  if option.choices:
    notes.append(f"One of {', '.join(option.choices)}.")
  if required:
    notes.append("Required.")
  elif option.default is not None:
    notes.append(f"[{str(option.default).lower()}]")
  return _entry(f"--{option.name}", " ".join(notes))


def _entry(term: str, meaning: str) -> str:
  return textwrap.fill(
    meaning, 80, initial_indent=f"  {term:<21} ", subsequent_indent=" " * 24
  )
