"""The command line: `python -m ppd_jax.main [COMMAND] [--flag=value ...]`."""

import importlib
import os
import sys
from typing import Any

from ppd_jax import terminal
from ppd_jax.cli import commands, parsing, usage
from ppd_jax.config import HostSettings
from ppd_jax.errors import UserError


def main(arguments: list[str]) -> int:
  """Runs one command, and returns the exit status."""
  try:
    name, flags = parsing.parse(arguments)
    if flags is None:
      print(usage.describe(name))
      return 0
    name = name or commands.DEFAULT
    _join_hosts(flags)
    with terminal.showing_logs():
      importlib.import_module(f"ppd_jax.cli.{name}").run(**flags)
    sys.stdout.flush()
  except BrokenPipeError:  # As in `| head`.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141
  except (UserError, OSError) as error:
    print(f"Error: {terminal.printable_lines(str(error))}", file=sys.stderr)
    if hosts := sys.modules.get("ppd_jax.parallel.hosts"):
      hosts.abandon()
    return 1
  except KeyboardInterrupt:
    print("Stopped. Training resumes with the same command.", file=sys.stderr)
    return 130
  return 0


def _join_hosts(flags: dict[str, Any]) -> None:
  own = HostSettings.options()
  settings = HostSettings(**{k: flags.pop(k) for k in own if k in flags})
  if settings.distributed or settings.coordinator:
    from ppd_jax.parallel import hosts

    hosts.join(settings)
    if not hosts.is_first():  # One host speaks for all, but for its errors.
      terminal.stdout.quiet = terminal.stderr.quiet = True


def run() -> None:
  sys.exit(main(sys.argv[1:]))


if __name__ == "__main__":
  run()
