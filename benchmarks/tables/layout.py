"""Lays a table out as Markdown: our figures beside the paper's."""

from collections.abc import Mapping

from benchmarks.tables.cells import FROM_CURVES, Cell
from benchmarks.tables.definitions import DataSet, Definition, Row
from benchmarks.tables.measured import Result
from ppd_jax.reports import tabular


def markdown(table: Definition, results: Mapping[str, Result]) -> str:
  parts = [f"{table.title}\n"]
  if table.credit:
    parts[0] += f"Figures in brackets are from {table.credit}.\n"
  parts += [_one(table, data, results).markdown() for data in table.data]
  return "\n".join(parts)


def _one(
  table: Definition, data: DataSet, results: Mapping[str, Result]
) -> tabular.Table:
  rows, found = [], []
  for row in table.rows:
    cell = Cell.of(table, data, row)
    if result := results.get(cell.key):
      found.append(result)
    figures = _figures(table, data, row, result)
    rows.append([row.label, *figures, _training(cell, result)])
  header = ["System"]
  header += (FROM_CURVES.get(m, tabular.metric_name(m)) for m in table.metrics)
  if table.credit:
    header.append(f"{tabular.metric_name(table.main)}, ours / paper")
  title = f"{data.label}, {table.split} split"
  notes = []
  if len({result["data"]["digest"] for result in found}) > 1:
    notes.append(
      "These rows were not all trained on the same events, so they cannot be "
      "compared. Train the odd ones with --again."
    )
  elif found:
    counts = "{users:,} users, {items:,} items, {events:,} events"
    title += ": " + counts.format(**found[0]["data"])
  if machines := sorted({result["hardware"] for result in found}):
    notes.append(f"Trained on {' or '.join(machines)}.")
  return tabular.Table(
    title=f"{title}.", header=[*header, "Training"], rows=rows, notes=notes
  )


def _figures(
  table: Definition, data: DataSet, row: Row, result: Result | None
) -> list[str]:
  ours = result["scores"] if result else {}
  paper = dict(zip(table.metrics, row.paper.get(data.name, ()), strict=False))
  cells = [
    (f"{ours[name]:.4f}" if ours else "-")
    + (f" ({paper[name]:.4f})" if paper else "")
    for name in table.metrics
  ]
  if table.credit:
    both = ours and paper
    cells.append(f"{ours[table.main] / paper[table.main]:.1%}" if both else "")
  return cells


def _training(cell: Cell, result: Result | None) -> str:
  if result is None:
    return "not run"
  text = tabular.duration(result["seconds"], result["cut_short"])
  if epochs := result["epochs"]:
    text += " at" if result["cut_short"] else ","
    text += f" {epochs} epoch{'s' * (epochs != 1)}"
  return text if cell.gave(result) else f"{text}, with earlier flags"
