"""A trained run, ready to use."""

from collections.abc import Iterable, Iterator
import dataclasses
import functools
import os
from typing import Any

import numpy as np
import pyarrow as pa

from ppd_jax import files, runs, schemas, terminal
from ppd_jax.config import Config
from ppd_jax.errors import UserError
from ppd_jax.evaluation import explanations, results
from ppd_jax.evaluation.ranker import Ranker
from ppd_jax.evaluation.scorers import CosineScorer, ModelScorer
from ppd_jax.evaluation.splice import splice_test
from ppd_jax.models import item_table
from ppd_jax.parallel import meshes
from ppd_jax.serving import audience, restrictions

# Output is built in pieces of at most this many rows.
_ROWS_A_PIECE = 2**19
_SOURCES = np.array(["popular", "model"], object)


class Recommender:
  """What `ppd_jax.fit` and `ppd_jax.load` return.

  Ids are text, and an integer stands for its digits. Tables are Arrow tables:
  see their `to_pandas` and `to_pylist`.

  Its methods serve `users`, a list of ids, from the run's own log or from
  `histories`. That is a log as `fit` takes one, a mapping from user to item
  ids, oldest first, or one such list of item ids. A list within a history is
  a basket. Without `users`, everyone in the log is served. Further keywords
  say how to read a log.
  """

  def __init__(self, run: runs.Run):
    self.run = run
    self._ranker = runs.ranker_for(run.model, run.served_weights)
    self._ids = run.store.item_ids

  @property
  def metrics(self) -> dict[str, Any]:
    """The results that training saved."""
    return self.run.metrics

  def recommend(
    self,
    users: Iterable[Any] | None = None,
    *,
    histories: Any = None,
    k: int = 10,
    allow: Iterable[Any] | None = None,
    block: Iterable[Any] | None = None,
    recent_days: float | None = None,
    **reading: Any,
  ) -> pa.Table:
    """Returns user, rank, item, score and source: up to `k` rows a user.

    A user with no known item gets the most popular ones, scored by their
    counts, with the source "popular". Only items in `allow`, and none in
    `block`, are listed; with `recent_days`, only those with an event in that
    many last days of the run's log.
    """
    return self.stream_recommendations(
      users,
      histories=histories,
      k=k,
      allow=allow,
      block=block,
      recent_days=recent_days,
      **reading,
    ).read_all()

  def stream_recommendations(
    self,
    users: Iterable[Any] | None = None,
    *,
    histories: Any = None,
    k: int = 10,
    allow: Iterable[Any] | None = None,
    block: Iterable[Any] | None = None,
    recent_days: float | None = None,
    **reading: Any,
  ) -> pa.RecordBatchReader:
    """As `recommend`, in pieces that bound its memory."""
    k = min(_checked_k(k), self.run.store.num_items)
    permitted = restrictions.permitted(
      self.run.store, allow, block, recent_days
    )
    served = audience.gather(self.run, users, histories, reading)
    few = len(served.names) == 1
    ranker, scorer = self._for_one if few else (self._ranker, self.run.served)
    if not permitted.all():
      ranker = dataclasses.replace(ranker, permitted=permitted)

    def pieces() -> Iterator[list[np.ndarray]]:
      for names, lists in served.in_pieces(_ROWS_A_PIECE // k + 1):
        ranks = ranker(scorer, lists, k)
        user, place = np.nonzero(ranks.items >= 0)
        yield [
          names[user],
          place + 1,
          self._ids[ranks.items[user, place]],
          np.asarray(ranks.scores[user, place]),
          _SOURCES[np.sign(lists.lengths[user])],
        ]

    return _reader(schemas.RECOMMENDATIONS, pieces())

  def similar(
    self,
    items: Iterable[Any] | None = None,
    *,
    k: int = 10,
    allow: Iterable[Any] | None = None,
    block: Iterable[Any] | None = None,
    recent_days: float | None = None,
  ) -> pa.Table:
    """Returns item, rank, similar and score: the nearest items by cosine."""
    k = min(_checked_k(k), self.run.store.num_items)
    permitted = restrictions.permitted(
      self.run.store, allow, block, recent_days
    )
    asked = audience.each_alone(self._ids, items)
    scorer = self._neighbours
    ranker = dataclasses.replace(
      self._ranker, filter_seen=True, mesh=meshes.mesh(1), permitted=permitted
    )

    def pieces() -> Iterator[list[np.ndarray]]:
      for names, lists in asked.in_pieces(_ROWS_A_PIECE // k + 1):
        ranks = ranker(scorer, lists, k)
        item, place = np.nonzero(ranks.items >= 0)
        nearest = self._ids[ranks.items[item, place]]
        yield [
          names[item],
          place + 1,
          nearest,
          np.asarray(ranks.scores[item, place]),
        ]

    return _reader(schemas.NEIGHBOURS, pieces()).read_all()

  def explain(
    self,
    users: Iterable[Any] | None = None,
    *,
    histories: Any = None,
    **reading: Any,
  ) -> pa.Table:
    """Returns user, position, item, drift and relevance, oldest first.

    There is a row for each event in the model's window. Positions count from 1
    at the first of the user's events that the model knows.
    """
    return self.stream_explanations(
      users, histories=histories, **reading
    ).read_all()

  def stream_explanations(
    self,
    users: Iterable[Any] | None = None,
    *,
    histories: Any = None,
    **reading: Any,
  ) -> pa.RecordBatchReader:
    """As `explain`, in pieces that bound its memory."""
    self.run.require_explanations()
    served = audience.gather(self.run, users, histories, reading)
    window = self.run.model.window

    def pieces() -> Iterator[list[np.ndarray]]:
      for names, lists in served.in_pieces(_ROWS_A_PIECE // window):
        drift, relevance = explanations.explain(self.run.served, lists)
        user, events = lists.latest(window).events()
        slot = events - lists.ends[user]
        yield [
          names[user],
          events - lists.starts[user] + 1,
          self._ids[lists.items[events]],
          drift[user, slot],
          relevance[user, slot],
        ]

    return _reader(schemas.EXPLANATIONS, pieces())

  def evaluate(
    self, *, splice: bool = False, test: bool | None = None
  ) -> dict[str, Any]:
    """Scores the weights from before any refit again, as in metrics.json.

    A refresh's `previous_run` is left out, since that run is not at hand.

    Args:
      splice: Whether to add the splice test, under "splice".
      test: Whether to read the test split. By default, if training did.
    """
    run, config = self.run, self.run.config
    if config.split.protocol == "none":
      raise UserError(
        "This run has --protocol=none, so nothing was held out to score. "
        "Train with another protocol."
      )
    if test is not None:
      config = Config.of(config.flat() | {"test": test})
    ranker, scorer = run.tested()
    found = results.results(config, run.store, run.split, ranker, scorer)
    if splice:
      _, held_out = results.reported_split(config, run.split)
      if held_out is None:
        raise UserError("The splice test needs held-out events, and has none.")
      found["splice"] = splice_test(ranker, scorer, held_out)
    return found

  def export(
    self, folder: str | os.PathLike[str], *, k: int = 10, **restricting: Any
  ) -> None:
    """Writes `recommend` as a `jax.export` function, and the items' table.

    Further keywords are `allow`, `block` and `recent_days`, which are built in.
    """
    from ppd_jax.serving import exporting

    k = min(_checked_k(k), self.run.store.num_items)
    permitted = restrictions.permitted(self.run.store, **restricting)
    exporting.export(self.run, files.absolute(folder), k, permitted)

  @terminal.showing_logs()
  def serve(
    self,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_k: int = 100,
    **restricting: Any,
  ) -> None:
    """Answers HTTP requests until stopped. Other keywords are `export`'s."""
    try:
      from ppd_jax.serving import answers, server
    except ModuleNotFoundError:
      raise UserError(
        "`serve` needs the serve extra: pip install 'ppd_jax[serve]'."
      ) from None
    permitted = restrictions.permitted(self.run.store, **restricting)
    answerer = answers.Answerer(self.run, permitted, _checked_k(max_k))
    server.serve(answerer, host, port)

  @functools.cached_property
  def _for_one(self) -> tuple[Ranker, ModelScorer]:
    """A lone history is quickest on one device, if the whole table is there."""
    if self.run.model.task.table_shards > 1 or self._ranker.mesh.size == 1:
      return self._ranker, self.run.served
    scorer = dataclasses.replace(self.run.served, one_device=True)
    return dataclasses.replace(self._ranker, mesh=scorer.mesh), scorer

  @functools.cached_property
  def _neighbours(self) -> CosineScorer:
    params = self.run.served_weights.get("params")
    if params is None:
      raise UserError(
        f"--model={self.run.config.name} has no item vectors to compare. "
        "Train a neural model."
      )
    return CosineScorer(item_table.output_vectors(params))


def _checked_k(k: int) -> int:
  if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
    raise UserError(f"--k must be a whole number of at least 1, got {k!r}.")
  return int(k)


def _reader(
  schema: pa.Schema, pieces: Iterator[list[np.ndarray]]
) -> pa.RecordBatchReader:
  return pa.RecordBatchReader.from_batches(
    schema, (pa.record_batch(columns, schema=schema) for columns in pieces)
  )
