"""Takes a folder for a run, unless it holds another."""

from collections.abc import Iterator
import contextlib
import dataclasses
from typing import Any

from etils import epath

from ppd_jax import files
from ppd_jax.config import Config
from ppd_jax.data.catalogue import Descriptions
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError
from ppd_jax.runs import (
  FORMAT_VERSION,
  HEADER,
  ITEMS,
  METRICS,
  REFITTED,
  STORE,
  WEIGHTS,
)

_OTHER_CONTENTS = (STORE, WEIGHTS, REFITTED, METRICS, ITEMS, "checkpoints")


def results_kept(folder: epath.Path) -> tuple[bool, bool]:
  """Whether a finished run there was tested, and whether it was refitted."""
  if not ((folder / HEADER).exists() and (folder / METRICS).exists()):
    return False, False
  saved = files.read_versioned(folder / HEADER, FORMAT_VERSION)["settings"]
  return saved["test"], saved["refit"]


@contextlib.contextmanager
def claim(
  folder: epath.Path,
  config: Config,
  store: EventStore,
  descriptions: Descriptions,
  origins: str,
) -> Iterator[None]:
  """Takes a workdir for this run: a new one, or an earlier attempt's.

  `origins` is a digest of whatever else a resumed run must share.
  """
  if folder.exists() and not folder.is_dir():
    raise UserError(f"--workdir must be a folder, and {folder} is a file.")
  folder.mkdir(parents=True, exist_ok=True)
  with files.locked(folder):
    header = {
      "format_version": FORMAT_VERSION,
      "data_fingerprint": store.fingerprint,
      "origins": origins,
      "settings": config.flat(),
    }
    if (folder / HEADER).exists():
      saved = files.read_versioned(folder / HEADER, FORMAT_VERSION)
      _require_same_run(folder, saved, header, config)
      if (config.run.test, config.run.refit) != (
        saved["settings"]["test"],
        saved["settings"]["refit"],
      ):
        (folder / METRICS).unlink(missing_ok=True)
    elif taken := [
      name for name in _OTHER_CONTENTS if (folder / name).exists()
    ]:
      raise UserError(
        f"{folder} holds no run, but has a {taken[0]} that training would "
        "write over. Use another --workdir."
      )
    files.write_json(folder / HEADER, header)
    if descriptions.titles or not (folder / ITEMS).exists():
      files.write_json(folder / ITEMS, vars(descriptions))
    if not (folder / STORE / "store.json").exists():
      store.save(folder / STORE)
    yield


def _require_same_run(
  folder: epath.Path,
  saved: dict[str, Any],
  header: dict[str, Any],
  config: Config,
) -> None:
  way_forward = "Use a new --workdir, or delete this one to start again."
  if saved["data_fingerprint"] != header["data_fingerprint"]:
    raise UserError(f"The run in {folder} is of other data. {way_forward}")
  if saved["origins"] != header["origins"]:
    raise UserError(
      f"The run in {folder} has another --init_from, or other attributes in "
      f"--items. {way_forward}"
    )
  before = Config.of(saved["settings"])
  # The fingerprint stands for the reading settings.
  old = dataclasses.replace(before, read=config.read, run=config.run).flat()
  new = config.flat()
  names = ["model"] if before.name != config.name else new
  if changes := [
    f"--{name}={old[name]} (now {new[name]})"
    for name in names
    if old[name] != new[name]
  ]:
    raise UserError(
      f"The run in {folder} has {', '.join(changes)}. To resume it, give its "
      f"settings again. Otherwise: {way_forward}"
    )
