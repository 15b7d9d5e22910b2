"""The manual's examples run, and its links lead somewhere."""

import pathlib
import re

import pytest

from ppd_jax.models import registry
from tests import logs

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
