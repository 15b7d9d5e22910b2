"""A run's results: the model beside the counting baselines."""

from typing import Any

from ppd_jax.config import Config
from ppd_jax.data.splits import HeldOut, Split
from ppd_jax.data.store import EventStore
from ppd_jax.evaluation import baselines, metrics
from ppd_jax.evaluation.ranker import Ranker
from ppd_jax.evaluation.scorers import Scorer


def reported_split(config: Config, split: Split) -> tuple[str, HeldOut | None]:
  """The test split, or validation while the test split is to stay unread."""
  if config.run.test:
    return "test", split.test
  return "validation", split.validation


def evaluate_all(
  config: Config,
  store: EventStore,
  split: Split,
  ranker: Ranker,
  scorer: Scorer,
) -> dict[str, metrics.Evaluation]:
  """Evaluates the model and each baseline on the reported split, by name."""
  _, held_out = reported_split(config, split)
  if held_out is None:
    return {}
  negatives = metrics.sample_negatives(held_out, store.num_items, config.split)
  counting = baselines.counting_baselines(store, split.train, ranker.mesh)
  scorers = {"model": scorer} | counting
  return {
    name: metrics.evaluate(ranker, each, held_out, negatives=negatives)
    for name, each in scorers.items()
  }


def results(
  config: Config,
  store: EventStore,
  split: Split,
  ranker: Ranker,
  scorer: Scorer,
) -> dict[str, Any]:
  """Everything in metrics.json that evaluation decides."""
  evaluations = evaluate_all(config, store, split, ranker, scorer)
  summaries = {name: each.summary() for name, each in evaluations.items()}
  reported, _ = reported_split(config, split)
  splits = {
    "validation": None,
    "test": None,
    reported: summaries.pop("model", None),
  }
  if reported == "test" and split.validation is not None:
    negatives = metrics.sample_negatives(
      split.validation, store.num_items, config.split
    )
    splits["validation"] = metrics.evaluate(
      ranker, scorer, split.validation, negatives=negatives
    ).summary()
  return {
    "model": config.name,
    "protocol": config.split.protocol,
    "filter_seen": config.split.filter_seen,
    "data": store.counts,
    **splits,
    "popularity": summaries["popularity"] if splits["test"] else None,
    "baselines": summaries,
  }
