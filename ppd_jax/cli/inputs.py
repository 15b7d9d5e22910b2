"""The small files that flags name: lists of ids, and titles."""

import csv
import io
from typing import TYPE_CHECKING, Any

from ppd_jax import files
from ppd_jax.data import catalogue
from ppd_jax.errors import UserError

if TYPE_CHECKING:
  from ppd_jax import Recommender


def read_ids(path: str | None) -> list[str] | None:
  """Reads one id a line, quoted as in CSV or not, and skips blank lines."""
  if path is None:
    return None
  try:
    text = files.absolute(path).read_bytes().decode("utf-8-sig")
  except UnicodeError:
    raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
  lines = (line.strip() for line in io.StringIO(text, newline=None))
  ids = [
    next(csv.reader([x]))[0] if x.startswith('"') else x for x in lines if x
  ]
  return catalogue.whole_numbers(ids)


def chosen_users(user: str | None, users: str | None) -> list[str] | None:
  if user is not None and users is not None:
    raise UserError("Give --user or --users, not both.")
  return read_ids(users) if user is None else [user]


def with_lists(flags: dict[str, Any]) -> dict[str, Any]:
  """Replaces the files that --allow and --block name by their ids."""
  return flags | {key: read_ids(flags.get(key)) for key in ("allow", "block")}


def titles(
  recommender: Recommender, items: str | None, encoding: str | None
) -> dict[str, str]:
  """The run's own titles, under any from --items."""
  own = recommender.run.descriptions.titles
  if items is None:
    return own
  return own | catalogue.read_items(items, encoding).titles
