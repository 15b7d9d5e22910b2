"""Answers a server's requests together, in shapes that are compiled once."""

from collections.abc import Sequence
import dataclasses
from typing import Any

import numpy as np

from ppd_jax import runs
from ppd_jax.data import reindexing
from ppd_jax.data.histories import Histories
from ppd_jax.evaluation import explanations
from ppd_jax.ops import hardware
from ppd_jax.ops.shards import DATA
from ppd_jax.serving import audience

MOST_EVENTS = 10_000


@dataclasses.dataclass(frozen=True)
class Request:
  history: Histories  # Of one user, and of known items only.
  unknown_items: list[str]
  k: int
  explain: bool


class Answerer:
  """Gives what `Recommender.recommend` would. Use it from one thread."""

  def __init__(self, run: runs.Run, permitted: np.ndarray, most_k: int):
    self.run, self.most_k = run, most_k
    self._ranker = dataclasses.replace(
      runs.ranker_for(run.model, run.served_weights),
      permitted=permitted,
      most_rows=hardware.choose(cpu=4, accelerator=32),
      whole_window=True,
    )
    self.most_requests = self._ranker.most_rows * self._ranker.mesh.shape[DATA]

  def request(
    self, user: Any, history: list[Any] | None, k: int, explain: bool
  ) -> Request:
    """Looks up a history's items or, without one, the user's own history."""
    store = self.run.store
    if history is None:
      found, _ = audience.everyone(self.run).only(audience.as_ids(user))
      return Request(found.histories, [], k, explain)
    ids, listed = audience.numbered(self.run, [history])
    known = reindexing.find(store.item_ids, ids)
    unknown = dict.fromkeys(ids[known == reindexing.UNKNOWN])
    encoded = reindexing.renumbered(listed, known)
    return Request(encoded, list(unknown), k, explain)

  def answer(self, requests: Sequence[Request]) -> list[dict[str, Any]]:
    histories = Histories.concatenate([each.history for each in requests])
    ranks = self._ranker(self.run.served, histories, self.most_k)
    answers = []
    for row, asked in enumerate(requests):
      items = np.asarray(ranks.items[row, : asked.k])
      answer = {
        "items": self.run.store.item_ids[items[items >= 0]].tolist(),
        "scores": ranks.scores[row, : asked.k][items >= 0].tolist(),
        "source": "model" if histories.lengths[row] else "popular",
        "unknown_items": asked.unknown_items,
      }
      if asked.explain:
        answer["explanation"] = self._explanation(asked.history)
      answers.append(answer)
    return answers

  def warm_up(self) -> None:
    """Compiles every program that a request within the limits can need."""
    ids = self.run.store.item_ids
    for count in (1, self.most_requests):
      for length in (0, 1, *(4**n // count for n in range(6, 10))):
        history = np.resize(ids, min(length, MOST_EVENTS)).tolist()
        self.answer([self.request(None, history, 1, False)] * count)
    user = self.run.store.user_ids[0]
    self.answer([self.request(user, None, 1, self.run.model.explains)])

  def _explanation(self, history: Histories) -> list[dict[str, Any]]:
    drift, relevance = explanations.explain(
      self.run.served, history, whole_window=True
    )[:, 0].tolist()
    _, items = history.latest(self.run.model.window).pairs()
    return [
      {
        "item": self.run.store.item_ids[items[slot]],
        "drift": drift[slot],
        "relevance": relevance[slot],
      }
      for slot in range(-len(items), 0)
    ]
