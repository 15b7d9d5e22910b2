"""The names that columns usually have, and how a header is told from data."""

from collections.abc import Collection, Sequence
import re
import unicodedata

# For each role, groups of names. A later group counts only where no earlier
# one is present, and two names of one group are a question for the user.
_USUAL = {
  "user": (
    "userid user uid customerid customer visitorid visitor reviewerid "
    "clientid memberid shopperid buyerid custid customerno customernumber",
    "accountid username userpseudoid anonymousid",
    "sessionid session visitid",
  ),
  "item": (
    "parentasin",
    "itemid item iid movieid sku skuid stockcode productid asin bookid "
    "businessid articleid trackid songid videoid gameid contentid "
    "productcode itemcode productsku",
    "product movie article isbn",
  ),
  "time": (
    "timestamp time ts date datetime invoicedate eventtime eventtimestamp "
    "unixreviewtime orderdate ordertime purchasedate transactiondate "
    "timestampms unixtime occurredat",
    "eventdate createdat dateadded tdat",
  ),
  "title": ("title", "name productname itemname", "description"),
}

DATE = re.compile(
  r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}(\D.*)?"
  r"|(?=.*\d{4}|\d\d?-\w+-\d\d\b)(\w+,? |\d\d?-)?"
  r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]+\d.*",
  re.IGNORECASE,
)
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def key(name: str) -> str:
  """A name without its case, spacing, punctuation or RecBole type."""
  name = unicodedata.normalize("NFKC", name).casefold()
  return re.sub(r":(token|float)(_seq)?\s*$|[\W_]", "", name)


def candidates(names: Sequence[str], role: str) -> list[int]:
  """The positions of the names that best suit `role`."""
  keys = [key(name) for name in names]
  for group in _USUAL[role]:
    if found := [i for i, k in enumerate(keys) if k in group.split()]:
      return found
  return []


def find_header(
  rows: Sequence[Sequence[str]], asked: Collection[str]
) -> int | None:
  """The first row that names the most roles or `asked` columns, if any."""
  asked = {key(name) for name in asked if not name.isdecimal()}

  def score(row: Sequence[str]) -> int:
    known = sum(bool(candidates(row, role)) for role in _USUAL)
    known += len(asked.intersection(map(key, row)))
    # One usual word may be a value, or a label above the table.
    lone = known == 1 and (any(map(_is_value, row)) or _filled(row) < widest)
    return 0 if lone else known

  widest = min(2, max(map(_filled, rows)))
  scores = [score(row) for row in rows[:30]]
  return scores.index(max(scores)) if max(scores) else None


def starts_with_header(rows: Sequence[Sequence[str]]) -> bool | None:
  """Whether a first row with no usual name is a header. None: cannot tell."""
  first, *rest = rows
  if any(map(_is_value, first)):
    return False
  for column in zip(*rest, strict=False):
    if any(column) and all(_is_value(cell) for cell in column if cell):
      return True
  return False if all(re.search(r"\d", cell) for cell in first) else None


def _is_value(cell: str) -> bool:
  return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))


def _filled(row: Sequence[str]) -> int:
  return sum(map(bool, row))
