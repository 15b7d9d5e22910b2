"""`stats`: describes a log."""

import json
from typing import Any

from ppd_jax.data import sources, summary
from ppd_jax.data.options import ReadSettings


def run(data: str, **reading: Any) -> None:
  store = sources.load_events(data, ReadSettings(**reading))
  print(json.dumps(summary.summarise(store), indent=2))
