"""Two CPU devices, a private compilation cache, and tiny trained runs."""

import functools
import os
import pathlib

import pytest

# Set before JAX loads, and inherited by the commands that tests start.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault(
  "JAX_COMPILATION_CACHE_DIR",
  str(pathlib.Path(__file__).parent.parent / ".pytest_cache" / "compiled"),
)
# The models here are tiny, so compiling takes far longer than running. Some
# tests compare bits, which a GPU repeats only when asked to.
os.environ.setdefault(
  "XLA_FLAGS",
  "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
  "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false "
  "--xla_gpu_deterministic_ops=true",
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# On a GPU the workers share the card, and the oracles are exact in float32.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
  """Keeps tests that share a trained run on one worker."""
  for item in items:
    given = item.callspec.params if hasattr(item, "callspec") else {}
    group = given.get("variant") or given.get("model") or item.path.stem
    if item.get_closest_marker("slow") and "variant" not in given:
      group = item.name
    item.add_marker(pytest.mark.xdist_group(str(group)))


@pytest.fixture(scope="session")
def workdirs(tmp_path_factory):
  return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="session")
def trained(workdirs):
  """Gives a variant's run on the planted log, kept in `workdirs / variant`."""
  import ppd_jax
  from tests import logs

  @functools.cache
  def train(variant):
    return ppd_jax.fit(logs.planted(), workdirs / variant, **logs.tiny(variant))

  return train


@pytest.fixture(scope="session")
def real_data():
  if "PPD_JAX_DATA" not in os.environ:
    pytest.skip("PPD_JAX_DATA does not name a folder of real logs.")
  return pathlib.Path(os.environ["PPD_JAX_DATA"])


@pytest.fixture
def cli(capsys):
  """Runs the command line, checks its status, and gives `.out` and `.err`."""
  from ppd_jax import main
  from tests import logs

  def call(*arguments, status=0, **flags):
    capsys.readouterr()
    returned = main.main([*arguments, *logs.as_flags(flags)])
    printed = capsys.readouterr()
    assert returned == status, printed.err
    return printed

  return call
