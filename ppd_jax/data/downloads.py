"""Public data sets that `--data` knows by name."""

import dataclasses
import os
import pathlib
import shutil
import zipfile

from etils import epath

from ppd_jax import files
from ppd_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class PublicSet:
  url: str
  checksum: str
  log: str  # The log's path inside the archive.


PUBLIC_SETS = {
  "movielens-1m": PublicSet(
    url="https://files.grouplens.org/datasets/movielens/ml-1m.zip",
    checksum="md5:c4d9eecfca2ab87c1945afe126590906",
    log="ml-1m/ratings.dat",
  ),
}


def fetch(name: str) -> pathlib.Path:
  """Returns the set's log, from the cache if it has been downloaded before."""
  import pooch  # Slow to import, and seldom needed.

  public = PUBLIC_SETS[name]
  cache = os.environ.get("PPD_JAX_CACHE") or pooch.os_cache("ppd_jax")
  archive = pathlib.Path(cache).expanduser() / public.url.rpartition("/")[2]
  log = archive.parent / public.log
  if log.exists():
    return log
  try:
    pooch.retrieve(public.url, public.checksum, archive.name, archive.parent)
    _unpack(archive)
  except (OSError, ValueError) as error:
    raise UserError(
      f"Could not fetch {name}: {error}\nDownload {public.url} yourself and "
      f"save it as {archive}, or unzip it and give --data its {public.log}."
    ) from None
  return log


def _unpack(archive: pathlib.Path) -> None:
  """Unzips so that an interrupted run leaves no half-written log."""
  with zipfile.ZipFile(archive) as zipped:
    for member in zipped.infolist():
      if not member.is_dir():
        target = epath.Path(archive.parent / member.filename)
        target.parent.mkdir(parents=True, exist_ok=True)
        with zipped.open(member) as source, files.replacing(target) as copy:
          shutil.copyfileobj(source, copy)
