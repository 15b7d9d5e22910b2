"""The settings that say how a log is read and which of its events are kept."""

import dataclasses
from typing import Literal

from ppd_jax.settings import Settings, setting

_FORMAT_HELP = (
  "The layout, where the file cannot tell. sequences: a user and then their "
  "items on each line. taobao: UserBehavior.csv. headerless: the first row is "
  "an event. unquoted: a quote is a character like any other."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
  """How to read a log. The defaults keep every row with a user and an item."""

  format: Literal["auto", "sequences", "taobao", "headerless", "unquoted"] = (
    setting("auto", _FORMAT_HELP)
  )
  user_column: str | None = setting(
    None, "The column of user ids, by name or by position from 0."
  )
  item_column: str | None = setting(
    None, "The column of item ids, by name or by position from 0."
  )
  time_column: str | None = setting(
    None,
    "The column of times, by name or by position from 0. DATE+CLOCK joins two "
    "columns, and none takes the rows to be in time order already.",
  )
  time_format: str | None = setting(
    None,
    "How times are written, where they cannot tell: day_first, month_first, "
    "year_first, s, ms, us, ns, excel, or a strptime pattern.",
  )
  encoding: str | None = setting(
    None, "The encoding of text that is not UTF-8, such as cp1252 or utf-16."
  )
  where: str | None = setting(
    None, "Keeps the rows that meet an SQL condition, such as: rating >= 4"
  )
  sample_users: int | None = setting(
    None, "Keeps this many users, drawn at random.", at_least=1
  )
  sample_seed: int = setting(0, "The seed of --sample_users.", at_least=0)
  collapse_repeats: bool = setting(
    False, "Keeps only the first of a user's consecutive events on one item."
  )
  min_count: int = setting(
    1,
    "Drops users and items with fewer events, until none is left to drop.",
    at_least=1,
  )


# The settings that describe a raw log, and mean nothing to an event store.
RAW_ONLY = (
  "format",
  "user_column",
  "item_column",
  "time_column",
  "time_format",
  "encoding",
  "where",
)
