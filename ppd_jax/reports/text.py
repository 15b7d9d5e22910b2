"""Makes users' ids and titles safe to show."""

import re

# Controls, line separators, direction overrides, and what XML cannot hold.
_UNSAFE = re.compile(
  r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
  """Spells out, as an escape, each character that would act on a display."""
  return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
