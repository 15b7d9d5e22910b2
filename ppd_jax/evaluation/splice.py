"""The splice test: how a model copes with a change of taste at a known event.

Another user's history goes in front of a user's last K events, and the model
predicts that user's real target. The seen filter stays the user's real history.
"""

import dataclasses
from typing import Any

import numpy as np

from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.data.splits import HeldOut
from ppd_jax.errors import UserError
from ppd_jax.evaluation import explanations, metrics, significance
from ppd_jax.evaluation.ranker import Ranker
from ppd_jax.evaluation.scorers import ModelScorer

KEPT = (2, 5, 10)
_MOST_USERS = 10_000
# Explanations cost many passes, so fewer users are asked where the cut is.
_MOST_EXPLAINED = 2000
# The cut is looked for among this many of the latest events.
_SEARCHED = 12


def join(first: Histories, second: Histories) -> Histories:
  """Puts each of `first` in front of its row of `second`, of the same log."""
  starts = np.stack([first.starts, second.starts], 1).ravel()
  ends = np.stack([first.ends, second.ends], 1).ravel()
  part, events = first.between(starts, ends).events()
  offsets = np.append(0, np.cumsum(first.lengths + second.lengths))
  opens = first.opens[events] | (events == starts[part])
  return Histories(first.items[events], opens, offsets[:-1], offsets[1:])


def find_cut(
  drift_UxL: np.ndarray, possible_UxL: np.ndarray, kept: int
) -> dict[str, float]:
  """Scores drift values, the latest last, against a cut `kept` from the end.

  Returns:
    exact_cut: the share of users whose highest value among the latest dozen is
    at the cut alone. auc: the chance that the cut outranks another event of the
    window, ties counting half. Only the possible events compete.
  """
  age_L = np.arange(drift_UxL.shape[1], 0, -1)
  rivals_UxL = possible_UxL & (age_L != kept)
  beaten_UxL = np.sign(drift_UxL[:, -kept, None] - drift_UxL) / 2 + 0.5
  near_UxL = rivals_UxL & (age_L <= _SEARCHED)
  judged_U = rivals_UxL.any(1)
  if not judged_U.any():
    return {}
  exact_U = ((beaten_UxL == 1) | ~near_UxL).all(1)
  wins_U, rivals_U = (beaten_UxL * rivals_UxL).sum(1), rivals_UxL.sum(1)
  return {
    "exact_cut": float(exact_U[judged_U].mean()),
    "auc": float(np.mean(wins_U[judged_U] / rivals_U[judged_U])),
  }


def splice_test(
  ranker: Ranker, scorer: ModelScorer, held_out: HeldOut
) -> dict[str, Any]:
  """Compares NDCG@10 on untouched and on spliced histories.

  "plain" is the model without its handling of drift (`Model.plain_query`), and
  "oracle" is that given the K real events alone. Recovery is (model - plain) /
  (oracle - plain), and None where the splice does plain no harm.
  """
  held_out = held_out[held_out.histories.lengths > 0].sample(_MOST_USERS)
  if len(held_out) < 2:
    raise UserError("The splice test needs two users with a held-out target.")
  plain = dataclasses.replace(scorer, plain=True)

  def ndcg(arm: ModelScorer, users: HeldOut, given: Histories) -> np.ndarray:
    altered = dataclasses.replace(users, histories=given)
    evaluation = metrics.evaluate(ranker, arm, altered, seen=users.histories)
    return evaluation.per_user[metrics.MAIN]

  model_U, plain_U = (
    ndcg(arm, held_out, held_out.histories) for arm in (scorer, plain)
  )
  untouched = {
    "users": len(held_out),
    "model": float(model_U.mean()),
    "plain": float(plain_U.mean()),
    **significance.paired_test(model_U, plain_U),
  }
  shift = np.random.default_rng(0).integers(1, len(held_out), len(held_out))
  donors = held_out.histories[
    (np.arange(len(held_out)) + shift) % len(held_out)
  ]
  rows = []
  for kept in KEPT:
    enough = held_out.histories.lengths >= kept
    if not enough.any():
      continue
    users = held_out[enough]
    own = users.histories.latest(kept)
    spliced = join(donors[enough], own)
    model, baseline, oracle = (
      float(ndcg(arm, users, given).mean())
      for arm, given in ((scorer, spliced), (plain, spliced), (plain, own))
    )
    harm = oracle - baseline
    row = {
      "k": kept,
      "users": len(users),
      "model": model,
      "plain": baseline,
      "oracle": oracle,
      "recovery": (model - baseline) / harm if harm > 0 else None,
      "exact_cut": None,
      "auc": None,
    }
    if scorer.model.explains and kept < scorer.window:
      asked = spliced[:: -(-len(spliced) // _MOST_EXPLAINED)]
      drift_UxL, _ = explanations.explain(scorer, asked)
      events = batches.windows(asked, scorer.window)
      row |= find_cut(drift_UxL, events.opens & (events.positions > 0), kept)
    rows.append(row)
  return {
    "metric": metrics.MAIN,
    "has_plain": scorer.model.has_plain_query,
    "untouched": untouched,
    "spliced": rows,
  }
