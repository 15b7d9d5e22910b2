import csv
import io
import shutil
import statistics

import numpy as np
import pytest
from scipy import stats

import ppd_jax
from ppd_jax.evaluation import metrics
from tests import logs

_WEAK = logs.tiny("sasrec") | {"epochs": 1, "learning_rate": 0.001}


def _popularity(folder, events=None, **settings):
  settings = logs.tiny("popularity") | settings
  ppd_jax.fit(events or logs.planted(), folder, **settings)
  return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  """Two seeds of one system, the same at another rate, and popularity."""
  root = tmp_path_factory.mktemp("compared")
  for name, changes in {
    "seed0": {},
    "seed1": {"seed": 1},
    "slow": {"learning_rate": 0.0005},
  }.items():
    ppd_jax.fit(logs.planted(), root / name, **_WEAK | changes)
  _popularity(root / "pop")
  return root


def _hits(workdir):
  """Each user's HR@10 on their last event, by way of `recommend`."""
  ids = [[f"i{n:03}" for n in each] for each in logs.planted_histories()]
  before = {str(user): each[:-1] for user, each in enumerate(ids)}
  hits = np.zeros(len(ids))
  for row in ppd_jax.load(workdir).recommend(histories=before).to_pylist():
    hits[int(row["user"])] += row["item"] == ids[int(row["user"])][-1]
  return hits


def test_seeds_are_pooled_and_tests_agree_with_scipy(folder):
  hits = {path.name: _hits(path) for path in folder.iterdir()}
  seeds = [hits["seed0"], hits["seed1"]]

  found = ppd_jax.compare(folder, metrics="hr@10", against="popularity")

  assert [(row.name, row.model) for row in found.rows] == [
    ("pop", "popularity"),
    ("seed*", "sasrec learning_rate=0.001"),
    ("slow", "sasrec learning_rate=0.0005"),
  ]
  _, pooled, slow = found.records()
  means = [float(each.mean()) for each in seeds]
  assert pooled["hr@10"] == pytest.approx(statistics.mean(means))
  assert pooled["hr@10_sd"] == pytest.approx(statistics.stdev(means))
  assert pooled["hr@10_sd"] > 0 and slow["hr@10_sd"] is None
  raw = [
    stats.ttest_rel(each, hits["pop"]).pvalue
    for each in (np.mean(seeds, 0), hits["slow"])
  ]
  assert raw[0] < raw[1] / 2
  assert [pooled["p_holm"], slow["p_holm"]] == pytest.approx(
    [2 * raw[0], raw[1]], rel=1e-6, abs=0
  )


def test_testing_against_the_best_pays_for_every_pair(folder):
  found = ppd_jax.compare([folder / "pop", folder / "se*"], folder / "slow")

  pop, best, _ = found.records()
  assert found.reference == "seed*" and best["p"] is None
  assert pop["difference"] == pytest.approx(pop["ndcg@10"] - best["ndcg@10"])
  assert pop["p_holm"] == pytest.approx(3 * pop["p"], abs=0)
  assert "Holm-corrected for 3 comparisons" in str(found)


@pytest.mark.parametrize(
  "arguments",
  ["pop slow", "pop,slow/", "--workdir=pop --workdir=slow", "p* sl?w ./pop"],
)
def test_runs_are_named_in_any_usual_way(cli, folder, monkeypatch, arguments):
  monkeypatch.chdir(folder)

  done = cli("compare", *arguments.split(), format="csv")

  rows = csv.DictReader(io.StringIO(done.out))
  assert [row["run"] for row in rows] == ["pop", "slow"]


def test_the_output_follows_its_ending_and_a_copy_is_no_seed(
  cli, folder, tmp_path
):
  for name in ("a_1,[x]", "50%"):
    shutil.copytree(folder / "pop", tmp_path / name)
  score = ppd_jax.load(folder / "pop").metrics["test"]["ndcg@10"]
  names = [str(tmp_path / name) for name in ("a_1,[x]", "50%")]

  done = cli("compare", *names, format="markdown", output=tmp_path / "t.tex")

  assert rf"| a_1,\[x\] | popularity | **{score:.4f}** |" in done.out
  assert "| +0.0000 | 1.000 | 0 s |" in done.out
  assert r"50\% & popularity" in (tmp_path / "t.tex").read_text()


def test_an_unread_test_split_stays_unread(cli, folder, tmp_path, monkeypatch):
  untested = _popularity(tmp_path / "untested", test=False)
  evaluate, targets = metrics.evaluate, []

  def spy(ranker, scorer, held_out, **rest):
    targets.append(held_out.targets.pairs()[1].tolist())
    return evaluate(ranker, scorer, held_out, **rest)

  monkeypatch.setattr(metrics, "evaluate", spy)
  both = [str(folder / "slow"), str(untested)]

  assert cli("compare", *both).out.startswith("Validation: 301 users")
  assert "--test=false" in cli("compare", *both, "--test", status=1).err
  assert targets == 2 * [[each[-2] for each in logs.planted_histories()]]


@pytest.mark.parametrize(
  ("changes", "named"),
  [
    ({"protocol": "iocrec"}, "--protocol (leave_one_out and iocrec)"),
    ({"filter_seen": False}, "--filter_seen (true and false)"),
    ({"evaluation_seed": 3}, "--evaluation_seed (0 and 3)"),
    ({"sample_users": 300}, "users (301 and 300)"),
    (
      {"events": logs.store_of([h[::-1] for h in logs.planted_histories()])},
      "ids, times or order",
    ),
  ],
)
def test_unlike_runs_are_refused(cli, folder, tmp_path, changes, named):
  other = _popularity(tmp_path / "other", **changes)

  failed = cli("compare", str(folder / "pop"), str(other), status=1)

  assert named in failed.err and not failed.out


def test_a_glob_passes_over_an_unfinished_run(cli, folder, tmp_path):
  for name in ("done", "busy"):
    shutil.copytree(folder / "pop", tmp_path / name)
  (tmp_path / "busy" / "metrics.json").unlink()

  done = cli("compare", f"{tmp_path}/*")

  assert "busy" in done.err and "busy" not in done.out
  assert "not finished" in cli("compare", f"{tmp_path}/busy", status=1).err


@pytest.mark.parametrize(
  ("arguments", "named"),
  [
    ("", "Name their folders"),
    ("pop missing", "no folder missing"),
    ("x*", "no finished run in x*"),
    ("pop --metrics=sampled_mrr", "no metric 'sampled_mrr'"),
    (". --against=sasrec", "pop, seed*, slow"),
    ("pop --output=t.pdf", "must end in .md"),
  ],
)
def test_a_mistake_is_named(cli, folder, monkeypatch, arguments, named):
  monkeypatch.chdir(folder)

  assert named in cli("compare", *arguments.split(), status=1).err
