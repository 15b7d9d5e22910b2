"""Several hosts running one command: what they agree on, and who writes.

Every host must make the same calls, in the same order. With one host they cost
nothing.
"""

from collections.abc import Callable, Iterator
import contextlib
import hashlib
import json
import os
import signal
import sys
import threading
import time
from typing import Any

import jax
from jax.experimental import multihost_utils
import numpy as np

from ppd_jax.config import HostSettings
from ppd_jax.errors import UserError
from ppd_jax.parallel import startup


def join(settings: HostSettings) -> None:
  """Connects to the other hosts. It must come before any computation."""
  startup.prepare()
  # JAX's own service would swallow SIGTERM outside the training loop.
  jax.config.update("jax_enable_preemption_service", False)
  named: dict[str, Any] = {}
  if settings.coordinator:
    named = {
      "coordinator_address": settings.coordinator,
      "coordinator_bind_address": settings.coordinator,
      "num_processes": settings.num_hosts,
      "process_id": settings.host_index,
      "cluster_detection_method": "deactivate",
    }
  try:
    jax.distributed.initialize(**named)
  except ValueError as error:
    raise UserError(
      f"--distributed found no cluster ({error}) Name one with --coordinator, "
      "--num_hosts and --host_index."
    ) from None


def abandon() -> None:
  """Exits after an error. An orderly exit would wait for the other hosts."""
  if jax.distributed.is_initialized():
    sys.stderr.flush()
    time.sleep(2)  # Any that share the error get to report it.
    os._exit(1)


def is_first() -> bool:
  return jax.process_index() == 0


def anyone(*flags: bool) -> list[bool]:
  """For each flag, whether it is set on any host."""
  if jax.process_count() == 1:
    return list(flags)
  return multihost_utils.process_allgather(np.array(flags)).any(0).tolist()


def on_first[T](action: Callable[..., T], *arguments: Any) -> T:
  """Runs `action` on the first host, and gives all its JSON result or fault."""
  if jax.process_count() == 1:
    return action(*arguments)
  result = fault = None
  if is_first():
    try:
      result = action(*arguments)
    except (UserError, OSError) as error:
      fault = str(error)
  text = np.frombuffer(json.dumps([result, fault]).encode(), np.uint8)
  length = int(multihost_utils.broadcast_one_to_all(len(text)))
  text = multihost_utils.broadcast_one_to_all(np.resize(text, length))
  shared, fault = json.loads(text.astype(np.uint8).tobytes())
  if fault is not None:
    raise UserError(fault)
  return shared


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
  """For work that each host does alone, such as reading its copy of the log."""
  try:
    yield
  except UserError, OSError:
    anyone(True)
    raise
  if anyone(False)[0]:
    raise UserError("Another host has failed. Its output says why.")


def require_same(what: str, value: Any) -> None:
  digest = hashlib.sha256(json.dumps(value).encode()).hexdigest()
  if anyone(digest != on_first(lambda: digest))[0]:
    raise UserError(f"The hosts differ in {what}. Give each the same command.")


@contextlib.contextmanager
def catching_sigterm() -> Iterator[threading.Event]:
  """Turns SIGTERM into an event, on the one thread that Python allows to."""
  caught = threading.Event()
  with contextlib.ExitStack() as stack:
    if threading.current_thread() is threading.main_thread():
      before = signal.signal(signal.SIGTERM, lambda *_: caught.set())
      stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
    yield caught
