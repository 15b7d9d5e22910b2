"""A TensorFlow Datasets set as an Arrow table, read without TensorFlow."""

from collections.abc import Iterator
import contextlib
import difflib
import itertools
import logging
import struct
import sys
from typing import Any

from etils import epath
import numpy as np
import pyarrow as pa

from ppd_jax.data import reader
from ppd_jax.data.options import ReadSettings
from ppd_jax.data.store import EventStore
from ppd_jax.errors import UserError

try:
  import tensorflow_datasets as tfds
  from tensorflow_datasets.core.utils import gcs_utils
  from tensorflow_datasets.proto import tf_example_pb2

  # Until this is imported, TFDS does not know MovieLens by name.
  import tensorflow_datasets.structured
except ImportError:
  raise UserError(
    "--data=tfds:NAME needs tensorflow-datasets. Install the tfds extra: "
    "pip install '.[tfds]' in a clone."
  ) from None

_log = logging.getLogger(__name__)

_EXAMPLES_A_PIECE = 2**16
# Around each TFRecord: its length and that length's checksum, then its own.
_RECORD_START, _RECORD_END = struct.Struct("<Q4x"), 4


def read_log(name: str, settings: ReadSettings) -> EventStore:
  """Reads every split of a set, preparing it first if need be."""
  # Offline, each look at TFDS's bucket would wait for a time-out.
  gcs_utils._is_gcs_disabled = True
  builder = _prepared(name)
  store = reader.read_log(_table(name, builder), settings)
  if builder.info.disable_shuffling:
    return store
  if store.times is None:
    raise UserError(
      f"TFDS has shuffled {name}, so without times it has no order to learn. "
      "Name them with --time_column, or give --data the raw files."
    )
  if tied := np.count_nonzero(~store.opens_basket):
    _log.warning(
      "%s events have the time of their user's event before. TFDS has shuffled "
      "those, so their order is not the raw file's.",
      f"{tied:,}",
    )
  return store


def _prepared(name: str) -> Any:
  family = name.partition("/")[0]
  if not name or (":" in family and not family.partition(":")[2][:1].isdigit()):
    # A community set, such as `kaggle:x`, would download code and run it.
    raise UserError(
      f"--data=tfds:{name} must name a set of the TFDS catalogue, or one that "
      "is prepared in $TFDS_DATA_DIR, such as tfds:movielens/25m-ratings."
    )
  try:
    builder = tfds.builder(name, try_gcs=False)
    if not builder.is_prepared():
      _log.info("Preparing %s in %s.", name, builder.data_dir)
      with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare(
          # Writing TFRecord needs TensorFlow, and TFDS 4.9.10 loses most
          # examples when it writes Parquet.
          file_format="array_record",
          download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )
  except tfds.core.DatasetNotFoundError:
    known = tfds.list_builders(with_community_datasets=False)
    close = difflib.get_close_matches(family, known, n=1)
    raise UserError(
      f"TFDS has no set {name!r}, and none is prepared in $TFDS_DATA_DIR. "
      + (f"Did you mean {close[0]}?" if close else "Check the name.")
    ) from None
  except ImportError as error:
    raise UserError(
      f"Preparing {name} needs a package that is missing: {error}\nInstall it "
      "for this once, or give --data the raw files."
    ) from None
  except Exception as error:  # A set's own code may raise anything.
    raise UserError(
      f"TFDS could not prepare {name}: {error}\nCheck the name and the "
      "network, or give --data the raw files."
    ) from None
  return builder


def _table(name: str, builder: Any) -> pa.Table:
  """Has a column for each feature that is one number or string an example."""
  flat = tfds.core.utils.flatten_nest_dict
  features = builder.info.features
  decoded = flat(features.get_tensor_info())
  kinds = {
    key: np.dtype(info.np_dtype)
    for key, info in flat(features.get_serialized_info()).items()
    if key in decoded and info.shape == decoded[key].shape == ()
  }
  if len(kinds) < 2:
    raise UserError(
      f"{name} is not a log, which has a user and an item in each example. Its "
      f"features are {', '.join(decoded)}."
    )
  leaves = [key.rpartition("/")[2] for key in kinds]
  names = leaves if len(set(leaves)) == len(leaves) else list(kinds)
  records, pieces = _records(builder), []
  while some := list(itertools.islice(records, _EXAMPLES_A_PIECE)):
    # TFDS's own decoder is many times slower, and decodes what no log needs.
    rows = [tf_example_pb2.Example.FromString(r).features.feature for r in some]
    columns = [_column([r[key] for r in rows], t) for key, t in kinds.items()]
    pieces.append(pa.table(columns, names))
  expected = builder.info.splits.total_num_examples
  if not pieces or sum(map(len, pieces)) != expected:
    raise UserError(
      f"{builder.data_dir} should hold {expected:,} examples, and has "
      f"{sum(map(len, pieces)):,}. Delete it, so that it is prepared again."
    )
  return pa.concat_tables(pieces)


def _column(cells: list[Any], kind: np.dtype) -> pa.Array:
  """A cell without a value, as an optional feature may have, is null."""
  if kind.kind == "f":
    floats = (cell.float_list.value for cell in cells)
    return pa.array([v[0] if v else None for v in floats], pa.float32())
  if kind.kind in "biu":
    integers = (cell.int64_list.value for cell in cells)
    column = pa.array([v[0] if v else None for v in integers], pa.int64())
    return column.view(pa.uint64()) if kind == np.uint64 else column
  texts = (cell.bytes_list.value for cell in cells)
  return pa.array(
    [v[0].decode(errors="backslashreplace") if v else None for v in texts],
    pa.string(),
  )


def _records(builder: Any) -> Iterator[bytes]:
  """Each example's bytes, split after split, in the order they are stored."""
  formats = tfds.core.FileFormat
  for name, split in builder.info.splits.items():
    if builder.info.file_format in (None, formats.TFRECORD):
      for shard in split.filepaths:
        yield from _tf_records(shard)
      continue
    raw = tfds.decode.DeserializeMethod.RAW_BYTES
    source = builder.as_data_source(name, deserialize_method=raw)
    places = range(len(source))
    for first in places[::_EXAMPLES_A_PIECE]:
      some = list(places[first : first + _EXAMPLES_A_PIECE])
      yield from map(bytes, source.__getitems__(some))


def _tf_records(path: epath.Path) -> Iterator[bytes]:
  """TFDS reads this, its default format, only through TensorFlow."""
  with path.open("rb") as file:
    while len(start := file.read(_RECORD_START.size)) == _RECORD_START.size:
      (length,) = _RECORD_START.unpack(start)
      record = file.read(length + _RECORD_END)
      if len(record) == length + _RECORD_END:
        yield record[:length]
