import functools

import jax
import jax.numpy as jnp
import numpy as np

from ppd_jax.ops import augmentations

EVENTS = list(range(10))


def edited(edit, ratio, **more):
  """Edits the events 0 to 9 with 300 seeds; item i's correlate is 100 + i."""
  words = np.random.default_rng(0).integers(2**32, size=(300, 16), dtype="u4")
  row = jnp.array([*EVENTS, *[77] * 6])
  each = functools.partial(edit, row, jnp.array(10), ratio=ratio, **more)
  rows, counts = jax.device_get(jax.jit(jax.vmap(each))(words))
  return [row[:count].tolist() for row, count in zip(rows, counts, strict=True)]


def test_crop_keeps_any_run_of_its_share():
  runs = {tuple(row) for row in edited(augmentations.crop, 0.7)}

  assert runs == {tuple(range(start, start + 7)) for start in range(4)}
  assert {len(row) for row in edited(augmentations.crop, 0.0)} == {1}


def test_mask_hides_its_share_evenly():
  rows = np.array(edited(augmentations.mask, 0.3))

  hidden = rows == augmentations.MASK
  assert (hidden.sum(1) == 3).all()
  assert (hidden | (rows == EVENTS)).all()
  np.testing.assert_allclose(hidden.mean(0), 0.3, atol=0.1)


def test_reorder_shuffles_one_run():
  rows = np.array(edited(augmentations.reorder, 0.4))

  assert (np.sort(rows) == EVENTS).all()
  moved = [np.flatnonzero(row != EVENTS) for row in rows]
  assert max(np.ptp(slots) for slots in moved if len(slots)) == 3
  assert set(np.concatenate(moved)) == set(EVENTS)


def test_substitute_swaps_at_least_one_for_its_correlate():
  correlates = 100 + jnp.arange(100)

  rows = np.array(
    edited(augmentations.substitute, 0.0, correlates_N=correlates)
  )

  assert (rows % 100 == EVENTS).all()
  assert ((rows >= 100).sum(1) == 1).all()


def test_insert_puts_each_correlate_before_its_item():
  correlates = 100 + jnp.arange(100)

  for row in edited(augmentations.insert, 0.4, correlates_N=correlates):
    assert len(row) == 14
    assert [item for item in row if item < 100] == EVENTS
    assert all(row[i + 1] == v - 100 for i, v in enumerate(row) if v >= 100)
