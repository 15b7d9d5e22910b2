import functools

import jax
import numpy as np
import pytest

from ppd_jax.ops import noise

SEEDS = np.arange(4, dtype=np.uint32)  # As alike as seeds can be.
SHAPE = (200, 128)
# Five standard errors of a correlation between independent masks.
CHANCE = 5 / np.sqrt(np.prod(SHAPE))


@functools.partial(jax.jit, static_argnames=("rate", "stream"))
def dropped_ones(seeds, rate=0.3, stream=7):
  ones = jax.numpy.ones((len(seeds), *SHAPE))
  return noise.dropout(ones, seeds, rate=rate, stream=stream)


def test_scramble_is_the_murmur_finaliser():
  def finalise(word):
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
      word = (word ^ word >> shift) * factor % 2**32
    return word

  words = [0, 1, 12345, 2**31, 2**32 - 1]

  found = jax.jit(noise.scramble)(np.array(words, np.uint32))

  assert found.tolist() == [finalise(word) for word in words]


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.3])
def test_dropout_drops_at_its_rate_and_keeps_the_mean(rate):
  found = np.asarray(dropped_ones(SEEDS, rate))

  assert (found == 0).mean() == pytest.approx(rate, abs=0.005)
  assert found.mean() == pytest.approx(1, abs=0.01)
  np.testing.assert_allclose(found[found != 0], 1 / (1 - rate), rtol=0.005)


def test_a_row_depends_on_its_own_seed_alone():
  together = np.asarray(dropped_ones(SEEDS))

  np.testing.assert_array_equal(dropped_ones(SEEDS[:1:-1]), together[:1:-1])


def test_rows_and_streams_are_uncorrelated():
  # Streams are name hashes, and so differ in their high bits too.
  masks = [dropped_ones(SEEDS, stream=s) for s in (7, 8, 0xDEADBEEF)]

  correlations = np.corrcoef(np.reshape(masks, (12, -1)))

  assert np.abs(correlations - np.eye(12)).max() < CHANCE


def test_neighbouring_entries_are_uncorrelated():
  mask = np.asarray(dropped_ones(SEEDS))[0].ravel()

  for lag in (1, 2, 3, 4, 32, 64, SHAPE[1]):
    assert abs(np.corrcoef(mask[lag:], mask[:-lag])[0, 1]) < CHANCE
