"""Each command's flags. The module of its name takes them as keywords."""

import dataclasses
from typing import Literal

from ppd_jax import config
from ppd_jax.data.options import ReadSettings
from ppd_jax.experiments.plan import SearchSettings
from ppd_jax.models import registry
from ppd_jax.settings import Option, Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(Settings):
  """The flags that are not settings of a run."""

  data: str | None = setting(
    None,
    "A log: a file, folder or glob, `simulated`, `movielens-1m` or tfds:NAME.",
  )
  workdir: str | None = setting(None, "The run's folder, local or gs://.")
  model: str = setting(registry.DEFAULT, f"{', '.join(registry.MODELS)}.")
  init_from: str | None = setting(
    None, "An earlier run to go on from. Its settings carry over."
  )
  items: str | None = setting(
    None, "A table of item ids, titles and attributes. A run keeps its own."
  )
  attribute_columns: str | None = setting(
    None,
    "The columns of --items that describe an item, with commas, or `none`. "
    "Unset: those with names like category, brand and genres.",
  )
  items_encoding: str | None = setting(
    None, "The encoding of --items, if it is not UTF-8."
  )
  output: str | None = setting(
    None, "Where to write. A file's ending gives its format."
  )
  k: int = setting(10, "Items in each list.", at_least=1)
  user: str | None = setting(None, "One user's id.")
  users: str | None = setting(None, "A file of user ids, one a line.")
  item: str | None = setting(None, "One item's id; unset, every item.")
  allow: str | None = setting(
    None, "A file of the only items that may be listed, one a line."
  )
  block: str | None = setting(
    None, "A file of items that may not be listed, one a line."
  )
  recent_days: float | None = setting(
    None, "List only items with an event in the log's last N days.", above=0
  )
  host: str = setting("127.0.0.1", "The address to listen on.")
  port: int = setting(8000, "0 takes any free one.", at_least=0, below=2**16)
  max_k: int = setting(100, "The most items a request gets.", at_least=1)
  splice: bool = setting(False, "Add the splice test of drift handling.")
  test: bool | None = setting(
    None, "Score the test split. Unset: if training did."
  )
  metrics: str | None = setting(
    None,
    "The metrics to show, with commas; the first one decides. Unset: "
    "ndcg@10,hr@10,mrr, with the sampled ones first under the iocrec protocol.",
  )
  against: str | None = setting(
    None,
    "The run or model to test the others against. Unset: the best, with the "
    "correction covering every pair.",
  )
  format: Literal["text", "markdown", "latex", "csv"] = setting(
    "text", "How the table is printed."
  )
  search: str | None = setting(
    None,
    "A setting to search: NAME=LOW..HIGH, NAME=A,B,C, or NAME alone for values "
    "around its own. Give it once a setting. Unset: the numbers of the model "
    "and the optimiser that no flag has fixed.",
  )
  grid: str | None = setting(
    None,
    "NAME=A,B,C, once a setting: try every combination, in place of a search.",
  )


@dataclasses.dataclass(frozen=True)
class Command:
  """One command.

  Attributes:
    summary: What it does, for `--help`.
    required: The flags that it needs.
    optional: Its other flags.
    groups: Settings whose every field is a flag of it.
    repeated: The flags that may be given many times, and arrive as lists.
    positional: The one of those that plain arguments are added to.
  """

  summary: str
  required: tuple[str, ...]
  optional: tuple[str, ...] = ()
  groups: tuple[type[Settings], ...] = ()
  repeated: tuple[str, ...] = ()
  positional: str | None = None

  def sections(self) -> dict[type[Settings] | None, dict[str, Option]]:
    """Its own flags, and then each group's that are not listed already."""
    own = _Flags.options()
    listed = {name: own[name] for name in self.required + self.optional}
    sections: dict[type[Settings] | None, dict[str, Option]] = {None: listed}
    for group in self.groups:
      sections.setdefault(group, group.options())
    return sections

  def options(self) -> dict[str, Option]:
    return {k: v for each in self.sections().values() for k, v in each.items()}


_MODEL_GROUPS = tuple(entry.settings for entry in registry.MODELS.values())
_ANY_DEVICES = (config.MeshSettings, config.HostSettings)
_RESTRICTIONS = ("allow", "block", "recent_days")
_TITLES = ("items", "items_encoding")

DEFAULT = "train"
COMMANDS = {
  "train": Command(
    "Train a model with early stopping, and test it beside the baselines.",
    ("data", "workdir"),
    ("model", *config.SOURCES),
    (*config.GROUPS, config.HostSettings, *_MODEL_GROUPS),
  ),
  "stats": Command(
    "Describe a log, as one JSON object.", ("data",), (), (ReadSettings,)
  ),
  "prepare": Command(
    "Read a log once into an event store: the folder --output, for --data.",
    ("data", "output"),
    (),
    (ReadSettings,),
  ),
  "evaluate": Command(
    "Score a saved run again. --output takes a .json file.",
    ("workdir",),
    ("splice", "test", "output"),
    _ANY_DEVICES,
  ),
  "recommend": Command(
    "List the best items for the run's users, or for the histories in --data.",
    ("workdir",),
    ("data", "user", "users", "k", *_RESTRICTIONS, "output", *_TITLES),
    (ReadSettings, *_ANY_DEVICES),
  ),
  "similar": Command(
    "List each item's nearest items.",
    ("workdir",),
    ("item", "k", *_RESTRICTIONS, "output", *_TITLES),
  ),
  "explain": Command(
    "Give each event's drift and relevance; with --user alone, as a timeline.",
    ("workdir",),
    ("data", "user", "users", "output", *_TITLES),
    (ReadSettings,),
  ),
  "report": Command(
    "Write one HTML page about a run: WORKDIR/report.html, or --output.",
    ("workdir",),
    ("user", "users", "output", *_TITLES),
  ),
  "export": Command(
    "Write `recommend` as StableHLO, and the item vectors, to a folder.",
    ("workdir", "output"),
    ("k", *_RESTRICTIONS),
  ),
  "serve": Command(
    "Answer POST /recommend over HTTP.",
    ("workdir",),
    ("host", "port", "max_k", *_RESTRICTIONS),
  ),
  "compare": Command(
    "Set runs side by side, with paired tests over users. Name their folders "
    "as arguments, with commas, by a glob or by their parent. --output takes "
    "a .md, .tex, .csv or .txt file.",
    ("workdir",),
    ("metrics", "against", "test", "format", "output"),
    repeated=("workdir",),
    positional="workdir",
  ),
  "tune": Command(
    "Search settings on the validation split, or try a grid of them, and write "
    "WORKDIR/best.flags and WORKDIR/study.html.",
    ("data", "workdir"),
    ("model", "search", "grid", "metrics", "output"),
    (SearchSettings, *config.GROUPS, *_MODEL_GROUPS),
    repeated=("search", "grid"),
  ),
}
