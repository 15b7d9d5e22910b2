"""Each model's settings, and how their defaults follow the data.

They live apart from the models so that flags are parsed without importing JAX.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal

from ppd_jax.errors import UserError
from ppd_jax.settings import Settings, setting

if TYPE_CHECKING:
  from ppd_jax.data.profile import Profile

# Above this many items, the full softmax costs far more than the encoder.
_FULL_SOFTMAX_ITEMS = 40_000


def _sparse(data: "Profile") -> bool:
  """Whether items have too few events to pin down unconstrained vectors."""
  return data.density < 50


def _clamp(value: float, low: int, high: int) -> int:
  return min(max(round(value), low), high)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
  """The settings of a model that has none."""

  @classmethod
  def defaults(cls, data: "Profile") -> dict[str, Any]:
    """Values for the model and training settings that the user left unset."""
    return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSettings(ModelSettings):
  """What every neural model has."""

  max_len: int = setting(
    50, "The latest events that the model reads.", at_least=2, at_most=2048
  )
  dim: int = setting(64, "Width of item vectors.", at_least=2, at_most=4096)
  num_blocks: int = setting(2, "Encoder blocks.", at_least=1, at_most=64)
  dropout: float = setting(0.2, "Dropout rate.", at_least=0, below=1)
  loss: Literal["softmax", "sampled_softmax"] = setting(
    "softmax", "The next-item loss."
  )
  negatives: int = setting(
    256, "Items drawn for a sampled loss.", at_least=1, at_most=65_536
  )

  @property
  def sample_size(self) -> int | None:
    """How many items the next-item loss samples; None for all of them."""
    return self.negatives if self.loss == "sampled_softmax" else None

  @classmethod
  def defaults(cls, data: "Profile") -> dict[str, Any]:
    max_len = 100 if data.typical_length > 60 else 50
    if data.repeats and data.typical_length > 100:
      max_len = 200  # Only an item in the window can be repeated.
    # About 100 steps an epoch, within what one step handles well.
    batch_size = 8 * _clamp(data.events / (800 * max_len), 1, 4)
    batch_size *= _clamp(data.events / 2e6, 1, 8)
    steps = data.events / (batch_size * max_len)
    epochs = min(14 if _sparse(data) else 20, _clamp(2e7 / data.events, 3, 20))
    large = data.items > _FULL_SOFTMAX_ITEMS
    return {
      "max_len": max_len,
      "dropout": 0.4 if _sparse(data) else 0.3 if data.density < 150 else 0.1,
      "loss": "sampled_softmax" if large else "softmax",
      "negatives": 1024 if large else 256,
      "batch_size": batch_size,
      # A small log needs more epochs to make enough steps.
      "epochs": max(epochs, _clamp(1000 / steps, 1, 100)),
    }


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
class PPDPlusSettings(EncoderSettings):
  """The defaults depart from the paper; launch/flags/paper/ follows it."""

  context: Literal["causal", "full"] = setting(
    "causal",
    "Whether encoder 1 and the cuts look back only, so that one pass trains "
    "every prefix, or both ways, as in the paper.",
  )
  clusters: int = setting(10, "Fuzzy clusters.", at_least=2, at_most=1024)
  fuzzifier: float = setting(1.1, "Softness of the memberships.", above=1)
  centroid_decay: float = setting(
    0.99, "Share of a centroid kept at each step.", at_least=0, at_most=1
  )
  cluster_weight: float = setting(
    1e-4, "Weight of the cluster loss.", at_least=0
  )
  encoder_weight: float = setting(
    1.0,
    "Weight of encoder 1's own next-item loss, which stops its collapse.",
    at_least=0,
  )
  selection: Literal[
    "positive", "mean", "mean_sd", "share", "random", "none"
  ] = setting("positive", "Which earlier segments are kept.")
  keep_share: float = setting(
    0.5, "Share kept by --selection=share or random.", above=0, at_most=1
  )
  sign: Literal["mean", "largest"] = setting(
    "mean", "How a principal direction's sign is fixed."
  )
  residual: bool = setting(True, "Add attention's input to its output.")
  count_from: Literal["cls", "oldest"] = setting(
    "cls", "Where encoder 2's positions start."
  )
  cls_reads_latest: bool = setting(
    True, "Add the latest item's vector to the CLS token."
  )

  @classmethod
  def defaults(cls, data: "Profile") -> dict[str, Any]:
    return super().defaults(data) | {"num_blocks": 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPDBayesSettings(MultiHeadSettings):
  ffn_ratio: int = setting(
    2, "Feed-forward width over --dim.", at_least=1, at_most=16
  )
  exclude_seen: bool = setting(
    True, "Leave a history's own items out of its softmax."
  )
  scale: float = setting(
    0.0,
    "Score items by this many times a cosine; 0 uses the dot product.",
    at_least=0,
    at_most=30,
  )
  repeat_boost: float | None = setting(
    None,
    "Multiplies the odds of a repeat. Unset, it is chosen on validation.",
    above=0,
  )
  follower_weight: float | None = setting(
    None,
    "Weight of how often an item followed the latest ones. Unset, it is chosen "
    "on validation.",
    at_least=0,
  )
  restarts: int = setting(
    12,
    "How many events back a change of taste is looked for.",
    at_least=1,
    at_most=32,
  )
  hazard: float | None = setting(
    None,
    "Prior odds of a change of taste at an event; 0 gives the plain "
    "backbone. Unset, it is chosen on validation.",
    at_least=0,
    at_most=1,
  )

  @classmethod
  def defaults(cls, data: "Profile") -> dict[str, Any]:
    chosen = super().defaults(data)
    chosen["exclude_seen"] = data.items <= _FULL_SOFTMAX_ITEMS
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
