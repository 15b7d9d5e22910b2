"""From a log to a finished run. Each stage is skipped once its file exists."""

from collections.abc import Callable, Mapping
import contextlib
import dataclasses
import logging
import math
from typing import Any

from etils import epath

from ppd_jax import files, runs
from ppd_jax.config import Config, TrainSettings, given
from ppd_jax.data import sources, splits
from ppd_jax.data.histories import Histories
from ppd_jax.data.profile import profile
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError
from ppd_jax.evaluation import results
from ppd_jax.evaluation.judge import Judge
from ppd_jax.evaluation.scorers import ModelScorer
from ppd_jax.models.base import Model, Weights
from ppd_jax.parallel import hosts, startup
from ppd_jax.training import loop, step
from ppd_jax.training.record import Record

_log = logging.getLogger(__name__)

_TRAINING = "training.json"
# Refitting takes this share of the epochs that won, and of the learning rate.
_REFIT_EPOCHS = 0.15
_REFIT_RATE = 0.3

# Hears each epoch's number and validation score, and may raise to stop the run.
EpochHook = Callable[[int, float], None]


def train(
  source: Any,
  workdir: epath.PathLike,
  values: Mapping[str, Any],
  on_epoch: EpochHook | None = None,
) -> runs.Run:
  """Reads, splits, trains, tests and refits, resuming any earlier attempt."""
  values = given(values)
  folder = files.absolute(workdir)
  startup.prepare()
  tested, refitted = hosts.on_first(runs.results_kept, folder)
  values = ({"refit": True} if refitted else {}) | values
  values |= {"test": True} if tested else {}
  config = Config.of(values)
  store = sources.load_events(source, config.read)
  split = splits.split_events(store, config.split)
  config = _follow_data(config, values, store, split)
  model = runs.build_model(config, store.num_items)
  start = _starting_weights(config, model, split, folder)
  hosts.require_same("their settings", config.flat())
  hosts.require_same("their data", store.fingerprint)
  with contextlib.ExitStack() as held:
    hosts.on_first(held.enter_context, runs.claim(folder, config, store))
    if _lacks(folder, runs.WEIGHTS):
      _learn(config, model, start, split, folder, on_epoch)
    if _lacks(folder, runs.METRICS):
      weights = runs.read_weights(folder / runs.WEIGHTS)
      training = files.read_json(folder / _TRAINING)
      ranker = runs.ranker_for(model, weights)
      _log.info("Evaluating.")
      found = results.results(
        config, store, split, ranker, ModelScorer(model, weights)
      )
      if config.run.refit and _lacks(folder, runs.REFITTED):
        _refit(config, model, weights, split, training["best_epoch"], folder)
      found["train"] = training
      hosts.on_first(files.write_json, folder / runs.METRICS, found)
  return runs.Run.open(folder, config.run.table_shards)


def _lacks(folder: epath.Path, name: str) -> bool:
  """One host looks, so that all take the same turn."""
  return not hosts.on_first((folder / name).exists)


def _follow_data(
  config: Config,
  values: Mapping[str, Any],
  store: EventStore,
  split: splits.Split,
) -> Config:
  data = profile(split.train, store.num_items)
  if not data.events:
    raise UserError(
      "No event is left for training. Raise --validation_from, or use "
      "another --protocol."
    )
  chosen = {k: v for k, v in config.chosen_for(data).items() if k not in values}
  _log.info(
    "%s; %.1f%% of training events are repeats.",
    ", ".join(f"{count:,} {name}" for name, count in store.counts.items()),
    100 * data.repeat_rate,
  )
  if chosen:
    flags = (f"--{name}={str(value).lower()}" for name, value in chosen.items())
    _log.info("Chosen for this log: %s", " ".join(flags))
  return Config.of({**chosen, **values})


def _starting_weights(
  config: Config, model: Model, split: splits.Split, folder: epath.Path
) -> Weights:
  """Runs before the workdir is claimed, so that a refusal leaves it unused."""
  if model.batch_kind is None or not _lacks(folder, runs.WEIGHTS):
    return {"counts": model.count(split.train)}
  batch = loop.make_batcher(model, split.train, config.train)(0)
  return step.initial_weights(model, batch, split.train, config.train.seed)


def _learn(
  config: Config,
  model: Model,
  weights: Weights,
  split: splits.Split,
  folder: epath.Path,
  on_epoch: EpochHook | None,
) -> None:
  judge = split.validation and Judge(
    model,
    runs.ranker_for(model, weights),
    split.validation.sample(config.train.validation_users),
  )

  def validate(weights: Weights) -> float:
    assert judge
    score = float(judge.ndcg(weights, plain=True).mean())
    if on_epoch:
      on_epoch(len(trainer.record.curves) + 1, score)
    return score

  record = Record()
  weights, earlier = _run_earlier_stages(config, model, weights, split, folder)
  if model.batch_kind is not None:
    settings = config.train
    if settings.max_minutes:
      spent = sum(stage.seconds for stage in earlier) / 60
      left = max(settings.max_minutes - spent, settings.max_minutes / 2)
      settings = dataclasses.replace(settings, max_minutes=left)
    batcher = loop.make_batcher(model, split.train, settings)
    trainer = loop.Trainer(model, weights, batcher, settings)
    trainer.run(
      folder,
      "train",
      validate=validate if judge else None,
      checkpoint_seconds=config.run.checkpoint_seconds,
    )
    weights, record = trainer.best, trainer.record
  calibrated: dict[str, float] = {}
  if judge:
    weights, calibrated = model.calibrate(weights, judge)
  if calibrated:
    each = (f"{name} {value:.3g}" for name, value in calibrated.items())
    _log.info("Chosen on validation: %s", ", ".join(each))
  stages = [*earlier, record]
  hosts.on_first(
    files.write_json,
    folder / _TRAINING,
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
  hosts.on_first(runs.write_weights, folder / runs.WEIGHTS, weights)


def _run_earlier_stages(
  config: Config,
  model: Model,
  weights: Weights,
  split: splits.Split,
  folder: epath.Path,
) -> tuple[Weights, list[Record]]:
  """Together they get at most half of any time limit."""
  minutes, records = config.train.max_minutes, []
  for name, epochs in model.earlier_stages.items():
    stage = model.clone(stage=name)
    share = epochs / sum(model.earlier_stages.values()) / 2
    settings = dataclasses.replace(
      config.train, epochs=epochs, max_minutes=minutes and minutes * share
    )
    trainer = _train_unjudged(
      config, stage, weights, split.train, settings, folder, name
    )
    weights = trainer.best
    records.append(trainer.record)
  return weights, records


def _train_unjudged(
  config: Config,
  model: Model,
  weights: Weights,
  histories: Histories,
  settings: TrainSettings,
  folder: epath.Path,
  name: str,
) -> loop.Trainer:
  batcher = loop.make_batcher(model, histories, settings)
  trainer = loop.Trainer(model, weights, batcher, settings)
  trainer.run(
    folder,
    name,
    validate=None,
    checkpoint_seconds=config.run.checkpoint_seconds,
  )
  return trainer


def _refit(
  config: Config,
  model: Model,
  weights: Weights,
  split: splits.Split,
  best_epoch: int,
  folder: epath.Path,
) -> None:
  """Fine-tunes on every event, the held-out ones included."""
  weights = weights | {"counts": model.count(split.whole)}
  if model.batch_kind is not None:
    settings = dataclasses.replace(
      config.train,
      epochs=math.ceil(_REFIT_EPOCHS * best_epoch),
      learning_rate=_REFIT_RATE * config.train.learning_rate,
      schedule="cosine",
      average_epochs=0.0,
    )
    weights = _train_unjudged(
      config, model, weights, split.whole, settings, folder, "refit"
    ).best
  hosts.on_first(runs.write_weights, folder / runs.REFITTED, weights)
