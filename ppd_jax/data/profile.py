"""The few facts about a training split that default settings follow."""

import dataclasses

import numpy as np

from ppd_jax.data.histories import Histories

# The repeat rate of a larger log comes from a sample of its users.
_MOST_EVENTS = 5_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Profile:
  """Describes the training events only, so that no target sways a default.

  Attributes:
    users: Those with a training event.
    items: The size of the catalogue.
    events: Training events.
    typical_length: The length of the history that the median event is in.
    repeat_rate: The share of events whose item is in an earlier basket.
  """

  users: int
  items: int
  events: int
  typical_length: int
  repeat_rate: float

  @property
  def density(self) -> float:
    return self.events / self.items

  @property
  def repeats(self) -> bool:
    """Whether users come back to items often enough to recommend them."""
    return self.repeat_rate > 0.05


def profile(train: Histories, num_items: int) -> Profile:
  lengths = np.sort(train.lengths)
  total = int(lengths.sum())
  if not total:
    return Profile(
      users=0, items=num_items, events=0, typical_length=0, repeat_rate=0
    )
  # The longest history is always in, so the sample is never empty.
  by_length = np.argsort(-train.lengths, kind="stable")
  rows, events = train[by_length[:: -(-total // _MOST_EVENTS)]].events()
  basket = np.cumsum(train.opens[events])
  _, first, group = np.unique(
    rows * num_items + train.items[events],
    return_index=True,
    return_inverse=True,
  )
  return Profile(
    users=int(np.count_nonzero(train.lengths)),
    items=num_items,
    events=total,
    typical_length=int(lengths[np.searchsorted(lengths.cumsum(), total / 2)]),
    repeat_rate=float(np.mean(basket > basket[first][group])),
  )
