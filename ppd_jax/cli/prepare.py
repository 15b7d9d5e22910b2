"""`prepare`: saves a log as an event store."""

import json
from typing import Any

from ppd_jax.data import preparing, summary


def run(data: str, output: str, **reading: Any) -> None:
  store = preparing.prepare(data, output, **reading)
  print(json.dumps(summary.summarise(store), indent=2))
