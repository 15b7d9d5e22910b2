"""One table of results, for a terminal, Markdown, LaTeX or a program."""

from collections.abc import Callable, Sequence
import csv
import dataclasses
import io
import os
import re
from typing import Any

from rich import cells
from rich.text import Text

from ppd_jax import files
from ppd_jax.errors import UserError
from ppd_jax.terminal import printable

ENDINGS = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".txt": "text"}

# An underscore inside a word, as in ppd_plus, is not emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
  {character: f"\\{character}" for character in "&%$#_{}"}
  | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # The \\ that ends the row before would take these as its own.
    "[": "{[}",
    "*": "{*}",
  }
)


class Bold(str):
  """The text of a cell that is to stand out."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
  """Plain text throughout: each format escapes what it would act on.

  Attributes:
    title: One line, above the table.
    header: The columns' names.
    rows: Their cells.
    labels: How many columns are words, set left. The rest are set right.
    notes: Sentences below the table.
  """

  title: str
  header: Sequence[str]
  rows: Sequence[Sequence[str]]
  labels: int = 1
  notes: Sequence[str] = ()

  def text(self) -> Text:
    """Aligned by hand, as a rich table would fold numbers to fit the screen."""
    rows = self._escaped(printable, Bold)
    widths = [max(map(cells.cell_len, c)) for c in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [Text(printable(self.title)), Text()]
    for row in rows:
      line = Text()
      for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
        part = Text(cell, "bold" if isinstance(cell, Bold) else "")
        part.align("left" if column < self.labels else "right", width)
        line.append(part).append("  ")
      line.rstrip()
      lines.append(line)
    if self.notes:
      lines += [Text(), *(Text(printable(note)) for note in self.notes)]
    return Text("\n").join(lines)

  def markdown(self) -> str:
    rows = self._escaped(_as_markdown, "**{}**".format)
    rows.insert(1, [{"l": "---", "r": "---:"}[side] for side in self._sides])
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    notes = "\n".join(map(_as_markdown, self.notes))
    return f"{_as_markdown(self.title)}\n\n{body}\n\n{notes}".rstrip() + "\n"

  def latex(self) -> str:
    header, *rows = (
      " & ".join(row) + r" \\"
      for row in self._escaped(_as_latex, r"\textbf{{{}}}".format)
    )
    caption = " ".join(map(_as_latex, [self.title, *self.notes]))
    lines = [
      r"% Needs \usepackage{booktabs}.",
      r"\begin{table}",
      r"\centering",
      rf"\caption{{{caption}}}",
      rf"\begin{{tabular}}{{{self._sides}}}",
      r"\toprule",
      header,
      r"\midrule",
      *rows,
      r"\bottomrule",
      r"\end{tabular}",
      r"\end{table}",
    ]
    return "\n".join(lines) + "\n"

  @property
  def _sides(self) -> str:
    return ("l" * self.labels).ljust(len(self.header), "r")

  def _escaped(
    self, escape: Callable[[str], str], bold: Callable[[str], str]
  ) -> list[list[str]]:
    return [
      [bold(escape(c)) if isinstance(c, Bold) else escape(c) for c in row]
      for row in (self.header, *self.rows)
    ]


class Tabulated:
  """A result that shows itself as a table, in a notebook too."""

  def table(self) -> Table:
    raise NotImplementedError

  def records(self) -> list[dict[str, Any]]:
    """The rows as unrounded values, for `pandas.DataFrame` and the like."""
    raise NotImplementedError

  def text(self) -> str:
    return self.table().text().plain + "\n"

  def markdown(self) -> str:
    return self.table().markdown()

  def latex(self) -> str:
    return self.table().latex()

  def csv(self) -> str:
    records, out = self.records(), io.StringIO()
    writer = csv.DictWriter(out, list(records[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return out.getvalue()

  def render(self, format: str) -> str:
    return {
      "text": self.text,
      "markdown": self.markdown,
      "latex": self.latex,
      "csv": self.csv,
    }[format]()

  def save(self, path: str | os.PathLike[str]) -> None:
    """Writes the table, as .md, .tex, .csv or .txt by the path's ending."""
    target = files.absolute(path)
    if (format := ENDINGS.get(target.suffix.lower())) is None:
      raise UserError(f"The file must end in {' or '.join(ENDINGS)}: {path}")
    with files.replacing(target) as file:
      file.write(self.render(format).encode())

  def __repr__(self) -> str:
    return self.text().rstrip()

  def _repr_markdown_(self) -> str:
    return self.markdown()


def metric_name(key: str) -> str:
  return key.upper().replace("SAMPLED_", "Sampled ")


def duration(seconds: float, cut_short: bool = False) -> str:
  if cut_short:
    return f"{duration(seconds)}, cut short"
  if seconds < 100:
    return f"{seconds:.0f} s"
  if seconds < 6000:
    return f"{seconds / 60:.1f} min"
  return f"{seconds / 3600:.1f} h"


def _as_markdown(text: str) -> str:
  return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def _as_latex(text: str) -> str:
  # Two hyphens would be set as one dash.
  return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))
