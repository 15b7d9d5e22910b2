"""What drift and relevance mean, which differs from model to model."""

import dataclasses

import numpy as np

from ppd_jax.config import Config

# Collapsed clusters leave divergences this small: float32 rounding, not drift.
_NOISE = 1e-5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Legend:
  """Short labels for drift and relevance, and a few sentences on both."""

  drift: str
  relevance: str
  meaning: str
  is_probability: bool = False
  drift_format: str = ".2g"
  relevance_format: str = ".2f"

  def changes(self, drift: np.ndarray) -> np.ndarray:
    """Marks the events that stand out."""
    if self.is_probability:
      return drift >= 0.5
    later = drift[1:]  # The first event has none before it to differ from.
    if len(later) < 2:
      return np.zeros(len(drift), bool)
    return drift > max(later.mean() + later.std(ddof=1), _NOISE)

  def ceiling(self, drift: np.ndarray) -> float:
    """The drift that a full bar stands for."""
    return 1.0 if self.is_probability else max(float(drift.max()), _NOISE)


_RELATIVE = (
  "A change is marked where drift is over one standard deviation above its "
  "mean for this user and is more than rounding error. The bars are scaled to "
  "this user."
)


def legend_for(config: Config) -> Legend:
  if config.name == "ppd_bayes":
    return Legend(
      drift="Drift (probability)",
      relevance="Relevance",
      meaning=(
        "Drift is the probability that taste restarted at an event, and a "
        "change is marked from 0.5. Relevance is the probability that the "
        "next recommendation still draws on the event. The model looks for "
        f"one restart within {config.flat()['restarts']} events, so one close "
        "change can hide another, and an older one does not lower relevance."
      ),
      is_probability=True,
      drift_format=".2f",
    )
  if config.name == "ppd_plus":
    return Legend(
      drift="Drift (KL)",
      relevance="Kept (0 or 1)",
      meaning=(
        "Drift is the KL divergence between the cluster memberships of an "
        f"event and of the one before, not a probability. {_RELATIVE} Kept is "
        "1 for the events that the model selects to recommend from."
      ),
      relevance_format=".0f",
    )
  return Legend(drift="Drift", relevance="Relevance", meaning=_RELATIVE)
