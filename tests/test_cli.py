import csv
import io
import json
import pathlib
import subprocess
import sys

import pytest

from ppd_jax import files
from ppd_jax.cli import parsing
from ppd_jax.config import Config
from tests import logs

_ROOT = pathlib.Path(__file__).parent.parent


def _rows(text):
  return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def workdir(trained, workdirs):
  trained("ppd_bayes")
  return workdirs / "ppd_bayes"


def test_train_prints_results_and_writes_metrics_and_curves(
  cli, trained, tmp_path
):
  logs.planted().save(files.absolute(tmp_path / "store"))
  flagfile = tmp_path / "my.flags"
  flags = logs.as_flags(logs.tiny("sasrec") | {"epochs": 99})
  flagfile.write_text("# A comment.\n" + "\n".join(flags))

  done = cli(
    flagfile=flagfile,
    epochs=4,
    data=tmp_path / "store",
    workdir=tmp_path / "run",
  )

  saved = json.loads((tmp_path / "run" / "metrics.json").read_text())
  assert saved["test"] == trained("sasrec").metrics["test"]
  assert saved["data"] == logs.planted().counts
  assert saved["popularity"] == trained("popularity").metrics["test"]
  assert len(saved["train"]["epoch_seconds"]) == 4
  pairs = sum(len(items) - 3 for items in logs.planted_histories())
  assert saved["train"]["targets_per_epoch"] == pairs
  for name in ("test", "popularity"):
    assert f"{saved[name]['ndcg@10']:.4f}" in done.out
  assert "epoch 4" in done.err and "epoch 4" not in done.out
  (curves,) = (tmp_path / "run" / "tensorboard" / "train").iterdir()
  assert curves.read_bytes().count(b"validation_ndcg_at_10") == 4


def test_evaluate_says_when_the_model_loses_to_a_baseline(
  cli, trained, workdirs, tmp_path
):
  expected = trained("popularity").metrics

  done = cli(
    "evaluate", workdir=workdirs / "popularity", output=tmp_path / "m.json"
  )

  assert "popularity loses to the transitions baseline" in done.out
  assert (
    json.loads((tmp_path / "m.json").read_text())["test"] == expected["test"]
  )


@pytest.mark.parametrize("variant", ["ppd_bayes", "popularity"])
def test_evaluate_adds_the_splice_test(cli, trained, workdirs, variant):
  trained(variant)

  printed = cli("evaluate", "--splice", workdir=workdirs / variant).out

  assert "K=10" in printed
  assert ("plain" in printed) == (variant == "ppd_bayes")


def test_recommend_serves_new_histories_within_the_lists(
  cli, workdir, tmp_path
):
  (tmp_path / "new.csv").write_text("user,item,time\nann,i008,2\nann,i001,1\n")
  (tmp_path / "allow").write_text(
    '\ufeffi015\r\n\r\n "i020" \r\ni030\r\n', "utf-8"
  )
  (tmp_path / "block").write_text("i030\n")

  done = cli(
    "recommend",
    workdir=workdir,
    data=tmp_path / "new.csv",
    allow=tmp_path / "allow",
    block=tmp_path / "block",
  )

  listed = [(row["user"], row["rank"], row["item"]) for row in _rows(done.out)]
  assert listed == [("ann", "1", "i015"), ("ann", "2", "i020")]


def test_recommend_starts_from_the_whole_history(cli, workdir):
  following = (logs.planted_histories()[3][-1] + 7) % logs.ITEMS

  (row,) = _rows(cli("recommend", workdir=workdir, user="u003", k=1).out)

  assert row["item"] == f"i{following:03}"


def test_similar_ranks_other_items_by_cosine(cli, trained, workdir):
  vectors = trained("ppd_bayes").run.weights["params"]["items"]["inputs"]
  unit = vectors / (vectors**2).sum(1, keepdims=True) ** 0.5
  nearest = (-unit @ unit[5]).argsort()[1:4]

  rows = _rows(cli("similar", workdir=workdir, item="i005", k=3).out)

  assert [row["similar"] for row in rows] == [f"i{n:03}" for n in nearest]


def test_explain_lists_the_window_oldest_first(cli, workdir, tmp_path):
  history = logs.planted_histories()[0]
  assert len(history) > logs.MAX_LEN

  rows = [
    r for r in _rows(cli("explain", workdir=workdir).out) if r["user"] == "u000"
  ]

  assert list(rows[0]) == ["user", "position", "item", "drift", "relevance"]
  window = list(enumerate(history, start=1))[-logs.MAX_LEN :]
  assert [(int(r["position"]), int(r["item"][1:])) for r in rows] == window
  items = tmp_path / "items.csv"
  items.write_text(f"item,title\n{rows[-1]['item']},Café Kite\n", "cp1252")
  flags = {"workdir": workdir, "user": "u000", "items": items}
  assert "--items_encoding" in cli("explain", **flags, status=1).err
  assert "Café Kite" in cli("explain", **flags, items_encoding="cp1252").out


def test_report_writes_a_page(cli, trained, workdirs, tmp_path):
  score = trained("popularity").metrics["test"]["ndcg@10"]

  cli("report", workdir=workdirs / "popularity", output=tmp_path / "r.html")

  assert f"{score:.4f}" in (tmp_path / "r.html").read_text()


_TRAIN = "--data=simulated --workdir=run"


@pytest.mark.parametrize(
  ("arguments", "named"),
  [
    ("--workdir=run", "needs --data"),
    ("trian", "no command 'trian'"),
    (f"{_TRAIN} --epoch=3", "Did you mean --epochs"),
    (f"{_TRAIN} --epochs=many", "--epochs must be of type int"),
    (f"{_TRAIN} --epochs=0", "--epochs must be at least 1"),
    (f"{_TRAIN} --learning_rate=nan", "--learning_rate must be finite"),
    (f"{_TRAIN} epochs=3", "Unexpected argument 'epochs=3'"),
    (f"{_TRAIN} --test false", "Unexpected argument 'false'"),
    (f"{_TRAIN} --model=sasrc", "--model must be one of"),
    (f"{_TRAIN} --model=sasrec --clusters=3", "--clusters belongs to ppd_plus"),
    (f"{_TRAIN} --dim=15", "multiple of --num_heads"),
    (f"{_TRAIN} --protocol=loo", "leave_one_out"),
    (f"{_TRAIN} --test_from=0.95", "--protocol=temporal"),
    ("--data=simulated --workdir=s3://a/b", "local and gs://"),
    ("--flagfile=missing.flags", "missing.flags"),
    ("--data=missing.csv --workdir=run", "missing.csv"),
    ("stats --data=simulated --dim=3", "--dim is a flag of train"),
    ("recommend --workdir=run", "holds no run"),
    ("recommend --workdir=run --output=a.txt", "--output must end in"),
    ("recommend --workdir=run --allow=missing.txt", "missing.txt"),
  ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(
  cli, tmp_path, monkeypatch, arguments, named
):
  monkeypatch.chdir(tmp_path)

  failed = cli(*arguments.split(), status=1)

  assert named in failed.err
  assert not failed.out and not list(tmp_path.iterdir())


def test_help_fits_its_command(cli):
  train, recommend = (
    cli(name, "--help").out for name in ("train", "recommend")
  )

  assert "--epochs" in train and "--allow" not in train
  assert "--allow" in recommend and "--epochs" not in recommend


def test_help_and_flag_errors_do_not_wait_for_jax():
  script = (
    "import sys; from ppd_jax import main; main.main(['--help']);"
    "main.main(['--data=x', '--workdir=y', '--model=sasrec', '--clusters=2']);"
    "sys.exit('jax' in sys.modules or 'duckdb' in sys.modules)"
  )

  assert (
    subprocess.run([sys.executable, "-c", script], cwd=_ROOT).returncode == 0
  )


@pytest.mark.parametrize(
  "path",
  # The grids are for `tune`, whose tests check them.
  sorted(
    set(_ROOT.glob("launch/flags/**/*.flags"))
    - set(_ROOT.glob("launch/flags/grids/*"))
  ),
  ids=lambda path: path.stem,
)
def test_every_flagfile_is_valid(path, monkeypatch):
  monkeypatch.chdir(_ROOT)
  _, flags = parsing.parse([f"--flagfile={path}", "--data=x", "--workdir=y"])
  del flags["data"], flags["workdir"]

  assert flags and flags.items() <= Config.of(flags).flat().items()
