"""Each model's settings, and how their defaults follow the data.

They live apart from the models so that flags are parsed without importing JAX.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from ppd_jax.errors import UserError
from ppd_jax.settings import Settings, setting

if TYPE_CHECKING:
  from ppd_jax.data.profile import Profile

# Above this many items, the full softmax costs far more than the encoder.
_FULL_SOFTMAX_ITEMS = 40_000
_MOST_BCE_NEGATIVES = 32
# The blend's tables are not sharded, and take 140 bytes an item.
_MOST_BLENDED_ITEMS = 5_000_000

# Packed: several histories a row, and a target at every slot. History: the same
# with one history a row. Prefix: one history, and one target after it.
BatchKind = Literal["packed", "history", "prefix"]
LossName = Literal["softmax", "sampled_softmax", "bce", "gbce"]


class Loss(NamedTuple):
  name: LossName
  negatives: int

  @property
  def sampled(self) -> Loss:
    """The nearest loss that does not score the whole catalogue."""
    whole = self.name == "softmax"
    return self._replace(name="sampled_softmax") if whole else self


def _sparse(data: Profile) -> bool:
  """Whether items have too few events to pin down unconstrained vectors."""
  return data.density < 50


def _clamp(value: float, low: int, high: int) -> int:
  return min(max(round(value), low), high)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
  """The sizes that any model takes, so that one command line suits all."""

  max_len: int = setting(
    50, "The latest events that the model reads.", at_least=2, at_most=2048
  )
  dim: int = setting(64, "Width of item vectors.", at_least=2, at_most=4096)
  num_blocks: int = setting(
    2, "Encoder blocks, in models that stack them.", at_least=1, at_most=64
  )

  @property
  def batch_kind(self) -> BatchKind | None:
    """The batches that the model trains on; None if it only counts."""
    return None

  def defaults(self, data: Profile) -> dict[str, Any]:
    """Values for the model and training settings that the user left unset."""
    return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSettings(ModelSettings):
  """What every neural model has."""

  dropout: float = setting(0.2, "Dropout rate.", at_least=0, below=1)
  loss: LossName | None = setting(
    None,
    "The next-item loss. Unset: the model's own, or sampled_softmax in place "
    "of a softmax over a large catalogue.",
  )
  negatives: int = setting(
    256,
    "Items drawn for a sampled loss; 1 for bce.",
    at_least=1,
    at_most=65_536,
  )

  # The model's own values for any setting, in place of those that follow a log.
  own: ClassVar[dict[str, Any]] = {}

  @property
  def batch_kind(self) -> BatchKind:
    return "packed"

  @property
  def item_loss(self) -> Loss:
    if self.loss == "bce" and self.negatives > _MOST_BCE_NEGATIVES:
      raise UserError(
        f"--loss=bce draws at most {_MOST_BCE_NEGATIVES} --negatives for each "
        "target. Use --loss=gbce for more."
      )
    return Loss(self.loss or "softmax", self.negatives)

  def defaults(self, data: Profile) -> dict[str, Any]:
    max_len = 100 if data.typical_length > 60 else 50
    if data.repeats and data.typical_length > 100:
      max_len = 200  # Only an item in the window can be repeated.
    large = data.items > _FULL_SOFTMAX_ITEMS
    loss = self.loss or self.own.get("loss", "softmax")
    return {
      "max_len": max_len,
      "dropout": 0.4 if _sparse(data) else 0.3 if data.density < 150 else 0.1,
      **self._schedule(data, max_len),
      **self.own,
      "loss": "sampled_softmax" if large and loss == "softmax" else loss,
      "negatives": 1 if loss == "bce" else 1024 if large else 256,
      **({"sparse_updates": True} if large and self.loss != "softmax" else {}),
    }

  def _schedule(self, data: Profile, max_len: int) -> dict[str, int]:
    """About 100 steps an epoch, within what one step handles well."""
    rows, most = {
      "packed": (data.events / max_len, 32),
      "history": (data.events / min(max_len, data.typical_length), 128),
      "prefix": (min(data.events, 10 * data.users), 256),
    }[self.batch_kind]
    batch_size = 8 * _clamp(rows / 800, 1, most // 8)
    batch_size *= _clamp(data.events / 2e6, 1, 256 // most)
    epochs = min(14 if _sparse(data) else 20, _clamp(2e7 / data.events, 3, 20))
    # A small log needs more epochs to make enough steps.
    least = _clamp(1000 * batch_size / rows, 1, 100)
    return {"batch_size": batch_size, "epochs": max(epochs, least)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiHeadSettings(EncoderSettings):
  num_heads: int = setting(2, "Attention heads.", at_least=1)

  def __post_init__(self) -> None:
    super().__post_init__()
    if self.dim % self.num_heads:
      raise UserError(
        f"--dim={self.dim} must be a multiple of --num_heads={self.num_heads}."
      )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OneBlockSettings(EncoderSettings):
  """PPD+'s encoder, which its baselines share."""

  residual: bool = setting(True, "Add attention's input to its output.")

  own = {"num_blocks": 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupingSettings(OneBlockSettings):
  clusters: int = setting(10, "Groups of events.", at_least=2, at_most=1024)
  keep_share: float = setting(
    0.5, "Share kept by --selection=share or random.", above=0, at_most=1
  )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CentroidSettings(GroupingSettings):
  centroid_decay: float = setting(
    0.99, "Share of a centroid kept at each step.", at_least=0, at_most=1
  )
  cluster_weight: float = setting(
    1e-4, "Weight of the cluster loss.", at_least=0
  )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPDPlusSettings(CentroidSettings):
  """The defaults depart from the paper; launch/flags/paper/ follows it."""

  context: Literal["causal", "full"] = setting(
    "causal",
    "Whether encoder 1 and the cuts look back only, so that one pass trains "
    "every prefix, or both ways, as in the paper.",
  )
  fuzzifier: float = setting(1.1, "Softness of the memberships.", above=1)
  encoder_weight: float = setting(
    1.0,
    "Weight of encoder 1's own next-item loss, which stops its collapse.",
    at_least=0,
  )
  selection: Literal[
    "positive", "mean", "mean_sd", "share", "random", "none"
  ] = setting("positive", "Which earlier segments are kept.")
  sign: Literal["mean", "largest"] = setting(
    "mean", "How a principal direction's sign is fixed."
  )
  count_from: Literal["cls", "oldest"] = setting(
    "cls", "Where encoder 2's positions start."
  )
  cls_reads_latest: bool = setting(
    True, "Add the latest item's vector to the CLS token."
  )

  @property
  def batch_kind(self) -> BatchKind:
    return "packed" if self.context == "causal" else "prefix"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerSettings(MultiHeadSettings):
  ffn_ratio: int = setting(
    2, "Feed-forward width over --dim.", at_least=1, at_most=16
  )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPDBayesSettings(TransformerSettings):
  exclude_seen: bool = setting(
    True, "Leave a history's own items out of its softmax."
  )
  scale: float = setting(
    0.0,
    "Score items by this many times a cosine; 0 uses the dot product.",
    at_least=0,
    at_most=30,
  )
  blend: bool = setting(
    True, "Add counts of pairs and trends to scores, weighted on validation."
  )
  restarts: int = setting(
    12,
    "How many events back a change of taste is looked for.",
    at_least=1,
    at_most=32,
  )
  normaliser_items: int = setting(
    0,
    "Weigh the restarts with a sample of this many items; 0 uses them all.",
    at_least=0,
    at_most=65_536,
  )
  hazard: float | None = setting(
    None,
    "Prior odds of a change of taste at an event; 0 gives the plain "
    "backbone. Unset, it is chosen on validation.",
    at_least=0,
    at_most=1,
  )

  def __post_init__(self) -> None:
    super().__post_init__()
    if self.loss in ("bce", "gbce"):
      raise UserError(
        f"--loss={self.loss} gives no likelihood, which ppd_bayes needs. Use "
        "softmax or sampled_softmax, or another --model."
      )

  def defaults(self, data: Profile) -> dict[str, Any]:
    chosen = super().defaults(data)
    if data.items > _FULL_SOFTMAX_ITEMS:
      chosen |= {"exclude_seen": False, "normaliser_items": 4096}
    if data.items > _MOST_BLENDED_ITEMS:
      chosen["blend"] = False
    if not _sparse(data):
      dim = 128 if data.events > 3e6 else 64
      return chosen | {"dim": dim, "optimiser": "muon"}
    if data.items > 5000:
      chosen |= {"loss": "sampled_softmax", "negatives": 1024}
    # Wide and shallow, with cosine scores to stop rare items overfitting.
    return chosen | {
      "dim": 128,
      "num_blocks": 1,
      "ffn_ratio": 1,
      "scale": 12.0,
      "weight_decay": 0.3,
      "lookahead": 0.3,
    }
