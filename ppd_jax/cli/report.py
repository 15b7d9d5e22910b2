"""`report`: writes one HTML page about a run."""

import ppd_jax
from ppd_jax import files
from ppd_jax.cli import inputs, outputs
from ppd_jax.reports import page


def run(
  workdir: str,
  user: str | None = None,
  users: str | None = None,
  output: str | None = None,
  items: str | None = None,
  items_encoding: str | None = None,
) -> None:
  outputs.check_ending(output, ".html")
  chosen = inputs.chosen_users(user, users)
  recommender = ppd_jax.load(workdir)
  titles = inputs.titles(recommender, items, items_encoding)
  html = page.render(recommender, titles=titles, users=chosen)
  path = files.absolute(output or files.absolute(workdir) / "report.html")
  with files.replacing(path) as file:
    file.write(html.encode())
  print(path)
