"""Runs the command line in other processes, on any number of CPU devices."""

import os
import socket
import subprocess
import sys
import time

from ppd_jax import files
from tests import logs


def start(folder, *arguments, devices=2, **flags):
  """Works in `folder`, where `store` is the planted log."""
  if not (folder / "store").exists():
    logs.planted().save(files.absolute(folder / "store"))
  command = [sys.executable, "-m", "ppd_jax.main", *arguments]
  return subprocess.Popen(
    [*command, *logs.as_flags(flags)],
    cwd=folder,
    env=os.environ
    | {
      "JAX_PLATFORMS": "cpu",
      "JAX_NUM_CPU_DEVICES": str(devices),
      "PYTHONPATH": os.pathsep.join(sys.path),
    },
    stdout=subprocess.PIPE,
    stderr=subprocess.PIPE,
    text=True,
  )


def training(variant, **changes):
  return {"data": "store", "workdir": "run"} | logs.tiny(variant) | changes


def free_port():
  with socket.create_server(("127.0.0.1", 0)) as free:
    return free.getsockname()[1]


def on_two_hosts(folder, *arguments, **flags):
  flags |= {"coordinator": f"127.0.0.1:{free_port()}", "num_hosts": 2}
  return [start(folder, *arguments, host_index=n, **flags) for n in range(2)]


def finish(*processes, status=0):
  """Returns each one's standard output and error."""
  try:
    printed = [process.communicate(timeout=400) for process in processes]
  finally:
    for process in processes:
      process.kill()
  assert [p.returncode for p in processes] == [status] * len(processes), printed
  return printed


def saved_steps(workdir):
  found = (workdir / "checkpoints" / "train").glob("*")
  return sorted(int(path.name) for path in found if path.name.isdigit())


def wait_for_step(process, workdir, step):
  while max(saved_steps(workdir), default=0) < step:
    assert process.poll() is None, process.communicate()
    time.sleep(0.005)
