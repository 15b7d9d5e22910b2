"""`evaluate`: scores a saved run again."""

import ppd_jax
from ppd_jax import files
from ppd_jax.cli import outputs, tables
from ppd_jax.parallel import hosts


def run(
  workdir: str,
  splice: bool = False,
  test: bool | None = None,
  output: str | None = None,
  table_shards: int | None = None,
) -> None:
  outputs.check_ending(output, ".json")
  recommender = ppd_jax.load(workdir, table_shards=table_shards)
  metrics = recommender.evaluate(splice=splice, test=test)
  tables.show_metrics(metrics)
  if splice:
    tables.show_splice(metrics["splice"])
  if output is not None:
    hosts.on_first(files.write_json, files.absolute(output), metrics)
