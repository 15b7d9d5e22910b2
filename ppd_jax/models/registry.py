"""The models, by name. A model's code is imported only when it is used."""

import dataclasses
import pkgutil
from typing import TYPE_CHECKING

from ppd_jax.errors import UserError
from ppd_jax.models import peer_settings as peers
from ppd_jax.models import settings

if TYPE_CHECKING:
  from ppd_jax.models.base import Model


@dataclasses.dataclass(frozen=True)
class Entry:
  location: str  # "module:Class"
  settings: type[settings.ModelSettings]

  @property
  def model(self) -> type[Model]:
    return pkgutil.resolve_name(self.location)


def _built_in(location: str, own: type[settings.ModelSettings]) -> Entry:
  return Entry(f"ppd_jax.models.{location}", own)


DEFAULT = "ppd_bayes"
MODELS = {
  "ppd_bayes": _built_in("ppd_bayes:PPDBayes", settings.PPDBayesSettings),
  "ppd_plus": _built_in("ppd_plus:PPDPlus", settings.PPDPlusSettings),
  "ppd": _built_in("ppd:PPD", peers.PPDSettings),
  "iocrec": _built_in("iocrec:IOCRec", peers.IOCRecSettings),
  "popularity": _built_in("popularity:Popularity", settings.ModelSettings),
  "sasrec": _built_in("sasrec:SASRec", settings.MultiHeadSettings),
  "bert4rec": _built_in("bert4rec:BERT4Rec", peers.BERT4RecSettings),
  "gru4rec": _built_in("gru4rec:GRU4Rec", peers.GRU4RecSettings),
  "caser": _built_in("caser:Caser", peers.CaserSettings),
  "dssrec": _built_in("dssrec:DSSRec", peers.DSSRecSettings),
  "s3rec": _built_in("s3rec:S3Rec", peers.S3RecSettings),
  "cl4srec": _built_in("contrastive:CL4SRec", peers.CL4SRecSettings),
  "coserec": _built_in("contrastive:CoSeRec", peers.CoSeRecSettings),
  "reformer": _built_in("sparse_attention:Reformer", peers.ReformerSettings),
  "routing": _built_in("sparse_attention:Routing", peers.RoutingSettings),
  "longformer_sw": _built_in(
    "sparse_attention:LongformerSW", settings.OneBlockSettings
  ),
  "longformer_dw": _built_in(
    "sparse_attention:LongformerDW", settings.OneBlockSettings
  ),
  "dsan": _built_in("dsan:DSAN", peers.DSANSettings),
  "hstu": _built_in("hstu:HSTU", peers.HSTUSettings),
}


def entry(name: str) -> Entry:
  if name not in MODELS:
    raise UserError(
      f"--model must be one of {', '.join(MODELS)}, got {name!r}."
    )
  return MODELS[name]
