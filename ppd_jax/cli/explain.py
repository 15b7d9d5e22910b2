"""`explain`: writes each event's drift and relevance, or shows a timeline."""

from typing import Any

import ppd_jax
from ppd_jax import terminal
from ppd_jax.cli import inputs, outputs


def run(
  workdir: str,
  data: str | None = None,
  user: str | None = None,
  users: str | None = None,
  output: str | None = None,
  items: str | None = None,
  items_encoding: str | None = None,
  **reading: Any,
) -> None:
  outputs.check_ending(output)
  chosen = inputs.chosen_users(user, users)
  recommender = ppd_jax.load(workdir)
  titles = inputs.titles(recommender, items, items_encoding)
  if user is not None and output is None:
    from ppd_jax.reports import timeline

    terminal.stdout.print(
      timeline.in_terminal(
        recommender, user, titles=titles, histories=data, **reading
      )
    )
  else:
    table = recommender.stream_explanations(chosen, histories=data, **reading)
    outputs.write_table(table, output, titles)
