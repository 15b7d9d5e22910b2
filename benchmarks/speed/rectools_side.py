"""RecTools' SASRec, as a script for an environment that lacks ppd_jax.

Each line of standard input is a JSON request, [method, arguments...], and is
answered by one line of JSON. RecTools needs NumPy 1, and so Python 3.12.
"""

import importlib.metadata
import json
import resource
import sys
import time
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as lightning
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel
import torch


class Clock(lightning.Callback):
  """Times an epoch's steps and their batches, but not the trainer's set-up."""

  def on_train_epoch_start(self, *_: Any) -> None:
    self.began, self.steps, self.targets = time.perf_counter(), 0, 0

  def on_train_batch_end(
    self, _: Any, __: Any, outputs: Any, batch: Any, ___: int
  ) -> None:
    self.steps += 1
    self.targets += int((batch["y"] != 0).sum())
    self.loss = float(outputs["loss"])
    self.seconds = time.perf_counter() - self.began


class Side:
  def build(self, events: str, steps: int, settings: dict[str, Any]) -> None:
    # As for ours: denormals would slow torch alone.
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high")
    users, items = np.load(events)
    frame = {
      Columns.User: users,
      Columns.Item: items,
      Columns.Weight: 1.0,
      Columns.Datetime: pd.to_datetime(np.arange(len(users)), unit="s"),
    }
    self._events = pd.DataFrame(frame)
    self._dataset = Dataset.construct(self._events)
    self._model = SASRecModel(
      **settings,
      get_trainer_func=lambda: lightning.Trainer(
        limit_train_batches=steps,
        callbacks=[Clock()],
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
      ),
    )
    self.round()

  def round(self) -> tuple[float, int, int, float]:
    self._model.fit_partial(self._dataset, 1, 1)
    clock = self._model.fit_trainer.callbacks[0]
    return clock.seconds, clock.steps, clock.targets, clock.loss

  def recommend(self, lone: int) -> float:
    """The seconds for every user, or the median for `lone` single ones."""
    users = self._dataset.user_id_map.external_ids
    seconds = []
    for asked in users[:lone, None] if lone else [users]:
      # Given the whole log, RecTools would search it on each call.
      own = Dataset.construct(
        self._events[self._events[Columns.User].isin(asked)]
      )
      began = time.perf_counter()
      self._model.recommend(asked, own, k=10, filter_viewed=True)
      seconds.append(time.perf_counter() - began)
    return float(np.median(seconds))

  def peak_bytes(self) -> int:
    if torch.cuda.is_available():
      return torch.cuda.max_memory_allocated()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024

  def describe(self) -> str:
    version = importlib.metadata.version("rectools")
    return f"RecTools {version} with torch {torch.__version__}"


if __name__ == "__main__":
  side, answers, sys.stdout = Side(), sys.stdout, sys.stderr
  for line in sys.stdin:
    method, *arguments = json.loads(line)
    print(
      json.dumps(getattr(side, method)(*arguments)), file=answers, flush=True
    )
