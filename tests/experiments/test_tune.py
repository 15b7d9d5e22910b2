import json
import math
import pathlib
import subprocess
import sys
import types
from xml.etree import ElementTree

import pytest

import ppd_jax
from ppd_jax import files
from ppd_jax.cli import parsing
from ppd_jax.config import Config
from ppd_jax.data.profile import Profile
from ppd_jax.evaluation import metrics
from ppd_jax.experiments import journal, space
from ppd_jax.experiments.plan import Plan
from ppd_jax.models import registry
from ppd_jax.training import pipeline
from tests import logs

_ROOT = pathlib.Path(__file__).parent.parent.parent
_SVG = "{http://www.w3.org/2000/svg}"
_EPOCHS = 6


@pytest.fixture
def trainer(monkeypatch):
  """Stands in for training, with scores that peak at a rate of 0.01."""
  fake = types.SimpleNamespace(calls=[], epochs_left=math.inf)

  def train(store, folder, values, on_epoch):
    fake.calls.append(values)
    rate = Config.of(values).train.learning_rate
    if rate >= 1:
      raise ppd_jax.UserError("The loss became NaN.")
    peak = 1 / (1 + abs(math.log10(rate / 0.01))) + values.get("dim", 0) / 1000
    for epoch in range(1, _EPOCHS + 1):
      fake.epochs_left -= 1
      if fake.epochs_left < 0:
        raise KeyboardInterrupt
      on_epoch(epoch, peak * epoch / _EPOCHS)
    scores = {"users": 1, "ndcg@10": peak, "hr@10": 1 - peak, "mrr": 0.0}
    training = {"seconds": 1.0, "curves": [], "best_epoch": _EPOCHS}
    training["cut_short"] = False
    return types.SimpleNamespace(
      metrics={"validation": scores, "train": training}
    )

  monkeypatch.setattr(pipeline, "train", train)
  return fake


def _tune(workdir, **settings):
  settings = {"model": "sasrec", "epochs": _EPOCHS} | settings
  return ppd_jax.tune(logs.planted(), workdir, **settings)


def _search(workdir, **settings):
  pytest.importorskip("optuna")
  asked = {"search": "learning_rate=0.0001..0.5", "trials": 12}
  return _tune(workdir, **asked | settings)


def test_a_grid_resumes_never_tests_and_writes_a_working_flagfile(
  cli, trained, tmp_path, monkeypatch
):
  expected = trained("sasrec").metrics
  monkeypatch.chdir(tmp_path)
  events = [
    f"u{user:03},i{item:03},buy"
    for user, items in enumerate(logs.planted_histories())
    for item in items
  ]
  lines = ["user,item,kind", *events, "u000,i000,view"]
  pathlib.Path("log.csv").write_text("\n".join(lines))
  flags = logs.tiny("sasrec") | {
    "data": "log.csv",
    "where": "kind = 'buy'",
    "workdir": "study",
    "grid": "learning_rate=0.0001,0.02",
    "checkpoint_seconds": 1000,
  }
  evaluate, targets = metrics.evaluate, []

  def spy(ranker, scorer, held_out, **rest):
    targets.append(held_out.targets.pairs()[1].tolist())
    saved = json.loads(pathlib.Path("study/study.json").read_text())["trials"]
    if len(saved) == 2 and len(saved[1]["curve"]) == 1 and "killed" not in done:
      done.add("killed")
      raise KeyboardInterrupt
    return evaluate(ranker, scorer, held_out, **rest)

  done = set()
  with monkeypatch.context() as patch:
    patch.setattr(metrics, "evaluate", spy)
    cli("tune", **flags, status=130)
    resumed = cli("tune", **flags)

  assert "Trial 0" not in resumed.err
  assert f"{expected['validation']['ndcg@10']:.4f}" in resumed.out
  validation = [each[-2] for each in logs.planted_histories()]
  assert targets and all(each == validation for each in targets)

  monkeypatch.chdir(tmp_path.parent)
  tested = cli(flagfile=tmp_path / "study" / "best.flags")

  assert "epoch" not in tested.err
  best = ppd_jax.load(tmp_path / "study" / "trials" / "001")
  assert best.metrics["test"] == expected["test"]


def test_a_search_starts_from_the_defaults_and_prunes_losers(trainer, tmp_path):
  study = _search(tmp_path)

  assert study.trials[0].settings == {"learning_rate": 0.005}
  assert 0.005 < study.best.settings["learning_rate"] < 0.02
  pruned = [trial for trial in study.trials if trial.state == "pruned"]
  assert pruned
  for trial in pruned:
    # The stand-in's curves never cross, so a loser goes at the first chance.
    earlier = [t.curve[1] for t in study.complete if t.number < trial.number]
    assert len(trial.curve) == _EPOCHS / 3 and len(earlier) >= 4
    assert sum(score > trial.curve[1] for score in earlier) >= len(earlier) / 2
  assert len(_search(tmp_path / "all", prune=False).complete) == 12


def test_an_interrupted_search_ends_as_an_unbroken_one(trainer, tmp_path):
  whole = _search(tmp_path / "whole")
  for trainer.epochs_left in (2, 30):
    with pytest.raises(KeyboardInterrupt):
      _search(tmp_path / "broken", trials=10)
  trainer.epochs_left = math.inf

  assert _search(tmp_path / "broken").trials == whole.trials
  with pytest.raises(ppd_jax.UserError, match=r"--seed \(auto and 1\)"):
    _search(tmp_path / "broken", seed=1)
  with pytest.raises(ppd_jax.UserError, match="of other data"):
    _search(tmp_path / "broken", sample_users=200)


def test_a_search_repeats_nothing_and_outlives_a_failure(trainer, tmp_path):
  study = _search(tmp_path, search={"learning_rate": [0.1, 1, 0.01]})

  assert sorted(c["learning_rate"] for c in trainer.calls) == [0.01, 0.1, 1]
  assert "failed: The loss became NaN." in str(study)
  assert "--learning_rate=0.01\n" in study.flagfile.read_text()
  with pytest.raises(ppd_jax.UserError, match=r"Every trial failed.*NaN"):
    _tune(tmp_path / "lost", grid="learning_rate=1,2")


def test_a_grid_draws_a_line_a_model_and_may_grow(trainer, tmp_path):
  grid = {"model": ["sasrec", "ppd_plus"], "dim": [16, 64]}
  _tune(tmp_path, grid=grid, clusters=3, learning_rate=0.01)
  assert [call.get("clusters") for call in trainer.calls] == [None, None, 3, 3]

  grid["dim"].append(32)
  study = _tune(tmp_path, grid=grid, clusters=3, learning_rate=0.01)

  assert [call["dim"] for call in trainer.calls[4:]] == [32, 32]
  chart = ElementTree.parse(tmp_path / "study.svg")
  first, _ = chart.iter(f"{_SVG}polyline")
  places = [map(float, xy.split(",")) for xy in first.get("points").split()]
  x, y = zip(*places, strict=True)
  # The stand-in's score is linear in the width.
  assert x[0] < x[1] < x[2] and y[0] > y[1]
  assert y[1] - y[2] == pytest.approx(2 * (y[0] - y[1]), abs=0.05)
  assert "model=ppd_plus" in (tmp_path / "study.html").read_text()
  assert f"--data={study.best_workdir}/store\n" in study.flagfile.read_text()


def test_the_first_metric_picks_the_winner(trainer, tmp_path):
  study = _tune(tmp_path, grid="learning_rate=0.01,0.1", metrics="hr@10")

  assert study.best.settings == {"learning_rate": 0.1}


def test_a_study_in_use_is_refused(trainer, tmp_path):
  with (
    journal.claim(files.absolute(tmp_path), "", {}),
    pytest.raises(ppd_jax.UserError, match="Another process"),
  ):
    _tune(tmp_path, grid="dim=16")


def test_default_ranges_scale_the_distance_to_the_bounds():
  start = Config.of({"model": "ppd_plus", "dropout": 0.5, "num_blocks": 1})

  found = space.default(start, given={"weight_decay": 0.05})

  assert found["learning_rate"] == space.Range(0.00167, 0.015)
  assert found["dropout"] == space.Range(0.25, 0.75)  # Odds of 1/3 and 3.
  assert found["fuzzifier"] == space.Range(1.03, 1.3)
  assert found["dim"] == [32, 64, 128] and found["num_blocks"] == [1, 2]
  assert not {"weight_decay", "lookahead", "max_len", "loss"} & found.keys()


@pytest.mark.parametrize("model", sorted(set(registry.MODELS) - {"popularity"}))
def test_every_model_has_a_valid_space_around_its_defaults(model):
  data = Profile(
    users=1000, items=900, events=20_000, typical_length=20, repeat_rate=0
  )
  defaults = Config.of({"model": model}).chosen_for(data) | {"model": model}
  start = Config.of(defaults)

  found = space.default(start, given={})

  assert {"learning_rate", "dim", "dropout"} <= found.keys()
  for name, values in found.items():
    assert start.flat()[name] in values
    ends = values if isinstance(values, list) else (values.low, values.high)
    for value in ends:
      Config.of(defaults | {name: value})


@pytest.mark.parametrize(
  "path",
  sorted(_ROOT.glob("launch/flags/grids/*.flags")),
  ids=lambda path: path.stem,
)
def test_every_point_of_a_papers_grid_is_valid(path, monkeypatch):
  monkeypatch.chdir(_ROOT)
  _, flags = parsing.parse(["tune", f"--flagfile={path}"])
  assert flags.pop("workdir") == f"runs/grids/{path.stem}"
  del flags["data"]
  flags.pop("metrics", None)

  plan = Plan.of(None, flags.pop("grid"), flags)

  configs = [Config.of(plan.settings_at(p)) for p in space.points(plan.asked)]
  assert len(set(configs)) >= 3


@pytest.mark.parametrize(
  ("arguments", "named"),
  [
    ("--test=true", "never reads the test split"),
    ("--protocol=none", "holds nothing out"),
    ("--model=popularity", "no settings to tune"),
    ("--search=dropuot=0.1,0.2", "Did you mean --dropout"),
    ("--search=dropout:0.1", "Write NAME=A,B,C"),
    ("--search=dropout=0.5..0.1", "not a range"),
    ("--search=dropout=0..1", "--dropout must be below 1"),
    ("--search=hazard", "List some"),
    ("--grid=dim=16,big", "--dim must be of type int"),
    ("--grid=dim=16,15", "multiple of --num_heads"),
    ("--grid=dim=16..64", "needs a list"),
    ("--grid=clusters=2,4", "--clusters belongs to"),
    ("--grid=min_count=1,5", "cannot be searched"),
    ("--grid=dim=16 --trials=3", "neither --search nor --trials"),
  ],
)
def test_a_mistake_is_named_before_anything_is_written(
  cli, tmp_path, arguments, named
):
  logs.planted().save(files.absolute(tmp_path / "store"))
  flags = {"data": tmp_path / "store", "workdir": tmp_path / "study"}

  failed = cli("tune", *arguments.split(), **flags, status=1)

  assert named in failed.err and not flags["workdir"].exists()


def test_only_a_search_needs_optuna(trainer, tmp_path, monkeypatch):
  monkeypatch.setitem(sys.modules, "optuna", None)
  monkeypatch.delitem(sys.modules, "ppd_jax.experiments.sampler", raising=False)

  assert len(_tune(tmp_path / "grid", grid="dim=16,32").complete) == 2
  with pytest.raises(ppd_jax.UserError, match=r"\.\[tune\]"):
    _tune(tmp_path / "search")


def test_help_and_flag_errors_do_not_wait_for_jax():
  script = (
    "import sys; from ppd_jax.main import main; main(['compare', '--help']);"
    "main(['compare', 'a', '--output=x']); main(['tune', '--help']);"
    "main(['tune', '--data=x', '--workdir=y', '--grid=dims=1']);"
    "sys.exit('jax' in sys.modules or 'optuna' in sys.modules)"
  )

  assert not subprocess.run(
    [sys.executable, "-c", script], cwd=_ROOT
  ).returncode
