"""The small files that flags name: lists of ids, and titles."""

import csv
import io

from ppd_jax import files
from ppd_jax.data import catalogue
from ppd_jax.errors import UserError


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


def read_titles(items: str | None, encoding: str | None) -> dict[str, str]:
  try:
    return {} if items is None else catalogue.read_titles(items, encoding)
  except UserError as error:  # The reader's messages name the log's flag.
    message = str(error).replace("--encoding", "--items_encoding")
    raise UserError(message) from None
