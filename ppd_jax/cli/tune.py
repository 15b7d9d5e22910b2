"""`tune`: searches settings on the validation split."""

import logging
import shlex
from typing import Any

import ppd_jax
from ppd_jax.cli import results
from ppd_jax.experiments import study
from ppd_jax.experiments.plan import Plan

_log = logging.getLogger(__name__)


def run(
  data: str,
  workdir: str,
  search: list[str] | None = None,
  grid: list[str] | None = None,
  metrics: str | None = None,
  output: str | None = None,
  **settings: Any,
) -> None:
  results.check_ending(output)
  Plan.of(search, grid, settings)  # A mistake is named before JAX loads.
  found = ppd_jax.tune(
    data, workdir, search=search, grid=grid, metrics=metrics, **settings
  )
  results.show(found, "text", output)
  _log.info("Charts: %s", found.workdir / study.PAGE)
  flag = shlex.quote(f"--flagfile={found.flagfile}")
  _log.info("To test the best trial: ppd-jax %s", flag)
