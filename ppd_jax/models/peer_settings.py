"""The settings of the systems that PPD+ and IOCRec are compared with."""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal

from ppd_jax.errors import UserError
from ppd_jax.models.settings import (
  BatchKind,
  CentroidSettings,
  EncoderSettings,
  GroupingSettings,
  MultiHeadSettings,
  PPDPlusSettings,
  TransformerSettings,
)
from ppd_jax.settings import Settings, setting

if TYPE_CHECKING:
  from ppd_jax.data.profile import Profile

_MOST_PREFIX_EVENTS = 128 * 50**2
_frozen = dataclasses.dataclass(frozen=True, kw_only=True)

# Post-norm blocks are unstable at the usual rate.
_POST_NORM = {"learning_rate": 2e-3, "ffn_ratio": 4}


@_frozen
class _ByPrefix(Settings):
  @property
  def batch_kind(self) -> BatchKind:
    return "prefix"


@_frozen
class _ByHistory(Settings):
  @property
  def batch_kind(self) -> BatchKind:
    return "history"


@_frozen
class _Pretrained(Settings):
  pretrain_epochs: int = setting(
    10, "Epochs of the stage before the predictor's.", at_least=1
  )


@_frozen
class _Intentions(Settings):
  intentions: int = setting(4, "Intentions, K.", at_least=1, at_most=32)


@_frozen
class _Masking(Settings):
  mask_ratio: float = setting(
    0.2, "Share of events that masking hides.", at_least=0, at_most=1
  )


@_frozen
class _EqualShare(Settings):
  equal_share: bool = setting(
    False, "In place of a group, keep the --keep_share of events nearest it."
  )


@_frozen
class GRU4RecSettings(EncoderSettings):
  own = {"num_blocks": 1}


@_frozen
class CaserSettings(EncoderSettings):
  markov_order: int = setting(
    5, "The latest events that the filters cover.", at_least=1, at_most=16
  )

  own = {"loss": "bce", "lookahead": 0.5}


@_frozen
class BERT4RecSettings(_ByHistory, _Masking, TransformerSettings):
  own = _POST_NORM | {"dropout": 0.2, "mask_ratio": 0.4}


@_frozen
class S3RecSettings(_Pretrained, _Masking, TransformerSettings):
  segment_weight: float = setting(
    0.5, "Weight of segment prediction in pre-training.", at_least=0
  )

  own = _POST_NORM | {"loss": "bce"}


@_frozen
class DSSRecSettings(_ByHistory, _Intentions, TransformerSettings):
  confident_share: float = setting(
    0.05,
    "Share of past-future pairs that count: the easiest. A large one drowns "
    "the next-item loss.",
    above=0,
    at_most=1,
  )

  own = _POST_NORM


@_frozen
class ContrastSettings(_Intentions, _Masking, TransformerSettings):
  augmentations: Literal["cl4s", "cose"] = setting(
    "cl4s", "cl4s crops, masks or reorders; cose also substitutes or inserts."
  )
  contrast: Literal["sequence", "intention"] = setting(
    "sequence", "Contrast whole histories, or each intention of them (+IC)."
  )
  contrast_weight: float = setting(
    0.1, "Weight of the contrastive loss, lambda.", at_least=0
  )
  temperature: float = setting(
    1.0,
    "Divides the contrast's logits. Unset: --dim.",
    above=0,
  )
  crop_ratio: float = setting(0.2, "Share a crop keeps.", at_least=0, at_most=1)
  reorder_ratio: float = setting(0.2, "Share shuffled.", at_least=0, at_most=1)
  substitute_ratio: float = setting(
    0.1, "Share swapped for a like item.", at_least=0, at_most=1
  )
  insert_ratio: float = setting(
    0.4, "Share given a like item in front.", at_least=0, at_most=1
  )

  def defaults(self, data: Profile) -> dict[str, Any]:
    # At 1, products of normalised vectors are so large that learning stalls.
    return super().defaults(data) | {"temperature": float(self.dim)}


@_frozen
class CL4SRecSettings(_ByHistory, ContrastSettings):
  own = _POST_NORM | {
    "crop_ratio": 0.6,
    "mask_ratio": 0.3,
    "reorder_ratio": 0.6,
  }


@_frozen
class CoSeRecSettings(_ByHistory, ContrastSettings):
  own = _POST_NORM | {"loss": "bce", "augmentations": "cose", "mask_ratio": 0.7}


@_frozen
class IOCRecSettings(_ByHistory, ContrastSettings):
  modules: Literal["both", "local", "global"] = setting(
    "both", "Which encoders make the intentions."
  )

  own = _POST_NORM | {
    "num_blocks": 3,
    "ffn_ratio": 2,
    "contrast": "intention",
    "mask_ratio": 0.7,
  }

  def defaults(self, data: Profile) -> dict[str, Any]:
    chosen = super().defaults(data)
    # The global module holds a vector for each event of each prefix.
    longest = max(chosen["max_len"], self.max_len)
    most = max(_MOST_PREFIX_EVENTS // longest**2, 8)
    return chosen | {"batch_size": min(chosen["batch_size"], most)}


@_frozen
class ReformerSettings(_EqualShare, GroupingSettings):
  def __post_init__(self) -> None:
    super().__post_init__()
    if self.clusters % 2:
      raise UserError("Reformer's hash needs an even number of --clusters.")


@_frozen
class RoutingSettings(_EqualShare, CentroidSettings):
  pass


@_frozen
class DSANSettings(_ByPrefix, EncoderSettings):
  norm_factor: float = setting(20.0, "Multiplies the cosine scores.", above=0)

  own = {"learning_rate": 2e-3}


@_frozen
class PPDSettings(_Pretrained, PPDPlusSettings):
  own = PPDPlusSettings.own | {"selection": "share"}


@_frozen
class HSTUSettings(MultiHeadSettings):
  own = {"num_heads": 1}
