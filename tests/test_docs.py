"""The manual's examples run, and its links lead somewhere."""

import os
import pathlib
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ppd_jax.models import registry
from tests import logs, processes

_ROOT = pathlib.Path(__file__).parent.parent
_PAGES = sorted([*_ROOT.glob("*.md"), *_ROOT.glob("docs/*.md")])


def test_the_example_of_a_new_model_learns(tmp_path, monkeypatch):
  page = (_ROOT / "docs/new_model.md").read_text()
  module, script = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
  (tmp_path / "fading.py").write_text(module)
  monkeypatch.syspath_prepend(tmp_path)
  monkeypatch.setattr(registry, "MODELS", dict(registry.MODELS))
  names = {"events": logs.planted()}

  exec(script, names)

  assert names["fitted"].metrics["test"]["hr@1"] > 0.9


@pytest.mark.parametrize("page", _PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
  for name, anchor in re.findall(
    r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()
  ):
    text = (page.parent / name if name else page).read_text()
    headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
    anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    assert not anchor or anchor in anchors


@pytest.mark.slow
def test_the_production_page_runs(tmp_path):
  rng = np.random.default_rng(0)
  codes = np.array(["85123A", "71053", *(f"p{n}" for n in range(40))])
  orders = pd.DataFrame(
    {
      "Customer ID": rng.integers(200, size=3000),
      "SKU": rng.choice(codes[:-1], 3000),
      "Date": pd.Timestamp("2024-03-01")
      + pd.to_timedelta(np.arange(3000), "h"),
      "Quantity": rng.integers(-1, 9, 3000),
    }
  )
  orders[:2800].to_csv(tmp_path / "orders.csv", index=False)
  orders[2800:].to_csv(tmp_path / "tuesday.csv", index=False)
  products = {
    "SKU": codes,
    "Title": "A " + codes,
    "Category": np.arange(42) % 4,
  }
  pd.DataFrame(products).to_csv(tmp_path / "products.csv", index=False)
  page = (_ROOT / "docs/production.md").read_text()
  script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
  (python,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
  script = script.replace("8000", str(processes.free_port()))
  path = (
    f"{pathlib.Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
  )

  printed = subprocess.check_output(
    ["bash", "-ec", f'{script}python -c "$0"', python],
    cwd=tmp_path,
    env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
    text=True,
  )

  assert '"source":"model","unknown_items":[]' in printed
  assert "previous_run" in printed and printed.endswith("(2, 42)\n")
  assert len(pd.read_parquet(tmp_path / "top.parquet")) == 200 * 10
