"""The Python entry points, which the command line calls too."""

from collections.abc import Iterable, Sequence
import os
import shutil
import tempfile
from typing import Any
import weakref

from ppd_jax import runs, terminal
from ppd_jax.config import MeshSettings
from ppd_jax.experiments import comparing, space
from ppd_jax.experiments.comparison import Comparison
from ppd_jax.experiments.folders import Named
from ppd_jax.experiments.plan import Plan
from ppd_jax.experiments.study import Study
from ppd_jax.parallel import startup
from ppd_jax.serving.recommender import Recommender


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


def load(
  workdir: str | os.PathLike[str], *, table_shards: int | None = None
) -> Recommender:
  """Opens a finished run, on this process's devices."""
  startup.prepare()
  mesh = MeshSettings(table_shards=table_shards)
  return Recommender(runs.Run.open(workdir, mesh.table_shards))


@terminal.showing_logs()
def compare(
  *workdirs: Named | Iterable[Named],
  metrics: str | Sequence[str] | None = None,
  against: Named | None = None,
  test: bool | None = None,
) -> Comparison:
  """Sets finished runs side by side, with paired tests over users.

  Args:
    *workdirs: Runs' folders, globs or folders of runs, or lists of these.
    metrics: The metrics to show. The first is tested.
    against: The run or model to test the others against. By default, the best.
    test: Whether to use the test split. By default, if every run has read it.
  """
  startup.prepare()
  return comparing.compare(workdirs, metrics, against, test)


@terminal.showing_logs()
def tune(
  events: Any,
  workdir: str | os.PathLike[str],
  *,
  search: space.Asked | None = None,
  grid: space.Asked | None = None,
  metrics: str | Sequence[str] | None = None,
  **settings: Any,
) -> Study:
  """Searches settings on the validation split, or resumes such a study.

  Args:
    events: As for `fit`.
    workdir: Where the study and its trials are kept.
    search: What to search, as in `{"dim": [32, 64], "dropout": "0.1..0.5"}`.
      By default, the model's and the optimiser's numbers that are not given.
    grid: In place of `search`, lists whose every combination is tried.
    metrics: The metrics to show. The first is maximised.
    **settings: `trials`, `prune`, `search_seed`, and any flag of `train`.
  """
  from ppd_jax.experiments.tuning import Tuner  # Imports the trainer.

  return Tuner(events, Plan.of(search, grid, settings), metrics).run(workdir)
