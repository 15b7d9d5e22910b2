"""The event store: every history in flat arrays, with offsets.

Shapes: U users, N items, E events.
"""

import dataclasses
import functools
import hashlib
import json
from typing import Any

from etils import epath
import numpy as np

from ppd_jax import files

FORMAT_VERSION = 1
_NOTES = ("columns", "dropped", "reading")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class EventStore:
  """A log, encoded and in order.

  Attributes:
    user_ids: [U] Python strings (dtype object), sorted by code point.
    item_ids: [N] the same; an item's index is its place here.
    offsets: [U + 1] int64. User u owns events offsets[u]:offsets[u + 1].
    items: [E] int32, by user, then time, then place in the file.
    times: [E] int64 nanoseconds since 1970 in UTC, or None.
    columns: Which column was read as "user", "item" and "time".
    dropped: Rows left out, by cause.
    reading: The settings that would read more of the same log in the same way.
  """

  user_ids: np.ndarray
  item_ids: np.ndarray
  offsets: np.ndarray
  items: np.ndarray
  times: np.ndarray | None = None
  columns: dict[str, str | None] = dataclasses.field(default_factory=dict)
  dropped: dict[str, int] = dataclasses.field(default_factory=dict)
  reading: dict[str, Any] = dataclasses.field(default_factory=dict)

  @property
  def num_users(self) -> int:
    return len(self.user_ids)

  @property
  def num_items(self) -> int:
    return len(self.item_ids)

  @property
  def counts(self) -> dict[str, int]:
    return {
      "users": self.num_users,
      "items": self.num_items,
      "events": len(self.items),
    }

  @functools.cached_property
  def opens_basket(self) -> np.ndarray:
    """[E] whether an event is the first of its user's to have its time."""
    opens = np.ones(len(self.items), bool)
    if self.times is not None:
      opens[1:] = self.times[1:] != self.times[:-1]
      opens[self.offsets[:-1][np.diff(self.offsets) > 0]] = True
    return opens

  @functools.cached_property
  def fingerprint(self) -> str:
    """A digest of the events, whatever file they were read from."""
    ids = json.dumps([self.user_ids.tolist(), self.item_ids.tolist()])
    digest = hashlib.sha256(ids.encode())
    for array in self._arrays().values():
      digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()

  def save(self, folder: epath.Path) -> None:
    """Writes the store. `store.json` goes last, and marks it as whole."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays = self._arrays()
    for name, array in arrays.items():
      files.write_array(folder / f"{name}.npy", array)
    files.write_json(folder / "user_ids.json", self.user_ids.tolist())
    files.write_json(folder / "item_ids.json", self.item_ids.tolist())
    header = {
      "format_version": FORMAT_VERSION,
      "arrays": list(arrays),
      **{name: getattr(self, name) for name in _NOTES},
    }
    files.write_json(folder / "store.json", header)

  @classmethod
  def open(cls, folder: epath.Path) -> EventStore:
    """Opens a saved store, memory-mapped if it is on a local disk."""
    header = files.read_versioned(folder / "store.json", FORMAT_VERSION)
    fields: dict[str, Any] = {
      name: files.read_array(folder / f"{name}.npy")
      for name in header["arrays"]
    }
    for name in ("user_ids", "item_ids"):
      fields[name] = np.array(files.read_json(folder / f"{name}.json"), object)
    return cls(**fields, **{name: header[name] for name in _NOTES})

  def _arrays(self) -> dict[str, np.ndarray]:
    arrays = {"offsets": self.offsets, "items": self.items, "times": self.times}
    return {name: a for name, a in arrays.items() if a is not None}
