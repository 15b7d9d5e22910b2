"""What a person sees: logs, progress and tables, with users' text as text."""

from collections.abc import Iterator
import contextlib
import logging
import re

from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

# Progress and logs share a console, so that neither garbles the other.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)
stdout = Console(markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
  """Replaces the characters that a terminal would act on."""
  return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


class _Handler(logging.Handler):
  def emit(self, record: logging.LogRecord) -> None:
    stderr.print(printable(record.getMessage()), soft_wrap=True)


@contextlib.contextmanager
def showing_logs() -> Iterator[None]:
  """Shows the package's log on standard error, if its level is not yet set."""
  logger = logging.getLogger("ppd_jax")
  if logger.level != logging.NOTSET:
    yield
    return
  handler = _Handler()
  logger.addHandler(handler)
  logger.setLevel(logging.INFO)
  logger.propagate = False
  try:
    yield
  finally:
    logger.propagate = True
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)
