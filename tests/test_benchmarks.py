import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from benchmarks import pages, processes
from benchmarks.speed import flops, rounds
from ppd_jax.errors import UserError


def test_products_are_counted_through_jit_and_scan():
  def program(x, w):
    first = jax.jit(jnp.matmul)(x, w)  # 2 * (3 * 7) * 5
    square = jnp.ones((7, 7))  # Four times 2 * (3 * 7) * 7
    return jax.lax.scan(lambda h, _: (h @ square, None), first, length=4)

  traced = jax.make_jaxpr(program)(jnp.ones((3, 5)), jnp.ones((5, 7)))

  assert flops.of_program(traced.jaxpr) == 210 + 1176


def test_figures_keep_three_digits():
  shown = map(rounds.figure, (0.126, 1.234, 12.34, 123.4, 12345.6))
  assert list(shown) == ["0.13", "1.23", "12.3", "123", "12,346"]


def test_a_page_changes_only_between_the_named_marks(tmp_path):
  page = tmp_path / "page.md"
  other = "<!-- b -->\nkept\n<!-- end -->\n"
  page.write_text(f"A\n<!-- a -->\nold\n<!-- end -->\n{other}")

  pages.fill(page, "a", "new \\1\n")

  assert (
    page.read_text() == f"A\n<!-- a -->\n\nnew \\1\n\n<!-- end -->\n{other}"
  )
  with pytest.raises(UserError, match="no <!-- c -->"):
    pages.fill(page, "c", "new")


def test_a_failed_command_gives_no_timing():
  with pytest.raises(UserError, match="broken"):
    processes.cost([sys.executable, "-c", "raise SystemExit('broken')"])


@pytest.mark.slow
def test_the_benchmark_times_and_profiles_a_model():
  command = "-m", "benchmarks.speed", "models", "--logs=0.02x", "--only=sasrec"

  printed = subprocess.check_output([sys.executable, *command], text=True)

  header, _, row = (
    line.split(" | ") for line in printed.splitlines() if line.startswith("|")
  )
  cells = dict(zip(header, row, strict=True))
  assert float(cells["ms a step"].replace(",", "")) > 0
  assert 0 < int(cells["Time in products"].rstrip("%")) < 100
