"""The HTML page and the terminal timeline."""

import dataclasses
import html.parser
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.console import Console

import ppd_jax
from ppd_jax.config import Config
from ppd_jax.data.histories import Histories
from ppd_jax.errors import UserError
from ppd_jax.reports import accuracy, drawing, legends, page, stories, timeline
from ppd_jax.serving import audience
from ppd_jax.serving.recommender import Recommender
from tests import logs

HOSTILE = '<script>"&[bold]:smile:\x1b[2J\x9b\u202e'
SPELLED_OUT = r'<script>"&[bold]:smile:\x1b[2J\x9b\u202e'


class Page(html.parser.HTMLParser):
  """A page's tags, attribute names and text, as a browser would read them."""

  def __init__(self, recommender, titles=None, **options):
    super().__init__()
    self.tags, self.attributes, self._pieces = set(), set(), []
    self.feed(page.render(recommender, titles=titles or {}, **options))
    self.text = " ".join("".join(self._pieces).split())

  def handle_starttag(self, tag, attrs):
    self.tags.add(tag)
    self.attributes.update(name for name, _ in attrs)
    self._pieces.append(" " * (tag in ("td", "th")))

  def handle_data(self, data):
    if self.lasttag != "style":
      self._pieces.append(data)


def printed(recommender, user, titles=None, **options):
  console = Console(file=io.StringIO(), width=160, color_system=None)
  console.print(
    timeline.in_terminal(recommender, user, titles=titles or {}, **options)
  )
  return console.file.getvalue()


def altered(recommender, *, store=None, **settings):
  """The same weights, with other settings or other fields of the store."""
  run = recommender.run
  return Recommender(
    dataclasses.replace(
      run,
      config=Config.of(run.config.flat() | settings),
      store=dataclasses.replace(run.store, **store or {}),
    )
  )


def story_of(recommender, user):
  run = recommender.run
  return stories.tell(run, audience.gather(run, [user], None, {}), {})[0]


def test_page_gives_the_numbers_of_the_run(trained):
  recommender = trained("ppd_bayes")
  saved = recommender.evaluate(splice=True)
  text = Page(recommender).text

  test = recommender.metrics["test"]
  assert f"Its test NDCG@10 is {test['ndcg@10']:.4f}," in text
  for label, row in {
    "This model": test,
    "Popularity": recommender.metrics["popularity"],
    "transitions": recommender.metrics["baselines"]["transitions"],
  }.items():
    cells = [rf"{row[m]:.4f} \S+ to \S+ " for m in ("ndcg@10", "hr@10", "mrr")]
    assert re.search(f"{label} {''.join(cells)}{row['coverage@10']:.0%}", text)
  assert len(saved["splice"]["spliced"]) == 3
  for row in saved["splice"]["spliced"]:
    assert (
      f"Last {row['k']} kept {row['users']} {row['model']:.4f} "
      f"{row['oracle']:.4f}"
    ) in text
  training = recommender.metrics["train"]
  loss = training["curves"][training["best_epoch"] - 1]["loss"]
  assert f"{loss:.4g} at the dot" in text
  assert "Drift (probability)" in text
  assert "--max_len=8" in text


def test_popularity_is_said_to_lose_and_gets_no_model_sections(trained):
  # On the ring, the last item fixes the next, so transitions are always right.
  text = Page(trained("popularity")).text

  assert "The model loses to a counting baseline." in text
  assert "1.0000 for the best baseline, item-to-item transitions" in text
  for section in ("Learning curves", "Drift timelines", "change of taste"):
    assert section not in text


@pytest.mark.parametrize(
  ("difference", "p", "verdict"),
  [
    (0.1, 0.01, "beats every counting baseline."),
    (0.1, 0.2, "is not clearly better than counting."),
    (0.0, 1.0, "only ties with a counting baseline."),
    (-0.1, 0.2, "loses to a counting baseline, though not clearly."),
  ],
)
def test_verdict_follows_the_paired_test(
  trained, monkeypatch, difference, p, verdict
):
  paired = {"difference": difference, "standard_error": 0.05, "p": p}
  monkeypatch.setattr(accuracy.significance, "paired_test", lambda *_: paired)

  assert f"The model {verdict}" in Page(trained("popularity")).text


def test_ppd_plus_is_labelled_with_its_own_quantities(trained):
  recommender = altered(trained("ppd_plus"), protocol="none")
  text = Page(recommender).text

  assert "accuracy is unknown" in text
  assert "Against the baselines" not in text
  assert "Centroid spread" in text
  for shown in (text, printed(recommender, "u001")):
    assert "(KL)" in shown
    assert "(0 or 1)" in shown
    assert "(probability)" not in shown


def test_an_unread_test_split_changes_nothing_on_the_page(trained):
  recommender = altered(trained("ppd_bayes"), test=False)
  store = recommender.run.store
  # Passing the test targets round keeps the log's summary as it is.
  items, last = np.array(store.items), store.offsets[1:] - 1
  items[last] = np.roll(items[last], 1)
  text = Page(recommender).text

  assert Page(altered(recommender, store={"items": items})).text == text
  validation = recommender.metrics["validation"]["ndcg@10"]
  assert f"Its validation NDCG@10 is {validation:.4f}," in text


def test_one_user_gets_no_false_certainty():
  store = logs.store_of([np.arange(4)], num_items=logs.ITEMS)
  text = Page(ppd_jax.fit(store, model="popularity")).text

  assert "0.0000 to 1.0000" in text
  assert "beats" not in text
  assert not re.search(r"\bnan\b", text)


def test_many_users_are_sampled_and_the_page_says_so(trained, monkeypatch):
  monkeypatch.setattr(accuracy, "_MOST_USERS", 100)

  text = Page(trained("popularity")).text

  assert "100 test users, a fixed sample of 301" in text


def test_ids_and_titles_stay_text(trained):
  store = trained("ppd_bayes").run.store
  ids = {"user_ids": HOSTILE + store.user_ids}
  ids["item_ids"] = HOSTILE + store.item_ids
  recommender = altered(trained("ppd_bayes"), store=ids, protocol="none")
  user = HOSTILE + "u001"
  titles = dict.fromkeys(ids["item_ids"], f"{HOSTILE} title")

  parsed = Page(recommender, titles, users=[user])

  assert not parsed.tags & {"script", "link", "img"}
  assert not parsed.attributes & {"src", "href"}
  for text in (parsed.text, printed(recommender, user, titles)):
    assert f"User {SPELLED_OUT}u001" in text
    assert f"{SPELLED_OUT} title" in text
    assert f"{SPELLED_OUT}i0" in text
    assert not set(text) & set("\x1b\x9b\u202e")
  svg = ElementTree.fromstring(
    drawing.fill("timeline.html", story=story_of(recommender, user))
  )
  assert svg[0].text.endswith(f"{SPELLED_OUT}u001")


def test_terminal_timeline_agrees_with_explain_and_recommend(trained):
  recommender = trained("ppd_bayes")
  # A walk round the ring that jumps once, and outgrows the window.
  walk = [0, 7, 14, 21, 28, 35, 42, 3, 10, 17]
  histories = {"ann": [f"i{item:03}" for item in walk]}

  text = printed(recommender, "ann", histories=histories)

  assert "(probability)" in text
  events = re.findall(r"(\d+) +(i\d+)\D+(\S+) +(\S+) *(< change)? *\n", text)
  assert events[: logs.MAX_LEN] == [
    (
      str(row["position"]),
      row["item"],
      f"{row['drift']:.2f}",
      f"{row['relevance']:.2f}",
      "< change" * (row["drift"] >= 0.5),
    )
    for row in recommender.explain(histories=histories).to_pylist()
  ]
  listed = re.findall(r"i\d+", text.partition("Recommended next")[2])
  assert (
    listed == recommender.recommend(histories=histories)["item"].to_pylist()
  )


def test_the_user_whose_taste_jumped_is_picked(trained):
  steady = (np.arange(20)[:, None] + 7 * np.arange(9)) % logs.ITEMS
  steady[13, -4:] = (steady[13, -4:] + 30) % logs.ITEMS
  histories = audience.Audience(np.arange(20), Histories.of_lists(steady))

  picked = stories.clearest(trained("ppd_bayes").run, histories, 1)

  assert picked.names.tolist() == [13]


@pytest.mark.parametrize(
  ("model", "user", "message"),
  [
    ("ppd_bayes", "nobody", "'nobody'"),
    ("popularity", "u001", "no account of drift"),
  ],
)
def test_a_timeline_that_cannot_be_drawn_is_refused(
  trained, model, user, message
):
  with pytest.raises(UserError, match=message):
    printed(trained(model), user)
  with pytest.raises(UserError, match=message):
    Page(trained(model), users=[user])


def test_groups_keep_equal_values_together():
  lengths = np.array([1, 1, 1, 1, 1, 1, 2, 3, 8, 9])
  model = np.array([1, 1, 1, 0, 0, 0, 1, 1, 0, 0.5])

  groups = accuracy.in_groups(lengths, model, 1 - model)

  assert [group[:3] for group in groups] == [(1, 1, 6), (2, 3, 2), (8, 9, 2)]
  assert [group.model.mean for group in groups] == [0.5, 1, 0.25]
  assert [group.baseline.mean for group in groups] == [0.5, 0, 0.75]


def test_divergences_are_marked_by_their_spread_unless_they_are_noise():
  legend = legends.legend_for(Config.of({"model": "ppd_plus"}))
  # Without the first: mean 2, standard deviation 2.
  drift = np.array([0.0, 1, 1, 5, 1])

  for scale in (1, 1e-3):
    assert np.flatnonzero(legend.changes(drift * scale)).tolist() == [3]
  assert not legend.changes(drift * 1e-7).any()


@pytest.mark.parametrize(
  ("values", "expected"),
  [
    ([3.7, 6.6], [3, 4, 5, 6, 7]),
    ([0.0], [0, 0.5]),
    ([-12, 25], [-20, -10, 0, 10, 20, 30]),
  ],
)
def test_axis_ticks_are_round_and_enclose_the_curve(values, expected):
  assert drawing.ticks(values) == expected
