"""Scores runs on the same users, and tests their differences.

Shapes: U users.
"""

from collections.abc import Iterable, Sequence
import itertools
import logging

import numpy as np

from ppd_jax import files, runs
from ppd_jax.errors import UserError
from ppd_jax.evaluation import metrics, significance
from ppd_jax.experiments import folders, metric_names, systems
from ppd_jax.experiments.comparison import Comparison, Row, Test
from ppd_jax.experiments.systems import Entry, System

_log = logging.getLogger(__name__)


def compare(
  named: Iterable[folders.Named | Iterable[folders.Named]],
  shown: str | Sequence[str] | None,
  against: folders.Named | None,
  test: bool | None,
) -> Comparison:
  """See `ppd_jax.compare`."""
  found = folders.find(named)
  entries = list(
    map(Entry.open, folders.short_names(found), found, strict=True)
  )
  systems.require_comparable(entries)
  settings = entries[0].config.split
  names = metric_names.choose(shown, settings.protocol)
  split = _common_split(entries, test)
  grouped = systems.group(entries)
  rows = [_row(system, split, names) for system in grouped]

  if against is None:
    reference = max(rows, key=lambda row: row.mean[names[0]])
    # The best is picked by these very scores, so every pair counts.
    pairs = list(itertools.combinations(range(len(rows)), 2))
  else:
    chosen = _index_of(str(against), grouped)
    reference = rows[chosen]
    pairs = [(i, chosen) for i in range(len(rows)) if i != chosen]
  scores = [_per_user(each, split, names[0]) for each in grouped if pairs]
  tests = [significance.paired_test(scores[i], scores[j]) for i, j in pairs]
  adjusted = significance.holm([each["p"] for each in tests])
  return Comparison(
    split=split,
    users=entries[0].metrics[split]["users"],
    protocol=settings.protocol,
    filter_seen=bool(settings.filter_seen),
    metrics=names,
    rows=rows,
    reference=reference.name,
    tests=[
      Test(first=rows[i].name, second=rows[j].name, **each, p_holm=p_holm)
      for (i, j), each, p_holm in zip(pairs, tests, adjusted, strict=True)
    ],
  )


def _common_split(entries: Sequence[Entry], test: bool | None) -> str:
  unread = [entry.name for entry in entries if not entry.config.run.test]
  if unread and test:
    raise UserError(
      f"{unread[0]} was trained with --test=false, so its test split stays "
      "unread. Give its `train` command again with --test=true, which tests "
      "it without training again, or leave --test out."
    )
  if unread and test is None:
    _log.info("Comparing on validation: %s has --test=false.", unread[0])
  return "validation" if unread or test is False else "test"


def _row(system: System, split: str, names: Sequence[str]) -> Row:
  saved = [entry.metrics for entry in system.entries]
  if not all(each[split] for each in saved):
    raise UserError(f"{system.name} has no {split} targets to be compared on.")
  values = {name: [each[split][name] for each in saved] for name in names}
  return Row(
    name=system.name,
    model=system.model,
    workdirs=[str(entry.folder) for entry in system.entries],
    mean={name: float(np.mean(v)) for name, v in values.items()},
    spread={
      name: float(np.std(v, ddof=1)) if len(v) > 1 else None
      for name, v in values.items()
    },
    seconds=float(np.mean([each["train"]["seconds"] for each in saved])),
    cut_short=any(each["train"]["cut_short"] for each in saved),
  )


def _index_of(wanted: str, grouped: Sequence[System]) -> int:
  folder = files.absolute(wanted)
  by_run = [
    index
    for index, system in enumerate(grouped)
    if wanted == system.name
    or any(wanted == e.name or folder == e.folder for e in system.entries)
  ]
  by_model = [
    index
    for index, system in enumerate(grouped)
    if wanted == system.entries[0].config.name
  ]
  if len(found := by_run or by_model) != 1:
    raise UserError(
      f"--against={wanted} must name one of the runs compared: "
      f"{', '.join(system.name for system in grouped)}."
    )
  return found[0]


def _per_user(system: System, split: str, metric: str) -> np.ndarray:
  """[U] each user's score, averaged over the seeds."""
  scores = []
  for entry in system.entries:
    _log.info("Scoring %s.", entry.name)
    run = runs.Run.open(entry.folder)
    held_out = run.split.test if split == "test" else run.split.validation
    assert held_out is not None
    evaluation = metrics.evaluate(
      *run.tested(),
      held_out,
      negatives=metrics.sample_negatives(
        held_out, run.store.num_items, run.config.split
      ),
    )
    scores.append(evaluation.per_user[metric])
  return np.mean(scores, axis=0)
