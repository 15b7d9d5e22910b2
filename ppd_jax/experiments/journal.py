"""A study's memory: one JSON file, replaced whole at every change."""

from collections.abc import Iterator
import contextlib
import dataclasses
from typing import Any

from etils import epath

from ppd_jax import files, flagfiles, runs
from ppd_jax.errors import UserError
from ppd_jax.experiments.study import Trial

FORMAT_VERSION = 1
FILE = "study.json"


@dataclasses.dataclass(frozen=True)
class Journal:
  folder: epath.Path
  header: dict[str, Any]
  trials: list[Trial]

  def save(self) -> None:
    trials = [dataclasses.asdict(trial) for trial in self.trials]
    files.write_json(self.folder / FILE, self.header | {"trials": trials})


@contextlib.contextmanager
def claim(
  folder: epath.Path, fingerprint: str, settings: dict[str, Any]
) -> Iterator[Journal]:
  """Takes a workdir for this study: a new one, or an earlier attempt's."""
  if folder.exists() and not folder.is_dir():
    raise UserError(f"--workdir must be a folder, and {folder} is a file.")
  if not (folder / FILE).exists():
    for name in (runs.HEADER, "trials"):
      if (folder / name).exists():
        raise UserError(
          f"{folder} holds no study, but has a {name}. Give `tune` a "
          "--workdir of its own."
        )
  folder.mkdir(parents=True, exist_ok=True)
  header = {
    "format_version": FORMAT_VERSION,
    "data_fingerprint": fingerprint,
    "settings": settings,
  }
  with files.locked(folder):
    yield Journal(folder, header, _earlier_trials(folder, header))


def _earlier_trials(folder: epath.Path, header: dict[str, Any]) -> list[Trial]:
  if not (folder / FILE).exists():
    return []
  saved = files.read_versioned(folder / FILE, FORMAT_VERSION)
  way_forward = "Use a new --workdir, or delete this one to start again."
  if saved["data_fingerprint"] != header["data_fingerprint"]:
    raise UserError(f"The study in {folder} is of other data. {way_forward}")
  if changed := flagfiles.differences(saved["settings"], header["settings"]):
    raise UserError(
      f"The study in {folder} and this command differ in {', '.join(changed)}. "
      f"To resume it, give its flags again. Otherwise: {way_forward}"
    )
  return [Trial(**trial) for trial in saved["trials"]]
