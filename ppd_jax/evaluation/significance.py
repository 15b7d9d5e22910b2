"""Confidence intervals and paired tests over users."""

from collections.abc import Sequence

import numpy as np
from scipy import special


def standard_error(values: np.ndarray) -> float:
  """Of the mean; 0 for a single value."""
  return (
    float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else 0
  )


def interval(values: np.ndarray) -> tuple[float, float]:
  """Student's 95% confidence interval of the mean."""
  quantile = special.stdtrit(max(len(values) - 1, 1), 0.975)
  margin = quantile * standard_error(values)
  return float(values.mean() - margin), float(values.mean() + margin)


def paired_test(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
  """A two-sided paired t-test of `first - second`."""
  differences = first - second
  mean, error = float(differences.mean()), standard_error(differences)
  if error:
    p_value = 2 * special.stdtr(len(differences) - 1, -abs(mean) / error)
  else:
    p_value = mean == 0 or len(differences) == 1
  return {"difference": mean, "standard_error": error, "p": float(p_value)}


def holm(p_values: Sequence[float]) -> list[float]:
  """Adjusts p-values for their number (Holm 1979), keeping their order.

  Of n values, the smallest is multiplied by n, the next by n - 1, and so on,
  and none ends below an earlier one: .01, .04, .03 become .03, .06, .06.
  """
  order = np.argsort(p_values)
  scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
  adjusted = np.maximum.accumulate(scaled).clip(max=1)
  return adjusted[np.argsort(order)].tolist()
