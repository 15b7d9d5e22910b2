import jax
import numpy as np
import pytest

from ppd_jax.ops.entmax import entmax


def bisected(logits, alpha):
  """The authors' method, in float64."""
  scaled = (alpha - 1) * np.float64(logits)
  low, high = scaled.max() - 1, scaled.max()
  for _ in range(200):
    middle = (low + high) / 2
    p = np.maximum(scaled - middle, 0) ** (1 / (alpha - 1))
    low, high = (middle, high) if p.sum() > 1 else (low, middle)
  return p


@jax.jit
def weights_and_gradients(logits, alpha, visible, cotangent):
  p, pull = jax.vjp(lambda z, a: entmax(z, a, visible), logits, alpha)
  return p, *pull(cotangent)


def test_alpha_two_is_sparsemax_and_ignores_what_is_hidden():
  logits = np.float32([1.0, 0.5, -1.0, 9.0])

  p = jax.jit(entmax)(logits, 2.0, np.array([True, True, True, False]))

  # The threshold is (1 + 0.5 - 1) / 2.
  np.testing.assert_allclose(p, [0.75, 0.25, 0, 0], atol=1e-6)


@pytest.mark.parametrize("alpha", [1.01, 1.3, 1.5, 1.9])
@pytest.mark.parametrize("spread", [0.05, 1, 8])
def test_matches_bisection_and_its_finite_differences(alpha, spread):
  rng = np.random.default_rng(0)
  logits, cotangent, nudge = np.float32(rng.normal(size=(3, 201)))
  logits *= spread

  p, by_logits, by_alpha = weights_and_gradients(
    logits, alpha, np.ones(201, bool), cotangent
  )

  def slope(towards, by):
    ahead, behind = (
      bisected(logits + step * np.float64(towards), alpha + step * by)
      for step in (1e-7, -1e-7)
    )
    return pytest.approx((ahead - behind) @ cotangent / 2e-7, 0.01, 1e-3)

  np.testing.assert_allclose(p, bisected(logits, alpha), atol=1e-5)
  assert float(by_logits @ nudge) == slope(nudge, 0)
  assert float(by_alpha) == slope(0, 1)
