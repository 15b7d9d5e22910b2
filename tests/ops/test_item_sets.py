import jax
import numpy as np

from ppd_jax.ops import item_sets


def pack(members):
  """Turns [..., N] booleans into words, as the module's docstring lays out."""
  words = -(-members.shape[-1] // 32)
  sets = np.zeros((*members.shape[:-1], words), np.uint32)
  for item in range(members.shape[-1]):
    sets[..., item % words] |= np.uint32(members[..., item]) << (item // words)
  return sets


MEMBERS = np.random.default_rng(0).random((5, 96)) < 0.5


def test_a_word_holds_32_items():
  assert [item_sets.num_words(n) for n in (1, 32, 33, 96)] == [1, 1, 2, 3]


def test_unpacking_gives_the_members_by_item():
  found = jax.jit(item_sets.unpack)(pack(MEMBERS))

  np.testing.assert_array_equal(found, MEMBERS)


def test_contains_finds_every_member_and_nothing_else():
  sets = np.repeat(pack(MEMBERS)[:, None], 96, axis=1)

  found = jax.jit(item_sets.contains)(sets, np.tile(np.arange(96), (5, 1)))

  np.testing.assert_array_equal(found, MEMBERS)


def test_only_the_first_history_of_a_row_inherits_the_earlier_items():
  def set_of(*items):
    return pack(np.isin(np.arange(96), items))

  found = jax.jit(item_sets.seen_so_far)(
    np.array([95, 0, 95, 4, 1, 8]), np.array([0, 1, 2, 0, 1, 0]), set_of(7, 50)
  )

  np.testing.assert_array_equal(
    found,
    [
      set_of(7, 50, 95),
      set_of(7, 50, 95, 0),
      set_of(7, 50, 95, 0),
      set_of(4),
      set_of(4, 1),
      set_of(8),
    ],
  )
