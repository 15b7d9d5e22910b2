"""Puts a command's tables into a page of the docs."""

import pathlib
import re

from ppd_jax.errors import UserError


def fill(page: pathlib.Path, name: str, markdown: str) -> None:
  """Replaces what stands between <!-- NAME --> and the next <!-- end -->."""
  text, found = re.subn(
    rf"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)",
    lambda match: f"{match[1]}\n{markdown.strip()}\n\n{match[2]}",
    page.read_text("utf-8"),
    flags=re.DOTALL,
  )
  if not found:
    raise UserError(f"{page} has no <!-- {name} --> and <!-- end --> to fill.")
  page.write_text(text, "utf-8")
