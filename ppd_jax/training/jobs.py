"""From flags and a log to all that one run needs, with every default chosen."""

from collections.abc import Mapping
import dataclasses
import functools
import hashlib
import json
import logging
from typing import Any, Self

from etils import epath
from scipy import sparse

from ppd_jax import files, flagfiles, runs
from ppd_jax.config import SOURCES, Config, given
from ppd_jax.data import catalogue, reindexing, sources, splits
from ppd_jax.data.profile import profile
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError
from ppd_jax.models import cold_items
from ppd_jax.models.base import Model
from ppd_jax.parallel import hosts
from ppd_jax.training import inheriting, workdirs

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
  """A run that is yet to be done. `old` is the run that it refreshes."""

  folder: epath.Path
  config: Config
  store: EventStore
  split: splits.Split
  descriptions: catalogue.Descriptions
  old: runs.Run | None

  @classmethod
  def of(
    cls, source: Any, workdir: epath.PathLike, values: Mapping[str, Any]
  ) -> Self:
    folder, values = files.absolute(workdir), given(values)
    items, encoding, columns, init_from = (values.pop(k, None) for k in SOURCES)
    tested, refitted = hosts.on_first(workdirs.results_kept, folder)
    values = ({"refit": True} if refitted else {}) | values
    values |= {"test": True} if tested else {}
    old, described = None, catalogue.Descriptions()
    if init_from is not None:
      if files.absolute(init_from) == folder:
        raise UserError(
          "--init_from is never changed, so give a new --workdir."
        )
      old = runs.Run.open(init_from, values.get("table_shards"))
      values, described = (
        inheriting.inherit(old, source, values),
        old.descriptions,
      )
    config = Config.of(values)
    if not (config.train.epochs or old):
      raise UserError("--epochs must be at least 1, except with --init_from.")
    if items is not None:
      described = described.updated(items, encoding, columns)
    if old:
      store = inheriting.read_events(old, source, config.read)
      if not inheriting.can_judge(old, store, config):
        values.pop("judged_after", None)
        config = Config.of(values)
    else:
      store = sources.load_events(source, config.read)
    store = _with_described_items(store, described)
    split = splits.split_events(store, config.split)
    if (
      config.split.judged_after
      and config.split.protocol != "none"
      and not split.test
    ):
      _log.warning(
        "No user has a target after %s, so nothing is judged. If that time is "
        "a stray one, set --judged_after.",
        config.split.judged_after,
      )
    config = _follow_data(config, values, store, split)
    return cls(folder, config, store, split, described, old)

  @functools.cached_property
  def model(self) -> Model:
    return runs.build_model(self.config, self.store.num_items)

  @functools.cached_property
  def attributes(self) -> sparse.csr_array:
    return cold_items.attribute_matrix(
      self.store.item_ids, self.descriptions.attributes
    )

  @functools.cached_property
  def origins(self) -> str:
    """A digest of what shapes the weights, besides settings and events."""
    old = self.old and [self.old.store.fingerprint, self.old.metrics["train"]]
    text = json.dumps([self.descriptions.attributes, old])
    return hashlib.sha256(text.encode()).hexdigest()


def _with_described_items(
  store: EventStore, described: catalogue.Descriptions
) -> EventStore:
  if not described.attributes:
    return store
  grown = reindexing.with_items(store, described.attributes)
  added = grown.num_items - store.num_items
  if added == len(described.attributes):
    raise UserError(
      f"No id in --items, such as {next(iter(described.attributes))!r}, is in "
      f"the log, whose ids are like {store.item_ids[0]!r}. Check its id column."
    )
  _log.info(
    "%s items have attributes, and %s of them have no events.",
    f"{len(described.attributes):,}",
    f"{added:,}",
  )
  return grown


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
    _log.info("Chosen for this log: %s", " ".join(flagfiles.as_flags(chosen)))
  return Config.of({**chosen, **values})
