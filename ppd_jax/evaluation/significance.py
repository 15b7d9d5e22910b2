"""Confidence intervals and paired tests over users."""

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
