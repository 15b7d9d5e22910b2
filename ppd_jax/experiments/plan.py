"""What `tune` was asked to do, checked before the log is read."""

from collections.abc import Mapping
import dataclasses
from typing import Any, Self

from ppd_jax import config
from ppd_jax.errors import UserError
from ppd_jax.experiments import space
from ppd_jax.models import registry
from ppd_jax.settings import Settings, setting

DEFAULT_TRIALS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
  trials: int | None = setting(
    None,
    f"How many trials a search runs in all. Unset: {DEFAULT_TRIALS}.",
    at_least=1,
  )
  prune: bool = setting(
    True, "Stop a search's trials that fall behind. A grid never does."
  )
  search_seed: int = setting(0, "Seeds a search's choices.", at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
  """A study's flags.

  Attributes:
    asked: The settings to vary, if any were named.
    grid: Whether to try every combination of their values.
    search: How to search otherwise.
    given: The settings of `train` that were given.
  """

  asked: dict[str, space.Values | None]
  grid: bool
  search: SearchSettings
  given: dict[str, Any]

  @classmethod
  def of(
    cls,
    search: space.Asked | None,
    grid: space.Asked | None,
    values: Mapping[str, Any],
  ) -> Self:
    values = config.given(values)
    if values.pop("test", False):
      raise UserError(
        "`tune` never reads the test split. Leave --test out, and test the "
        "winner by giving its best.flags to `train`."
      )
    if grid and (search or "trials" in values):
      raise UserError(
        "--grid tries every combination, so it takes neither --search nor "
        "--trials. Leave those out, or write --search in place of --grid."
      )
    own = SearchSettings.options()
    given = {k: v for k, v in values.items() if k not in own}
    plan = cls(
      asked=space.parse(grid or search or (), given),
      grid=bool(grid),
      search=SearchSettings.pick(values),
      given=given,
    )
    for model in plan.models:
      config.Config.of(plan.settings_at({"model": model}))
    return plan

  @property
  def models(self) -> list[str]:
    listed = self.asked.get("model")
    if isinstance(listed, list):
      return listed
    return [self.given.get("model", registry.DEFAULT)]

  def settings_at(self, point: Mapping[str, Any]) -> dict[str, Any]:
    """A trial's settings, less those that only the other models have."""
    values = {**self.given, "model": self.models[0], **point}
    own = registry.entry(values["model"]).settings.options()
    theirs = {
      name
      for model in self.models
      for name in registry.entry(model).settings.options()
    }
    return {k: v for k, v in values.items() if k in own or k not in theirs}
