"""Which column of a table holds the user, the item and the time."""

from collections.abc import Callable
import dataclasses
import re

from ppd_jax.data import names
from ppd_jax.data.options import ReadSettings
from ppd_jax.data.tables import Table
from ppd_jax.errors import UserError

_TAOBAO = ("user", "item", "category", "behavior", "timestamp")
_CLOCK = re.compile(r"\d\d?:\d\d.*")
_STARS = re.compile(r"[0-5]([.,]\d+)?")


@dataclasses.dataclass(frozen=True)
class Columns:
  """Positions in one table.

  Attributes:
    user: The user's id.
    item: The item's id.
    time: None, one, or a date and a time of day.
    offset: Milliseconds to add to the time.
    by_name: Every column that `--where` may use, under `names.key`.
  """

  user: int
  item: int
  time: tuple[int, ...]
  offset: int | None
  by_name: dict[str, int]

  def described(self, table: Table) -> dict[str, str | None]:
    return {
      "user": table.names[self.user],
      "item": table.names[self.item],
      "time": "+".join(table.names[i] for i in self.time) or None,
    }


def choose(table: Table, settings: ReadSettings) -> Columns:
  """Follows the settings, then usual names, then the usual order."""
  if len(table.names) < 2:
    raise UserError(
      f"{table.label} has one column, and a log needs a user and an item. If "
      "each line is a user and then their items, pass --format=sequences."
    )
  if table.has_header is None:
    raise UserError(
      f"Cannot tell whether {table.label} starts with a header: "
      f"{', '.join(table.sample[0])}. If so, name the columns with "
      "--user_column and --item_column. If not, pass --format=headerless."
    )
  by_name = {names.key(name): i for i, name in enumerate(table.names)}
  user = _given(table, "user", settings.user_column)
  item = _given(table, "item", settings.item_column)
  time = _given_time(table, settings.time_column)
  offset = None
  if settings.format == "taobao":
    if len(table.names) != len(_TAOBAO):
      raise UserError(
        f"--format=taobao means the columns {', '.join(_TAOBAO)}, and "
        f"{table.label} has {len(table.names)} columns. Leave the flag out."
      )
    by_name |= {name: i for i, name in enumerate(_TAOBAO)}
    time = (4,) if time is None else time
  if {"sessionid", "timeframe", "eventdate"} <= by_name.keys():
    # Diginetica: most visits have no user, and a date alone has no order.
    user = by_name["sessionid"] if user is None else user
    if time in (None, (by_name["eventdate"],)):
      time, offset = (by_name["eventdate"],), by_name["timeframe"]

  if table.has_header:
    user = usual(table, "user") if user is None else user
    item = usual(table, "item") if item is None else item
    time = _named_time(table, {user, item}) if time is None else time
  else:
    user, item, time = _by_position(table, user, item, time)
    by_name |= {f"column{i}": i for i in range(len(table.names))}
    if (user, item) == (0, 1) and len(table.names) - len(time) == 3:
      by_name["rating"] = 3 if time == (2,) else 2
  if len({user, item, *time}) < 2 + len(time):
    raise UserError(
      f"One column of {table.label} would be read twice. Give --user_column, "
      "--item_column and --time_column a different one each."
    )
  aliases = {"user": user, "userid": user, "item": item, "itemid": item}
  if time:
    aliases |= {"time": time[0], "timestamp": time[0]}
  return Columns(user, item, time, offset, aliases | by_name)


def usual(table: Table, role: str) -> int:
  """The one column with a usual name for `role`."""
  found = names.candidates(table.names, role)
  if len(found) > 1:
    raise _several(table, role, found)
  if not found:
    raise UserError(
      f"Found no {role} column in {table.label}, which has "
      f"{_listed(table)}. Name it with --{role}_column."
    )
  return found[0]


def _given(table: Table, role: str, wanted: str | None) -> int | None:
  if wanted is None:
    return None
  if found := _called(table, wanted):
    if len(found) > 1:
      raise _several(table, role, found)
    return found[0]
  if wanted.isdecimal() and int(wanted) < len(table.names):
    return int(wanted)
  raise UserError(
    f"--{role}_column={wanted} is not in {table.label}, which has "
    f"{_listed(table)}. Give a name, or a position from 0."
  )


def _called(table: Table, wanted: str) -> list[int]:
  numbered = list(enumerate(table.names))
  return [i for i, name in numbered if name == wanted] or [
    i for i, name in numbered if names.key(name) == names.key(wanted) != ""
  ]


def _given_time(table: Table, wanted: str | None) -> tuple[int, ...] | None:
  if wanted is None:
    return None
  if wanted.lower() == "none":
    return ()
  parts = [wanted] if wanted in table.names else wanted.split("+", 1)
  return tuple(_given(table, "time", part) or 0 for part in parts)


def _named_time(table: Table, taken: set[int]) -> tuple[int, ...]:
  found = [i for i in names.candidates(table.names, "time") if i not in taken]
  clocks = _holding(table, _CLOCK.fullmatch, taken)
  dates = [i for i in found if i not in clocks]
  if len(dates) == 1 and len(clocks) == 1 and _is_bare_date(table, dates[0]):
    twin = names.key(table.names[dates[0]]).replace("date", "time")
    if names.key(table.names[clocks[0]]) in ("time", twin):
      return dates[0], clocks[0]
  if len(found) > 1:
    raise _several(table, "time", found)
  if found:
    return (found[0],)
  # It may as well be a birthday or an order number, so it is not taken unasked.
  unusual = _holding(table, names.DATE.fullmatch, taken)
  unusual += _holding(table, names.STAMP.fullmatch, taken)
  unusual += [
    i
    for i, name in enumerate(table.names)
    if i not in taken
    and re.search(
      "^(time|date|day$|when$|epoch)|(stamp|date)$", names.key(name)
    )
  ]
  if unusual:
    name = table.names[unusual[0]]
    raise UserError(
      f"Column {name!r} of {table.label} may hold the time of each event. If "
      f"it does, pass --time_column={name!r}. If the rows are in time order "
      "without it, pass --time_column=none."
    )
  return ()


def _by_position(
  table: Table, user: int | None, item: int | None, time: tuple[int, ...] | None
) -> tuple[int, int, tuple[int, ...]]:
  """Without a header: the time by its look, then the user, then the item."""
  width = len(table.names)
  given = {i for i in (user, item) if i is not None}
  unsure = UserError(
    f"{table.label} has no header, and its columns cannot be told from a row "
    f"such as {', '.join(table.sample[0] if table.sample else ())[:80]!r}. "
    "Give their positions from 0 with --user_column, --item_column and "
    "--time_column (none if the rows are in time order and have no time)."
  )
  if time is None:
    ids = given if len(given) == 2 else given | {0, 1}
    found = _holding(table, names.DATE.fullmatch, given) if width > 2 else []
    found = found or _holding(table, names.STAMP.fullmatch, ids)
    only_stars = len(_holding(table, _STARS.fullmatch, ids)) == width - len(ids)
    if width > 2 and _holding(table, names.STAMP.fullmatch, given):
      only_stars = False  # The time may come first.
    if len(found) > 1 or not (found or only_stars):
      raise unsure
    if found and _is_bare_date(table, found[0]):
      found += _holding(table, _CLOCK.fullmatch, given)[:1]
    time = tuple(found)
  free = [i for i in range(width) if i not in (*given, *time)]
  counter = [row[0] for row in table.sample]
  numbered = len(counter) >= 20 and any(
    counter == [str(first + n) for n in range(len(counter))] for first in (0, 1)
  )
  if len(free) < 2 - len(given) or (numbered and not given and len(free) > 2):
    raise unsure
  user = free.pop(0) if user is None else user
  return user, free.pop(0) if item is None else item, time


def _holding(
  table: Table, fits: Callable[[str], object], taken: set[int]
) -> list[int]:
  """The columns in which most values fit. A few odd ones are errors later."""
  found = []
  for i in range(len(table.names)):
    values = [row[i][:80] for row in table.sample if len(row) > i and row[i]]
    if i not in taken and 2 * sum(bool(fits(v)) for v in values) > len(values):
      found.append(i)
  return found


def _is_bare_date(table: Table, column: int) -> bool:
  return column in _holding(
    table, lambda v: names.DATE.fullmatch(v) and ":" not in v, set()
  )


def _several(table: Table, role: str, found: list[int]) -> UserError:
  choices = " or ".join(f"{table.names[i]!r} (position {i})" for i in found)
  return UserError(
    f"The {role} in {table.label} could be {choices}. Choose one with "
    f"--{role}_column."
  )


def _listed(table: Table) -> str:
  if not table.has_header:
    return f"{len(table.names)} columns and no header"
  return "the columns " + ", ".join(name[:40] for name in table.names[:40])
