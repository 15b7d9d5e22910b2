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

ATTRIBUTE = re.compile(
  r"(item|product|main|sub)?"
  r"(categor(y|ies)|genres?|brands?|tags?|attributes?|type|class|department"
  r"|aisle|colou?r|manufacturer|vendor|authors?|artists?|directors?|publisher)"
  r"(id|name|code|\d)?"
)
DATE = re.compile(
  r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}(\D.*)?"
  r"|(?=.*\d{4}|\d\d?-\w+-\d\d\b)(\w+,? |\d\d?-)?"
  r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]+\d.*",
  re.IGNORECASE,
)
# Unix time since 1973 in any unit, or a date as yyyymmdd.
STAMP = re.compile(r"[1-9]\d{8,18}(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d")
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

  def score(index: int) -> int:
    row, below = rows[index], rows[index + 1] if index + 1 < len(rows) else ()
    words = [cell for cell in row if cell not in below]  # Only values recur.
    known = sum(bool(candidates(words, role)) for role in _USUAL)
    known += len(asked.intersection(map(key, words)))
    # A usual word may also be a value, or a label above the table.
    if any(map(_is_value, row)) and (known == 1 or index):
      return 0
    return known if _filled(row) >= widest else 0

  widest = min(2, max(map(_filled, rows)))
  scores = [score(index) for index in range(min(len(rows), 30))]
  return scores.index(max(scores)) if max(scores) else None


def starts_with_header(rows: Sequence[Sequence[str]]) -> bool | None:
  """Whether a first row with no usual name is a header. None: cannot tell."""
  first, *rest = rows
  if any(map(_is_value, first)) or (rest and _filled(rest[0]) > len(first)):
    return False
  for column in zip(*rest, strict=False):
    if any(column) and all(_is_value(cell) for cell in column if cell):
      return True
  return False if all(re.search(r"\d", cell) for cell in first) else None


def _is_value(cell: str) -> bool:
  return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))


def _filled(row: Sequence[str]) -> int:
  return sum(map(bool, row))
