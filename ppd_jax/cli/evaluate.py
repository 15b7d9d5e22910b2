"""`evaluate`: scores a saved run again."""

import ppd_jax
from ppd_jax import files
from ppd_jax.cli import outputs, tables


def run(
  workdir: str,
  splice: bool = False,
  test: bool | None = None,
  output: str | None = None,
) -> None:
  outputs.check_ending(output, ".json")
  metrics = ppd_jax.load(workdir).evaluate(splice=splice, test=test)
  tables.show_metrics(metrics)
  if splice:
    tables.show_splice(metrics["splice"])
  if output is not None:
    files.write_json(files.absolute(output), metrics)
