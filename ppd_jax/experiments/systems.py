"""Which runs may be compared, and which are seeds of one system."""

import collections
from collections.abc import Sequence
import dataclasses
import json
import os
from typing import Any, Self

from etils import epath

from ppd_jax import files, flagfiles, runs
from ppd_jax.config import Config
from ppd_jax.errors import UserError

_MOST_FLAGS_SHOWN = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
  """What is known of a run without keeping its weights in memory."""

  name: str
  folder: epath.Path
  config: Config
  fingerprint: str
  metrics: dict[str, Any]

  @classmethod
  def open(cls, name: str, folder: epath.Path) -> Self:
    run = runs.Run.open(folder)
    return cls(
      name=name,
      folder=folder,
      config=run.config,
      fingerprint=files.read_json(folder / runs.HEADER)["data_fingerprint"],
      metrics=run.metrics,
    )

  @property
  def recipe(self) -> dict[str, Any]:
    """The settings that shape the model, other than the seed."""
    values = dataclasses.asdict(self.config.model)
    values |= dataclasses.asdict(self.config.train)
    del values["seed"]
    return {"model": self.config.name} | values


@dataclasses.dataclass(frozen=True)
class System:
  """Runs that differ only in their seed.

  Attributes:
    name: Their folder, or what their folders' names start with.
    model: The model, and the flags that tell it from others of its kind.
    entries: The runs.
  """

  name: str
  model: str
  entries: list[Entry]


def require_comparable(entries: Sequence[Entry]) -> None:
  """Raises unless every run has the same events, targets and candidates."""
  first, *others = entries
  for other in others:
    pair = f"{first.name} and {other.name}"
    if first.fingerprint != other.fingerprint:
      raise UserError(
        f"{pair} are of different data: {_data_differences(first, other)}. "
        "Train them on one log, with the same reading flags."
      )
    if changed := _differences(first.config.split, other.config.split):
      raise UserError(
        f"{pair} follow different protocols: they differ in "
        f"{', '.join(changed)}. Train them with the same values."
      )


def group(entries: Sequence[Entry]) -> list[System]:
  groups = collections.defaultdict(list)
  met: collections.Counter[tuple[str, int]] = collections.Counter()
  for entry in entries:
    recipe = json.dumps(entry.recipe)
    # A seed met again gets another row, or it would shrink the spread.
    met[recipe, entry.config.train.seed] += 1
    groups[recipe, met[recipe, entry.config.train.seed]].append(entry)
  recipes = [members[0].recipe for members in groups.values()]
  return [
    System(_name(members, entries), _model(recipe, recipes), members)
    for members, recipe in zip(groups.values(), recipes, strict=True)
  ]


def _differences(first: Any, second: Any) -> list[str]:
  return flagfiles.differences(*map(dataclasses.asdict, (first, second)))


def _data_differences(first: Entry, second: Entry) -> str:
  ours, theirs = first.metrics["data"], second.metrics["data"]
  found = [
    f"{name} ({ours[name]:,} and {theirs[name]:,})"
    for name in ours
    if ours[name] != theirs[name]
  ] or ["ids, times or order, though not in size"]
  found += _differences(first.config.read, second.config.read)
  return f"they differ in {', '.join(found)}"


def _name(members: Sequence[Entry], everyone: Sequence[Entry]) -> str:
  if len(members) == 1:
    return members[0].name
  start = os.path.commonprefix([entry.name for entry in members])  # noqa: RUF071
  matches = sum(entry.name.startswith(start) for entry in everyone)
  if start and matches == len(members):
    return f"{start}*"
  return f"{members[0].name} and {len(members) - 1} more"


def _model(recipe: dict[str, Any], recipes: list[dict[str, Any]]) -> str:
  rivals = [other for other in recipes if other["model"] == recipe["model"]]
  telling = [
    f"{name}={flagfiles.spelt(value)}"
    for name, value in recipe.items()
    if any(other[name] != value for other in rivals)
  ]
  if len(telling) > _MOST_FLAGS_SHOWN:
    telling[_MOST_FLAGS_SHOWN:] = ["..."]
  return " ".join([recipe["model"], *telling])
