"""From a log to a finished run. Each stage is skipped once its file exists."""

from collections.abc import Callable, Mapping
import contextlib
import dataclasses
import logging
import math
from typing import Any

from etils import epath

from ppd_jax import files, runs
from ppd_jax.config import TrainSettings
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import results
from ppd_jax.evaluation.judge import Judge
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models import cold_items
from ppd_jax.models.base import Model, Weights
from ppd_jax.parallel import hosts, startup
from ppd_jax.training import loop, refresh, step, workdirs
from ppd_jax.training.jobs import Job
from ppd_jax.training.record import Record

_log = logging.getLogger(__name__)

_TRAINING = "training.json"
# Refitting takes this share of the epochs that won.
_REFIT_EPOCHS = 0.15
# With fewer validation users, a refresh's choice of epoch would be mostly luck.
_USERS_TO_JUDGE_A_REFRESH = 1000

# Hears each epoch's number and validation score, and may raise to stop the run.
EpochHook = Callable[[int, float], None]


def train(
  source: Any,
  workdir: epath.PathLike,
  values: Mapping[str, Any],
  on_epoch: EpochHook | None = None,
) -> runs.Run:
  """Reads, splits, trains, tests and refits, resuming any earlier attempt."""
  startup.prepare()
  with hosts.failing_together():
    job = Job.of(source, workdir, values)
  folder, config = job.folder, job.config
  hosts.require_same("their settings", config.flat())
  hosts.require_same("their data", [job.store.fingerprint, job.origins])
  # Before the workdir is claimed, so that a refusal leaves it unused.
  start = _starting_weights(job) if _lacks(job, runs.WEIGHTS) else {}
  claim = workdirs.claim(
    folder, config, job.store, job.descriptions, job.origins
  )
  with contextlib.ExitStack() as held:
    hosts.on_first(held.enter_context, claim)
    if _lacks(job, runs.WEIGHTS):
      _learn(job, start, on_epoch)
    if _lacks(job, runs.METRICS):
      _finish(job)
  return runs.Run.open(folder, config.run.table_shards)


def _lacks(job: Job, name: str) -> bool:
  """One host looks, so that all take the same turn."""
  return not hosts.on_first((job.folder / name).exists)


def _starting_weights(job: Job) -> Weights:
  model, train, settings = job.model, job.split.train, job.config.train
  if job.old:
    weights = refresh.grown(
      job.old, job.store.item_ids, job.attributes, settings.seed
    )
    return weights | {"counts": model.count(train)}
  if model.batch_kind is None:
    return {"counts": model.count(train)}
  batch = loop.make_batcher(model, train, settings)(0)
  return step.initial_weights(model, batch, train, settings.seed)


def _learn(job: Job, weights: Weights, on_epoch: EpochHook | None) -> None:
  model, settings, users = job.model, job.config.train, job.split.validation
  judge = None
  if users and len(users) >= (_USERS_TO_JUDGE_A_REFRESH if job.old else 1):
    ranker = runs.ranker_for(model, weights)
    judge = Judge(model, ranker, users.sample(settings.validation_users))

  def validate(weights: Weights, epoch: int) -> float:
    assert judge
    score = float(judge.ndcg(weights, plain=True).mean())
    if on_epoch:
      on_epoch(epoch, score)
    return score

  histories = job.split.train
  earlier: list[Record] = []
  if job.old:
    settings = refresh.gently(settings, settings.epochs)
    histories = refresh.lessons(
      histories,
      refresh.news(job.old, job.store, job.config),
      model.window,
      settings.seed,
    )
  else:
    weights, earlier = _run_earlier_stages(job, weights)
  if settings.max_minutes:
    spent = sum(stage.seconds for stage in earlier) / 60
    left = max(settings.max_minutes - spent, settings.max_minutes / 2)
    settings = dataclasses.replace(settings, max_minutes=left)
  weights, record = _stage(
    job,
    "train",
    model,
    weights,
    histories,
    settings,
    validate if judge else None,
  )
  calibrated = job.old.metrics["train"]["calibrated"] if job.old else {}
  if judge and not job.old:
    weights, calibrated = model.calibrate(weights, judge)
    if calibrated:
      each = (f"{name} {value:.3g}" for name, value in calibrated.items())
      _log.info("Chosen on validation: %s", ", ".join(each))
  stages = [*earlier, record]
  hosts.on_first(
    files.write_json,
    job.folder / _TRAINING,
    {
      "steps": sum(stage.steps for stage in stages),
      "seconds": sum(stage.seconds for stage in stages),
      "compile_seconds": sum(stage.compile_seconds for stage in stages),
      "cut_short": any(stage.cut_short for stage in stages),
      "epoch_seconds": record.epoch_seconds,
      "targets_per_epoch": record.epoch_targets,
      "best_epoch": record.best_epoch,
      "calibrated": calibrated,
      "curves": record.curves,
    },
  )
  hosts.on_first(runs.write_weights, job.folder / runs.WEIGHTS, weights)


def _run_earlier_stages(
  job: Job, weights: Weights
) -> tuple[Weights, list[Record]]:
  """Together they get at most half of any time limit."""
  minutes, records = job.config.train.max_minutes, []
  for name, epochs in job.model.earlier_stages.items():
    share = epochs / sum(job.model.earlier_stages.values()) / 2
    settings = dataclasses.replace(
      job.config.train, epochs=epochs, max_minutes=minutes and minutes * share
    )
    model = job.model.clone(stage=name)
    weights, record = _stage(
      job, name, model, weights, job.split.train, settings
    )
    records.append(record)
  return weights, records


def _stage(
  job: Job,
  name: str,
  model: Model,
  weights: Weights,
  histories: Histories,
  settings: TrainSettings,
  validate: loop.Validator | None = None,
) -> tuple[Weights, Record]:
  """Trains, if there is anything to, and places the items without events."""
  record = Record()
  if model.batch_kind is not None and settings.epochs and len(histories):
    batcher = loop.make_batcher(model, histories, settings)
    trainer = loop.Trainer(model, weights, batcher, settings)
    trainer.run(
      job.folder,
      name,
      validate=validate,
      checkpoint_seconds=job.config.run.checkpoint_seconds,
    )
    weights, record = trainer.best, trainer.record
  cold = weights["counts"]["items"]["events"] == 0
  return cold_items.filled(weights, job.attributes, cold), record


def _finish(job: Job) -> None:
  """Tests, refits, and writes the metrics, which mark the run as finished."""
  config, model = job.config, job.model
  weights = runs.read_weights(job.folder / runs.WEIGHTS)
  training = files.read_json(job.folder / _TRAINING)
  _log.info("Evaluating.")
  ranker, scorer = runs.ranker_for(model, weights), ModelScorer(model, weights)
  found = results.results(config, job.store, job.split, ranker, scorer)
  _, held_out = results.reported_split(config, job.split)
  if job.old and held_out:
    score = refresh.old_score(job.old, job.store, config, held_out)
    found["baselines"] = {"previous_run": score} | found["baselines"]
  if config.run.refit and _lacks(job, runs.REFITTED):
    _refit(job, weights, training["best_epoch"])
  found["train"] = training
  hosts.on_first(files.write_json, job.folder / runs.METRICS, found)


def _refit(job: Job, weights: Weights, best_epoch: int) -> None:
  """Refreshes the weights on the events that were held out."""
  model, split, settings = job.model, job.split, job.config.train
  epochs = math.ceil(_REFIT_EPOCHS * max(best_epoch, 1))
  weights, _ = _stage(
    job,
    "refit",
    model,
    weights | {"counts": model.count(split.whole)},
    refresh.lessons(split.whole, split.train.ends, model.window, settings.seed),
    refresh.gently(settings, epochs),
  )
  hosts.on_first(runs.write_weights, job.folder / runs.REFITTED, weights)
