import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ppd_jax.ops import item_sets, losses, sampled_losses
from tests.ops.test_item_sets import pack


def problem(positions, items):
  """(h, table, bias), the targets, which count, and what each excludes."""
  rng = np.random.default_rng(0)
  shapes = (positions, 4), (items, 4), (items,)
  arrays = tuple(rng.standard_normal(shape, np.float32) for shape in shapes)
  targets = rng.integers(items, size=positions)
  excluded = rng.random((positions, items)) < 0.3
  excluded[np.arange(positions), targets] = False
  return arrays, targets, rng.random(positions) < 0.8, excluded


@jax.jit
@jax.value_and_grad
def plain(arrays, targets, counted, excluded):
  h, table, bias = arrays
  products = (h @ table.T).reshape(len(h), -1, len(table)).max(1)
  logits = jnp.where(excluded, -jnp.inf, products + bias)
  each = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
  # The factor checks that the hand-written gradient obeys the chain rule.
  return 3 * (each * counted).sum()


@jax.jit
@jax.value_and_grad
def fused(arrays, targets, counted, sets):
  return 3 * losses.softmax_loss(
    *arrays, targets, counted_T=counted, excluded_TxW=sets
  )


@jax.jit
@jax.value_and_grad
def sampled(arrays, targets, counted, sample, probability, sets=None):
  h, table, bias = arrays
  logits = h @ table.T + bias
  dropped = targets[:, None] == sample
  if sets is not None:
    dropped |= item_sets.contains_each(sets, sample)
  true = logits[np.arange(len(h)), targets]
  each = sampled_losses.sampled_softmax(
    true, logits[:, sample], dropped, probability
  )
  return 3 * (each * counted).sum()


def assert_same(found, expected):
  for ours, theirs in zip(
    *map(jax.tree.leaves, (found, expected)), strict=True
  ):
    size = np.abs(theirs).max()
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * size, equal_nan=False)


@functools.cache
def large():
  """Several chunks, the last one short, and a last word that is part empty."""
  return problem(701, 5003)


@pytest.mark.parametrize("excluding", [False, True])
def test_loss_and_gradients_match_optax_over_several_chunks(excluding):
  arrays, targets, counted, excluded = large()

  found = fused(arrays, targets, counted, pack(excluded) if excluding else None)

  assert_same(found, plain(arrays, targets, counted, excluded & excluding))


def test_the_best_of_several_intentions_scores_and_ties_share_the_gradient():
  (h, table, bias), targets, counted, excluded = large()
  arguments = (np.stack([h, h[::-1], h], 1), table, bias), targets, counted

  assert_same(fused(*arguments, pack(excluded)), plain(*arguments, excluded))


def test_logits_far_beyond_the_range_of_exp_are_exact():
  (h, table, bias), targets, counted, excluded = large()
  arguments = (20 * h, table, bias - 300), targets, counted

  assert_same(fused(*arguments, None), plain(*arguments, excluded & False))


def test_an_excluded_item_that_leads_by_far_changes_nothing():
  (h, table, bias), targets, counted, excluded = large()
  leader = np.arange(len(bias)) == np.setdiff1d(range(len(bias)), targets)[0]
  arguments = (h, table, bias + np.float32(50 * leader)), targets, counted

  found = fused(*arguments, pack(excluded | leader))

  assert_same(found, plain(*arguments, excluded | leader))


def test_positions_that_do_not_count_give_zero_even_with_all_excluded():
  arrays, targets, counted, excluded = large()

  found = fused(arrays, targets, counted & False, pack(excluded | True))

  assert not any(np.any(leaf) for leaf in jax.tree.leaves(found))


def test_log_normalisers_match_float64():
  (h, table, bias), _, _, excluded = large()

  found = jax.jit(losses.log_normalisers)(h, table, bias, pack(excluded))

  terms = np.exp(np.float64(h) @ table.T + bias) * ~excluded
  np.testing.assert_allclose(found, np.log(terms.sum(1)), rtol=1e-5)


def test_a_sample_of_every_item_once_is_the_full_softmax():
  arrays, targets, counted, excluded = problem(9, 40)

  found = sampled(
    arrays, targets, counted, np.arange(40), np.full(40, 1 / 40), pack(excluded)
  )

  assert_same(found, plain(arrays, targets, counted, excluded))


def test_a_skewed_sample_approaches_the_full_softmax_as_it_grows():
  arrays, targets, counted, excluded = problem(9, 40)
  exact = float(plain(arrays, targets, counted, excluded & False)[0])
  rng = np.random.default_rng(1)
  probability = np.arange(1, 41) / np.arange(1, 41).sum()

  def error(size):
    samples = rng.choice(40, (10, size), p=probability)
    found = [
      sampled(arrays, targets, counted, sample, probability[sample])[0]
      for sample in samples
    ]
    return np.abs(np.array(found) / exact - 1).mean()

  assert error(20_000) < 0.01 < error(20)


def test_bce_and_gbce_by_hand():
  def scored(beta):
    """Sigmoids of 3/4, then 1/2 and 1/4; the third negative is dropped."""
    true, sampled = np.array([3]), np.array([[1, 1 / 3, 9]])
    return np.log(true * 3 / beta), np.log(sampled * 3 / beta), sampled == 9

  negatives = -np.log(1 / 2) - np.log(3 / 4)
  beta = 1 - 0.75 * (1 - 3 / 12)

  np.testing.assert_allclose(
    [sampled_losses.bce(*scored(1)), sampled_losses.gbce(*scored(beta), 13)],
    [[-np.log(3 / 4) + negatives], [(-beta * np.log(3 / 4) + negatives) / 4]],
    rtol=1e-6,
  )
