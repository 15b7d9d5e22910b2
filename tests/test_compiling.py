"""Programs are compiled once: not in a later epoch, nor in a later run."""

import jax.monitoring
import pytest

from ppd_jax.training import pipeline
from tests import logs, processes


@pytest.mark.parametrize("variant", ["ppd_bayes", "dsan", "bert4rec"])
def test_nothing_compiles_after_the_first_epoch(variant, tmp_path):
  """One variant for each kind of batch."""
  compiled, by_epoch = [], []

  def listen(event, *_, **__):
    if event == "/jax/core/compile/backend_compile_duration":
      compiled.append(event)

  jax.monitoring.register_event_duration_secs_listener(listen)
  try:
    pipeline.train(
      logs.planted(),
      tmp_path,
      logs.tiny(variant) | {"epochs": 3},
      lambda *_: by_epoch.append(len(compiled)),
    )
  finally:
    jax.monitoring.unregister_event_duration_listener(listen)

  assert by_epoch[0] > 0
  assert by_epoch == [by_epoch[0]] * 3


@pytest.mark.slow
def test_a_second_run_of_the_same_shapes_compiles_nothing(
  tmp_path, monkeypatch
):
  monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
  monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")
  monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
  monkeypatch.setenv("JAX_LOG_COMPILES", "1")

  def log_of(**changes):
    flags = processes.training("ppd_bayes", **changes)
    ((_, log),) = processes.finish(processes.start(tmp_path, **flags))
    compiled = log.count("Finished XLA compilation")
    return compiled - log.count("Persistent compilation cache hit")

  assert log_of(workdir="first") > 0
  assert log_of(workdir="second", seed=1, learning_rate=0.01) == 0
