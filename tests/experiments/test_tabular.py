import html
import re

from markdown_it import MarkdownIt
import pytest

from ppd_jax.evaluation import significance
from ppd_jax.reports import tabular


def _table(text):
  return tabular.Table(
    title="Title", header=["a", "b"], rows=[[text, tabular.Bold("1.5")]]
  )


@pytest.mark.parametrize(
  "text",
  [
    "a|b \\| c\\",
    "*a* **b** _c_ __d__ ~~e~~ `f` g_h_i",
    "[a](b) ![c](d) <b>e</b> &amp; <https://example.invalid>",
  ],
)
def test_a_markdown_parser_gives_back_the_text(text):
  parser = MarkdownIt().enable(["table", "strikethrough"])

  page = parser.render(_table(text).markdown())

  label, number = re.findall("<td[^>]*>(.*)</td>", page)
  assert "<" not in label and html.unescape(label) == text
  assert number == "<strong>1.5</strong>"


def test_latex_sets_special_characters_as_text():
  latex = _table("[5%] a_b & \\input{x} --#~").latex()

  assert (
    r"{[}5\%] a\_b \& \textbackslash{}input\{x\} -{}-\#\textasciitilde{} & "
    r"\textbf{1.5} \\"
  ) in latex.splitlines()


def test_the_terminal_table_lines_up_wide_and_control_characters():
  lines = _table("店\x1b\n").text().plain.splitlines()

  assert lines[2:] == ["a           b", "--------  ---", r"店\x1b\n  1.5"]


def test_holm_scales_by_rank_and_never_steps_down():
  adjusted = significance.holm([0.04, 0.01, 0.6, 0.03, 0.7])

  # Sorted, the values are multiplied by 5, 4, 3, 2 and 1.
  assert adjusted == pytest.approx([0.12, 0.05, 1, 0.12, 1])
  assert significance.holm([0.03, 0.02]) == pytest.approx([0.04, 0.04])
