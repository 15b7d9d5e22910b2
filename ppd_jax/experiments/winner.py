"""Writes the flagfile that trains, or just tests, a study's best trial."""

from collections.abc import Collection
import dataclasses
import os
from typing import Any

from ppd_jax import files, flagfiles, runs
from ppd_jax.config import Config
from ppd_jax.data import sources
from ppd_jax.data.options import RAW_ONLY
from ppd_jax.experiments.study import Study


def write(
  study: Study, source: Any, config: Config, given: Collection[str]
) -> None:
  """Pins every setting, so that the file outlives a change of defaults."""
  best, values = study.best, config.flat()
  fixed = {"model": config.name}
  for group in (config.model, config.split, config.train):
    fixed |= dataclasses.asdict(group)
  fixed |= {k: values[k] for k in type(config.run).options() if k in given}

  def flags(chosen: dict[str, Any]) -> list[str]:
    return flagfiles.as_flags(
      {k: v for k, v in chosen.items() if v is not None}
    )

  lines = [
    f"# Trial {best.number}, the best of {len(study.trials)}: validation "
    f"{study.metrics[0]} {study.score(best):.4f}.",
    *flags(_data(study, source, config)),
    "# The trial's own folder, so that it is tested without training again.",
    f"--workdir={study.best_workdir}",
    "",
    "# Searched.",
    *flags({k: v for k, v in fixed.items() if k in study.space}),
    "",
    "# Given, or chosen for this log.",
    *flags({k: v for k, v in fixed.items() if k not in study.space}),
  ]
  with files.replacing(study.flagfile) as file:
    file.write("\n".join([*lines, ""]).encode())


def _data(study: Study, source: Any, config: Config) -> dict[str, Any]:
  """The log as it was named, or else the trial's copy of its events."""
  read = dataclasses.asdict(config.read)
  reading = {name: read[name] for name in config.read.changed(*read)}
  if isinstance(source, str | os.PathLike):
    data = source if sources.is_name(source) else files.absolute(source)
    named = {"data": data} | reading
    if all(flag.isprintable() for flag in flagfiles.as_flags(named)):
      return named
  filters = {k: v for k, v in reading.items() if k not in RAW_ONLY}
  return {"data": study.best_workdir / runs.STORE} | filters
