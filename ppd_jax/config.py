"""Everything that defines a run, built from flat flags or keywords."""

from collections.abc import Mapping
import dataclasses
import difflib
from typing import TYPE_CHECKING, Any, Literal, Self

from ppd_jax.data.options import ReadSettings
from ppd_jax.errors import UserError
from ppd_jax.models import registry
from ppd_jax.models.settings import ModelSettings
from ppd_jax.settings import Settings, setting

if TYPE_CHECKING:
  from ppd_jax.data.profile import Profile


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitSettings(Settings):
  """What is held out, and what it is ranked against."""

  protocol: Literal[
    "last_basket", "leave_one_out", "ppd", "iocrec", "temporal", "none"
  ] = setting("last_basket", "How events are split into training and targets.")
  filter_seen: bool | None = setting(
    None,
    "Never recommend what a user has had. Unset or `auto`: unless over 5% of "
    "training events are repeats, or the protocol is ppd.",
  )
  validation_from: float = setting(
    0.8, "Temporal: share of events before the first cut.", above=0, below=1
  )
  test_from: float = setting(
    0.9, "Temporal: share of events before the second cut.", above=0, below=1
  )
  judged_after: str | None = setting(
    None,
    "Hold out only events after this time, as in 2024-05-01T00:00:00Z. "
    "--init_from sets it to the last that the old run learned from.",
  )
  evaluation_seed: int = setting(
    0, "Fixes the sampled negatives of the iocrec protocol.", at_least=0
  )

  def __post_init__(self) -> None:
    super().__post_init__()
    if self.validation_from >= self.test_from:
      raise UserError("--validation_from must be below --test_from.")
    cuts = self.changed("validation_from", "test_from")
    if cuts and self.protocol != "temporal":
      raise UserError(f"--{cuts[0]} needs --protocol=temporal.")

  @property
  def by_basket(self) -> bool:
    """Whether events that share a time are predicted together."""
    return self.protocol in ("last_basket", "temporal", "none")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
  """The optimiser and its schedule."""

  epochs: int = setting(20, "The most passes over the data.", at_least=0)
  batch_size: int = setting(64, "Rows a step, over all devices.", at_least=1)
  learning_rate: float = setting(5e-3, "The peak rate.", above=0)
  schedule: Literal["cosine", "constant"] = setting(
    "cosine", "Warm up and decay over --epochs, or hold the rate."
  )
  weight_decay: float = setting(0.05, "Decay of weight matrices.", at_least=0)
  beta2: float = setting(0.98, "Adam's second-moment decay.", above=0, below=1)
  average_epochs: float = setting(
    0.0, "Use a running mean of the weights over this long.", at_least=0
  )
  patience: int = setting(
    8, "Stop after this many epochs without a better NDCG@10.", at_least=1
  )
  max_minutes: float | None = setting(
    None, "Start no epoch that would end after this much training.", above=0
  )
  validation_users: int = setting(
    20_000, "The most users that choose the epoch.", at_least=1
  )
  prefixes_per_user: int = setting(
    10, "Prefixes a user an epoch, for one-target-a-row models.", at_least=1
  )
  optimiser: Literal["adamw", "muon"] = setting(
    "adamw",
    "muon orthogonalises the dense layers' updates; AdamW does the rest.",
  )
  lookahead: float = setting(
    0.0,
    "Share of targets swapped for a later event, which smooths a sparse log.",
    at_least=0,
    below=1,
  )
  sparse_updates: bool = setting(
    False, "Update only the item rows that a step reads. Needs a sampled loss."
  )
  precision: Literal["device", "bfloat16", "float32"] = setting(
    "device",
    "Of training's products; weights and sums stay float32. device: bfloat16 "
    "on a TPU, TF32 on a GPU and float32 on a CPU.",
  )
  seed: int = setting(0, "Seeds all training.", at_least=0, below=2**32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HostSettings(Settings):
  """How several hosts, each given the same command, find one another."""

  distributed: bool = setting(
    False, "Join the other hosts of a TPU pod, a JobSet or a Slurm job."
  )
  coordinator: str | None = setting(
    None, "On any other cluster: HOST:PORT for the first host to listen on."
  )
  num_hosts: int | None = setting(None, "With --coordinator.", at_least=1)
  host_index: int | None = setting(
    None, "With --coordinator: this host's number, from 0.", at_least=0
  )

  def __post_init__(self) -> None:
    super().__post_init__()
    named = self.changed("coordinator", "num_hosts", "host_index")
    if named and len(named) < 3:
      raise UserError(
        "Give all of --coordinator, --num_hosts and --host_index."
      )
    if named and (self.host_index or 0) >= (self.num_hosts or 0):
      raise UserError("--host_index counts from 0, and is below --num_hosts.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeshSettings(Settings):
  table_shards: int | None = setting(
    None,
    "Split the item table over this many devices. Unset: as few as it fits.",
    at_least=1,
  )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(MeshSettings):
  """Choices that may change between attempts at one run."""

  test: bool = setting(True, "Score the test split. Turn off while tuning.")
  refit: bool | None = setting(
    None,
    "After testing, learn the held-out events too, for recommending. Unset: "
    "on under last_basket, unless --test=false.",
  )
  checkpoint_seconds: float = setting(
    30.0, "The least time between checkpoints.", at_least=0
  )


GROUPS = (ReadSettings, SplitSettings, TrainSettings, RunSettings)
# What `fit` takes besides the log and settings: other things to read.
SOURCES = ("items", "items_encoding", "attribute_columns", "init_from")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
  name: str
  model: ModelSettings
  read: ReadSettings
  split: SplitSettings
  train: TrainSettings
  run: RunSettings

  def __post_init__(self) -> None:
    loss = getattr(self.model, "loss", None)
    if self.train.sparse_updates and loss == "softmax":
      raise UserError(
        "--sparse_updates needs a loss that reads only some items. Add "
        "--loss=sampled_softmax."
      )

  @classmethod
  def of(cls, values: Mapping[str, Any]) -> Self:
    """Checks flat settings, and fills the rest with fixed defaults."""
    values = dict(values)
    name = values.pop("model", registry.DEFAULT)
    own = registry.entry(name).settings
    known = {key for group in (*GROUPS, own) for key in group.options()}
    for key in values:
      if key not in known:
        raise UserError(_not_a_setting(key, name, known))
    return cls(
      name=name,
      model=own.pick(values),
      read=ReadSettings.pick(values),
      split=SplitSettings.pick(values),
      train=TrainSettings.pick(values),
      run=RunSettings.pick(values),
    )

  def chosen_for(self, data: Profile) -> dict[str, Any]:
    """The defaults that depend on the data or on other settings."""
    protocol = self.split.protocol
    return self.model.defaults(data) | {
      "filter_seen": protocol != "ppd" and not data.repeats,
      "refit": protocol == "last_basket" and self.run.test,
    }

  def flat(self) -> dict[str, Any]:
    """The inverse of `of`."""
    values: dict[str, Any] = {"model": self.name}
    for group in (self.model, self.read, self.split, self.train, self.run):
      values |= dataclasses.asdict(group)
    return values


def given(values: Mapping[str, Any]) -> dict[str, Any]:
  """Drops the settings that only ask for their default."""
  groups: Any = (
    *GROUPS,
    *(entry.settings for entry in registry.MODELS.values()),
  )
  options = {k: v for group in groups for k, v in group.options().items()}
  return {
    key: value
    for key, value in values.items()
    if not (options[key].unset_by(value) if key in options else value is None)
  }


def _not_a_setting(key: str, model: str, known: set[str]) -> str:
  owners = [
    name
    for name, entry in registry.MODELS.items()
    if key in entry.settings.options()
  ]
  if owners:
    return (
      f"--{key} belongs to {', '.join(owners)}, not to --model={model}. "
      "Remove it, or change the model."
    )
  close = difflib.get_close_matches(key, sorted(known), n=1)
  return f"There is no setting --{key}." + "".join(
    f" Did you mean --{name}?" for name in close
  )
