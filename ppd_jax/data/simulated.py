"""A seeded log with planted changes of taste, for demos and tests."""

import numpy as np

from ppd_jax.data.store import EventStore

_GENRES = (
    "blues", "classical", "country", "disco", "folk", "funk", "gospel", "house",
    "jazz", "metal", "opera", "punk", "rap", "reggae", "salsa", "soul",
)  # fmt: skip
_CHANGE_RATE = 0.04
_TRACKS = 100
_LONGEST = 80  # Below _TRACKS, so that no genre runs out.
_REACH = 8
_SEQUEL_PULL = 1.5
_FIRST_TIME = np.datetime64("2024-01-01", "ns").astype(np.int64)


def simulate_with_changes(
  users: int = 2000, seed: int = 0
) -> tuple[EventStore, np.ndarray]:
  """Makes the log, and marks each event that is the first of a new taste.

  A taste is a genre and a favourite stretch of its tracks, and now and then it
  changes to another genre. Each track is new to the user: most often a hit or
  one near that stretch, sometimes the sequel to the last.
  """
  rng = np.random.default_rng(seed)
  lengths = rng.integers(10, _LONGEST + 1, users)
  genres, everyone = len(_GENRES), np.arange(users)
  tracks = np.arange(_TRACKS)
  appeal = rng.normal(size=(genres, _TRACKS))
  heard = np.zeros((users, genres, _TRACKS), bool)
  genre = rng.integers(genres, size=users)
  favourite = track = rng.integers(_TRACKS, size=users)
  items, changes = [], []
  for step in range(lengths.max()):
    changed = (rng.random(users) < _CHANGE_RATE) & (step > 0)
    genre = (genre + changed * rng.integers(1, genres, users)) % genres
    favourite = np.where(changed, rng.integers(_TRACKS, size=users), favourite)
    logits = appeal[genre] - np.abs(tracks - favourite[:, None]) / _REACH
    logits[everyone, (track + 1) % _TRACKS] += _SEQUEL_PULL * ~changed
    logits[heard[everyone, genre]] = -np.inf
    track = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    heard[everyone, genre, track] = True
    items.append(genre * _TRACKS + track)
    changes.append(changed)

  kept = np.arange(lengths.max()) < lengths[:, None]
  seconds = rng.integers(60, 5 * 86_400, kept.shape).cumsum(1)
  used, indices = np.unique(np.stack(items, 1)[kept], return_inverse=True)
  item_ids = [
    f"{_GENRES[item // _TRACKS]}-{item % _TRACKS:02}" for item in used
  ]
  user_ids = [f"u{user:0{len(str(users - 1))}}" for user in range(users)]
  store = EventStore(
    user_ids=np.array(user_ids, object),
    item_ids=np.array(item_ids, object),
    offsets=np.append(0, np.cumsum(lengths)),
    items=indices.astype(np.int32),
    times=_FIRST_TIME + seconds[kept] * 10**9,
    columns={"user": "user", "item": "item", "time": "time"},
  )
  return store, np.stack(changes, 1)[kept]


def simulate(users: int = 2000, seed: int = 0) -> EventStore:
  return simulate_with_changes(users, seed)[0]
