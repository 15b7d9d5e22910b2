"""One user's timeline, for a terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from ppd_jax.reports import stories
from ppd_jax.serving import audience
from ppd_jax.serving.recommender import Recommender
from ppd_jax.terminal import printable

_BAR_WIDTH = 13  # Also holds the heading "(probability)".


def in_terminal(
  recommender: Recommender,
  user: str,
  *,
  titles: Mapping[str, str],
  histories: Any = None,
  **reading: Any,
) -> RenderableType:
  """Lists a user's events with their drift, and then their recommendations.

  `histories` and further keywords are as for `Recommender.explain`.
  """
  run = recommender.run
  found = audience.gather(run, [user], histories, reading)
  (story,) = stories.tell(run, found, titles)
  return Group(
    Text(f"User {printable(story.user)}", "bold"),
    _events(story),
    Text(story.legend.meaning + "\n", "dim"),
    _recommendations(story),
  )


def _events(story: stories.Story) -> Table:
  legend = story.legend
  table = _table(
    "#",
    "Item",
    Column(legend.drift.replace(" ", "\n", 1), width=_BAR_WIDTH),
    Column(justify="right", no_wrap=True),
    Column(legend.relevance.replace(" ", "\n", 1), justify="right"),
    Column(no_wrap=True),
  )
  for event in story.events:
    colour = "yellow" if event.change else "blue"
    table.add_row(
      str(event.position),
      _label(event.item),
      ProgressBar(
        story.ceiling,
        event.drift,
        complete_style=colour,
        finished_style=colour,
      ),
      format(event.drift, legend.drift_format),
      format(event.relevance, legend.relevance_format),
      Text("< change" * event.change, colour),
      style="bold" if event.change else "dim" if event.relevance < 0.5 else "",
    )
  return table


def _recommendations(story: stories.Story) -> RenderableType:
  if not story.recommended:
    return Text("Nothing to recommend: this user has had every item.")
  table = _table("Rank", "Recommended next")
  for rank, item in enumerate(story.recommended, 1):
    table.add_row(str(rank), _label(item))
  return table


def _table(number: str, item: str, *others: Column) -> Table:
  return Table(
    Column(number, justify="right", no_wrap=True),
    Column(item, overflow="fold"),
    *others,
    box=box.SIMPLE_HEAD,
    show_edge=False,
    collapse_padding=True,
  )


def _label(item: stories.Item) -> Text:
  return Text(printable("  ".join(filter(None, item))))
