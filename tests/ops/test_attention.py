import jax
import numpy as np
import pytest

from ppd_jax.ops import attention

# One slot of padding, a history of two, a history of three.
POSITIONS = np.array([0, 0, 1, 0, 1, 2])
SAME_HISTORY = np.array(
  [
    [1, 0, 0, 0, 0, 0],
    [0, 1, 1, 0, 0, 0],
    [0, 1, 1, 0, 0, 0],
    [0, 0, 0, 1, 1, 1],
    [0, 0, 0, 1, 1, 1],
    [0, 0, 0, 1, 1, 1],
  ]
)


@pytest.mark.parametrize(
  ("causal", "expected"), [(False, SAME_HISTORY), (True, np.tril(SAME_HISTORY))]
)
def test_an_event_sees_only_its_own_history(causal, expected):
  visible = attention.visibility(POSITIONS, causal=causal)

  np.testing.assert_array_equal(visible, expected)


def test_weights_are_a_scaled_biased_softmax_over_the_visible():
  query = np.ones((1, 1, 4))
  # Dot products of 0, 2 log 2 and 400, over sqrt(4).
  keys = np.array([0, np.log(2) / 2, 100])[None, :, None] * np.ones(4)
  bias = np.log([[[1, 1.5, 1]]])

  weights = attention.attention_weights(
    query, keys, np.array([[True, True, False]]), bias
  )

  np.testing.assert_allclose(weights[0, 0], [1 / 4, 3 / 4, 0], rtol=1e-6)


def test_masked_softmax_has_the_softmax_jacobian_and_none_where_masked():
  logits = np.array([np.log(1), 1e4, np.log(3)]) + np.array([50, 0, 50])

  jacobian = jax.jit(jax.jacrev(attention.masked_softmax))(
    logits, np.array([True, False, True])
  )

  p = np.array([1 / 4, 0, 3 / 4])
  np.testing.assert_allclose(jacobian, np.diag(p) - np.outer(p, p), rtol=1e-4)


def test_bias_follows_the_distance_back_and_its_gradient_counts_pairs():
  table = np.array([[1.0, 2, 3], [4, 5, 6]])

  bias = jax.jit(attention.bias_by_distance)(table)
  gradient = jax.jit(jax.grad(lambda t: attention.bias_by_distance(t).sum()))

  np.testing.assert_array_equal(
    bias,
    [[[1, 0, 0], [2, 1, 0], [3, 2, 1]], [[4, 0, 0], [5, 4, 0], [6, 5, 4]]],
  )
  np.testing.assert_array_equal(gradient(table), [[3, 2, 1], [3, 2, 1]])
