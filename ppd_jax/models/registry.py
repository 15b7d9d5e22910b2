"""The models, by name. A model's code is imported only when it is used."""

import dataclasses
import pkgutil
from typing import TYPE_CHECKING

from ppd_jax.errors import UserError
from ppd_jax.models import settings

if TYPE_CHECKING:
  from ppd_jax.models.base import Model


@dataclasses.dataclass(frozen=True)
class Entry:
  location: str  # "module:Class"
  settings: type[settings.ModelSettings]

  @property
  def model(self) -> type["Model"]:
    return pkgutil.resolve_name(self.location)


DEFAULT = "ppd_bayes"
MODELS = {
  "ppd_bayes": Entry(
    "ppd_jax.models.ppd_bayes:PPDBayes", settings.PPDBayesSettings
  ),
  "popularity": Entry(
    "ppd_jax.models.popularity:Popularity", settings.ModelSettings
  ),
  "ppd_plus": Entry(
    "ppd_jax.models.ppd_plus:PPDPlus", settings.PPDPlusSettings
  ),
  "sasrec": Entry("ppd_jax.models.sasrec:SASRec", settings.MultiHeadSettings),
}


def entry(name: str) -> Entry:
  if name not in MODELS:
    raise UserError(
      f"--model must be one of {', '.join(MODELS)}, got {name!r}."
    )
  return MODELS[name]
