"""What a person sees: logs, progress and tables, with users' text as text."""

from collections.abc import Iterator
import contextlib
import logging
import re

from rich.console import Console

# Controls, line separators, direction overrides, and what XML cannot hold.
_UNSAFE = re.compile(
  r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)

# Progress and logs share a console, so that neither garbles the other.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)
stdout = Console(markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
  """Spells out, as an escape, each character that would act on a display."""
  return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(message: str) -> str:
  return "\n".join(map(printable, message.split("\n")))


class _Handler(logging.Handler):
  def emit(self, record: logging.LogRecord) -> None:
    stderr.print(printable_lines(record.getMessage()), soft_wrap=True)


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
