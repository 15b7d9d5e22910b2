"""One self-contained HTML page for a run."""

from collections.abc import Mapping, Sequence

from ppd_jax import runs
from ppd_jax.data.summary import summarise
from ppd_jax.reports import accuracy, drawing, stories
from ppd_jax.serving.audience import Audience, as_ids
from ppd_jax.serving.recommender import Recommender

_TIMELINES = 3


def render(
  recommender: Recommender,
  *,
  titles: Mapping[str, str],
  users: Sequence[str] | None = None,
) -> str:
  """Returns the page, without the sections that do not apply to the run.

  Args:
    recommender: The run.
    titles: Item titles by id; an item without one shows its id.
    users: Whose timelines to draw. By default, a few with clear recent drift.
  """
  run = recommender.run
  # First, so that a mistyped user is refused before the slow part.
  timelines = _timelines(run, users, titles)
  return drawing.fill(
    "page.html",
    settings=run.config.flat(),
    data=summarise(run.store),
    training=run.metrics["train"],
    accuracy=accuracy.measure(run),
    stories=timelines,
    picked=users is None,
    titles=titles,
  )


def _timelines(
  run: runs.Run, users: Sequence[str] | None, titles: Mapping[str, str]
) -> list[stories.Story]:
  if users is None and not run.model.explains:
    return []
  histories, test = run.split.whole, run.split.test
  if test is not None and not run.config.run.test:
    # A timeline would otherwise show the test targets, and be picked on them.
    ends = histories.ends.copy()
    ends[test.users] = test.histories.ends
    histories = histories.between(histories.starts, ends)
  everyone = Audience(run.store.user_ids, histories)
  if users is None:
    chosen = stories.clearest(run, everyone, _TIMELINES)
  else:
    chosen, _ = everyone.only(as_ids(users))
  return stories.tell(run, chosen, titles)
