"""A results table as data: its data sets, its rows and the paper's figures."""

import dataclasses
import pathlib
import tomllib
from typing import Any, Self

from ppd_jax.errors import UserError

HERE = pathlib.Path(__file__).parent
NAMES = sorted(path.stem for path in HERE.glob("*.toml"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSet:
  name: str  # Of its flagfile.
  label: str
  flags: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
  """One system.

  Attributes:
    name: What --rows calls it.
    label: What the table calls it.
    model: The name of its flagfile, if not `name`.
    flags: Flags that override the flagfile's.
    paper: By data set, the published value of each of the table's metrics.
  """

  name: str
  label: str
  model: str | None = None
  flags: dict[str, Any] = dataclasses.field(default_factory=dict)
  paper: dict[str, list[float]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Definition:
  """One table.

  Attributes:
    title: What it shows.
    credit: Whose the published figures are, if it has any.
    split: "test" or "validation".
    metrics: Its columns, as metrics.json names them.
    main: The one that is also shown as a share of the paper's.
    data: Its data sets.
    rows: Its systems.
  """

  title: str
  credit: str | None = None
  split: str
  metrics: list[str]
  main: str
  data: list[DataSet]
  rows: list[Row]

  @classmethod
  def load(cls, name: str) -> Self:
    path = HERE / f"{name}.toml" if name in NAMES else pathlib.Path(name)
    if path.suffix != ".toml":
      raise UserError(
        f"There is no table {name!r}. Choose from {', '.join(NAMES)}, or give "
        "a .toml file of your own."
      )
    try:
      found = tomllib.loads(path.read_text("utf-8"))
      found["data"] = [DataSet(name=k, **v) for k, v in found["data"].items()]
      found["rows"] = [Row(name=k, **v) for k, v in found["rows"].items()]
      return cls(**found)
    except (tomllib.TOMLDecodeError, KeyError, TypeError) as error:
      raise UserError(
        f"{path} does not define a table: {error}. See those in {HERE}."
      ) from None

  def only(self, rows: list[str], data: list[str]) -> Self:
    """Keeps the rows and data sets named; an empty list keeps all."""
    return dataclasses.replace(
      self,
      rows=_chosen(self.rows, rows, "row"),
      data=_chosen(self.data, data, "data set"),
    )


def _chosen(every: list[Any], wanted: list[str], kind: str) -> list[Any]:
  names = [each.name for each in every]
  for name in wanted:
    if name not in names:
      raise UserError(
        f"This table has no {kind} {name!r}. Choose from {', '.join(names)}."
      )
  return [each for each in every if each.name in (wanted or names)]
