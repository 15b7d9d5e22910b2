"""Prints the table of `compare` or `tune`, and saves it."""

from ppd_jax import terminal
from ppd_jax.cli import outputs
from ppd_jax.reports import tabular


def check_ending(output: str | None) -> None:
  outputs.check_ending(output, *tabular.ENDINGS)


def show(result: tabular.Tabulated, format: str, output: str | None) -> None:
  if format == "text":
    terminal.stdout.print(result.table().text(), soft_wrap=True)
  else:
    print(result.render(format), end="")
  if output is not None:
    result.save(output)
