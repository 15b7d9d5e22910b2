import json
import pathlib
import shutil
import subprocess

import pytest

from benchmarks.tables import __main__ as tables
from benchmarks.tables import cells, definitions
import ppd_jax
from ppd_jax import main
from ppd_jax.config import Config
from tests import logs

_ROOT = pathlib.Path(__file__).parent.parent.parent
_TABLE = """
title = "A table."
credit = "a paper"
split = "test"
metrics = ["hr@10"]
main = "hr@10"
data = { shop = { label = "Shop" }, bar = { label = "Bar" } }

[rows.pop]
label = "Counting"
paper.shop = [0.5]

[rows.kept]
label = "Seen kept"
model = "pop"
flags = { filter_seen = false }
"""


@pytest.fixture
def rebuild(tmp_path, monkeypatch, capsys):
  """Runs the command in a small clone, and gives its output and trainings."""
  monkeypatch.chdir(tmp_path)
  (cells.FLAGS / "models").mkdir(parents=True)
  for name, text in {
    "shop": "--data=raw.csv\n--time_column=when\n--protocol=leave_one_out",
    "models/pop": "--model=popularity",
  }.items():
    (cells.FLAGS / f"{name}.flags").write_text(text)
  pathlib.Path("t.toml").write_text(_TABLE)
  histories = enumerate(logs.planted_histories())
  lines = (" ".join(map(str, [user, *items])) for user, items in histories)
  pathlib.Path("log.txt").write_text("\n".join(lines))
  trainings = []

  def here(command, stdout):
    trainings.append(command[3:])
    status = main.main(command[3:])
    capsys.readouterr()
    return subprocess.CompletedProcess(command, status)

  def call(*arguments, status=0, apart=False):
    trainings.clear()
    with monkeypatch.context() as patch:
      if not apart:
        patch.setattr(subprocess, "run", here)
        patch.setattr(cells, "hardware", lambda: "an abacus")
      assert tables.main(["t.toml", "--measured=m.json", *arguments]) == status
    return capsys.readouterr().out, list(trainings)

  return call


_ONE = ("--data=shop=log.txt", "--rows=pop")


def test_a_cell_trains_once_and_its_figure_outlives_the_run(rebuild):
  rebuild(*_ONE, apart=True)
  (workdir,) = pathlib.Path("runs/tables/shop").iterdir()
  score = ppd_jax.load(workdir).metrics["test"]["hr@10"]
  shutil.rmtree("runs")

  again, trainings = rebuild(*_ONE)
  whole, _ = rebuild("--print")

  line = f"| Counting | {score:.4f} (0.5000) | {score / 0.5:.1%} | 0 s |"
  assert line in again and line in whole and not trainings
  assert "Shop, test split: 301 users, 60 items" in whole
  assert whole.count("| not run |") == 3


def test_changed_flags_are_marked_and_then_trained_afresh(rebuild):
  rebuild(*_ONE)
  (cells.FLAGS / "shop_pop.flags").write_text(
    "--data=raw.csv\n--model=popularity\n--protocol=ppd"
  )

  assert "with earlier flags" in rebuild("--print")[0]
  table, (flags,) = rebuild(*_ONE, "--max_minutes=2")

  assert {"--protocol=ppd", "--max_minutes=2.0"} <= set(flags)
  assert "earlier" not in table
  assert len(rebuild(*_ONE, "--again")[1]) == 1
  assert len(list(pathlib.Path("runs/tables/shop").iterdir())) == 1


def test_a_failed_cell_does_not_stop_the_rest(rebuild):
  pathlib.Path("t.toml").write_text(_TABLE.replace("[rows.pop]", "[rows.lost]"))

  table, (flags,) = rebuild("--data=shop=log.txt", status=1)

  assert "| Counting | - (0.5000) |  | not run |" in table
  assert "--filter_seen=false" in flags
  assert list(json.loads(pathlib.Path("m.json").read_text())) == [
    "shop/pop+filter_seen=false"
  ]
  assert not rebuild("--rows=misspelt", status=1)[0]


def test_a_cell_cut_short_or_of_other_events_is_marked(rebuild):
  rebuild("--data=shop=log.txt")
  path = pathlib.Path("m.json")
  saved = json.loads(path.read_text())
  saved["shop/pop"] |= {"cut_short": True, "epochs": 7, "seconds": 2610}
  saved["shop/pop"]["data"]["digest"] = "another"
  path.write_text(json.dumps(saved))

  table, _ = rebuild("--print")

  assert "| 43.5 min, cut short at 7 epochs |" in table
  assert "not all trained on the same events" in table


@pytest.mark.parametrize("name", definitions.NAMES)
def test_every_cell_of_the_papers_tables_has_valid_flags(name, monkeypatch):
  monkeypatch.chdir(_ROOT)
  table = definitions.Definition.load(name)

  for row in table.rows:
    assert all(len(v) == len(table.metrics) for v in row.paper.values())
    assert row.paper.keys() in (set(), {data.name for data in table.data})
    for data in table.data:
      values = dict(cells.Cell.of(table, data, row).values)
      del values["data"]
      assert Config.of(values).run.test == (table.split == "test")
