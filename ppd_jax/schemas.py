"""The columns of the tables that ppd_jax writes."""

import pyarrow as pa

_ID, _PLACE, _VALUE = pa.string(), pa.int64(), pa.float32()

RECOMMENDATIONS = pa.schema(
  {"user": _ID, "rank": _PLACE, "item": _ID, "score": _VALUE, "source": _ID}
)
NEIGHBOURS = pa.schema(
  {"item": _ID, "rank": _PLACE, "similar": _ID, "score": _VALUE}
)
EXPLANATIONS = pa.schema(
  {
    "user": _ID,
    "position": _PLACE,
    "item": _ID,
    "drift": _VALUE,
    "relevance": _VALUE,
  }
)
