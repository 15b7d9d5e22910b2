"""The plain numbers of a training run: its progress, timings and curves."""

from collections.abc import Mapping
import dataclasses
from typing import Any


@dataclasses.dataclass
class Record:
  """Saved as JSON with every checkpoint.

  Attributes:
    steps: Steps taken.
    seconds: All the time in the loop, over every attempt.
    compile_seconds: The part of it spent compiling the step.
    epoch_seconds: For each finished epoch, batching and training alone.
    epoch_targets: The targets that the latest finished epoch trained.
    curves: For each finished epoch, the loss and the other statistics.
    best_epoch: The epoch whose weights are kept, from 1.
    cut_short: Whether the time limit ended the training.
    open_seconds: The unfinished epoch's entry of `epoch_seconds`.
    open_sums: Its statistics so far, as [total, count].
  """

  steps: int = 0
  seconds: float = 0.0
  compile_seconds: float = 0.0
  epoch_seconds: list[float] = dataclasses.field(default_factory=list)
  epoch_targets: int = 0
  curves: list[dict[str, float]] = dataclasses.field(default_factory=list)
  best_epoch: int = 0
  cut_short: bool = False
  open_seconds: float = 0.0
  open_sums: dict[str, list[float]] = dataclasses.field(default_factory=dict)

  def add(self, statistics: Mapping[str, Any]) -> None:
    for name, (total, count) in statistics.items():
      sums = self.open_sums.setdefault(name, [0.0, 0.0])
      sums[0] += float(total)
      sums[1] += float(count)

  def means(self) -> dict[str, float]:
    return {k: total / max(n, 1) for k, (total, n) in self.open_sums.items()}

  def close_epoch(self, score: float | None) -> bool:
    """Ends an epoch, and says if it is the best. With no score, the last is."""
    point = self.means()
    best = True
    if score is not None:
      point["validation_ndcg@10"] = score
      best = all(score > other["validation_ndcg@10"] for other in self.curves)
    self.curves.append(point)
    self.epoch_seconds.append(self.open_seconds)
    self.epoch_targets = int(self.open_sums.get("loss", [0, 0])[1])
    self.open_seconds, self.open_sums = 0.0, {}
    if best:
      self.best_epoch = len(self.curves)
    return best
