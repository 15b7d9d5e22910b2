"""Kills and full disks lose no work."""

import random
import resource
import shutil
import signal
import time
import types

import numpy as np
import pytest

import ppd_jax
from tests import logs, processes


def _assert_resumes_to(unbroken, tmp_path, variant):
  resumed = ppd_jax.fit(logs.planted(), tmp_path / "run", **logs.tiny(variant))
  np.testing.assert_equal(resumed.run.weights, unbroken.run.weights)


@pytest.mark.slow
def test_twenty_kills_end_in_the_same_weights(trained, tmp_path):
  unbroken, rng, run = trained("sasrec"), random.Random(0), tmp_path / "run"
  flags = processes.training("sasrec", checkpoint_seconds=0)
  mid_save = 0
  for kill in range(20):
    process = processes.start(tmp_path, **flags)
    if kill % 4:  # The others fall at any moment of starting or restoring.
      last = max(processes.saved_steps(run), default=0)
      processes.wait_for_step(process, run, last + 1)
    time.sleep(rng.uniform(0, 0.2 if kill % 4 else 5))
    process.kill()
    processes.finish(process, status=-signal.SIGKILL)
    mid_save += any(run.glob("checkpoints/train/*tmp*"))

  assert mid_save >= 3
  _assert_resumes_to(unbroken, tmp_path, "sasrec")


def test_a_failed_write_is_named_and_keeps_the_last_checkpoint(
  trained, tmp_path
):
  unbroken, run = trained("sasrec"), tmp_path / "run"
  flags = processes.training("sasrec", checkpoint_seconds=0)
  process = processes.start(tmp_path, **flags)
  processes.wait_for_step(process, run, 3)

  # From now on, no file of the process may pass 4 kB.
  resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, 4096))

  ((_, said),) = processes.finish(process, status=1)
  assert "Could not write a checkpoint" in said
  assert processes.saved_steps(run)[-1] >= 3
  _assert_resumes_to(unbroken, tmp_path, "sasrec")


def test_a_full_disk_is_seen_before_writing(trained, tmp_path, monkeypatch):
  unbroken, settings = trained("sasrec"), logs.tiny("sasrec")
  free = (types.SimpleNamespace(free=n) for n in [2**40, 2**40, 999])

  with monkeypatch.context() as patch:
    patch.setattr(shutil, "disk_usage", lambda _: next(free))
    with pytest.raises(ppd_jax.UserError, match="999 are free"):
      ppd_jax.fit(
        logs.planted(), tmp_path / "run", checkpoint_seconds=0, **settings
      )

  assert processes.saved_steps(tmp_path / "run") == [2]
  _assert_resumes_to(unbroken, tmp_path, "sasrec")
