"""The Python entry points, which the command line calls too."""

import os
import shutil
import tempfile
from typing import Any
import weakref

from ppd_jax import runs, terminal
from ppd_jax.serving.recommender import Recommender
from ppd_jax.training import devices


@terminal.showing_logs()
def fit(
  events: Any, workdir: str | os.PathLike[str] | None = None, **settings: Any
) -> Recommender:
  """Trains a model, or resumes or reopens the same run in `workdir`.

  Args:
    events: A path, glob or named log, or a pandas, Polars or Arrow table.
    workdir: Where the run is kept. Without one it lasts as long as the result.
    **settings: Any flag of `train`, such as `model="sasrec", epochs=10`.
  """
  # Orbax, Optax and TensorBoard take a second to import, and `load` needs none.
  from ppd_jax.training import pipeline

  if workdir is not None:
    return Recommender(pipeline.train(events, workdir, settings))
  folder = tempfile.mkdtemp(prefix="ppd_jax-")
  try:
    run = pipeline.train(events, folder, settings)
  except BaseException:
    shutil.rmtree(folder)
    raise
  weakref.finalize(run, shutil.rmtree, folder, ignore_errors=True)
  return Recommender(run)


def load(workdir: str | os.PathLike[str]) -> Recommender:
  """Opens a finished run."""
  devices.prepare()
  return Recommender(runs.Run.open(workdir))
