"""Results as tables for the terminal."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.table import Table

from ppd_jax import terminal

_SHOWN = ("ndcg@10", "hr@10", "ndcg@20", "mrr", "coverage@10")
_SAMPLED = ("sampled_ndcg@10", "sampled_hr@10")


def show(
  title: str, header: Iterable[str], rows: Iterable[Iterable[Any]]
) -> None:
  table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD)
  for name in header:
    table.add_column(name, overflow="fold")
  for row in rows:
    table.add_row(*map(_cell, row))
  terminal.stdout.print(table)


def _cell(value: Any) -> str:
  if isinstance(value, float):
    return f"{value:.4f}"
  return "-" if value is None else terminal.printable(str(value))


def show_metrics(metrics: Mapping[str, Any]) -> None:
  """Shows the model beside the baselines, and says if it loses to one."""
  split = "test" if metrics["test"] else "validation"
  if not (own := metrics[split]):
    terminal.stdout.print("Nothing was held out, so there are no metrics.")
    return
  rows = {metrics["model"]: own} | metrics["baselines"]
  seen = "filtered" if metrics["filter_seen"] else "kept"
  title = (
    f"{split.title()}: {own['users']:,} users, {metrics['protocol']}, "
    f"seen items {seen}"
  )
  for heading, names in ((title, _SHOWN), ("Against 99 negatives", _SAMPLED)):
    if names[0] in own:
      lines = ([name, *(row[n] for n in names)] for name, row in rows.items())
      show(heading, ["", *names], lines)
  best = max(rows, key=lambda name: rows[name]["ndcg@10"])
  if best != metrics["model"]:
    terminal.stdout.print(
      f"{metrics['model']} loses to the {best} baseline on NDCG@10: "
      f"{own['ndcg@10']:.4f} against {rows[best]['ndcg@10']:.4f}.",
      soft_wrap=True,
    )


def show_splice(splice: Mapping[str, Any]) -> None:
  untouched = splice["untouched"]
  names = ["users", "model", "plain", "oracle", "recovery", "exact_cut", "auc"]
  if not splice["has_plain"]:
    names = [name for name in names if name not in ("plain", "recovery")]
  rows = {"untouched": untouched}
  rows |= {f"K={row['k']}": row for row in splice["spliced"]}
  lines = ([label, *map(row.get, names)] for label, row in rows.items())
  show("Splice test, NDCG@10", ["", *names], lines)
  if splice["has_plain"]:
    terminal.stdout.print(
      f"Untouched, model - plain is {untouched['difference']:+.4f} "
      f"(standard error {untouched['standard_error']:.4f}, "
      f"p = {untouched['p']:.2g})."
    )
