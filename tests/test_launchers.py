"""The launchers, against stand-ins that record and carry out their calls."""

import os
import pathlib
import re
import shutil
import subprocess

import pytest
import yaml

_ROOT = pathlib.Path(__file__).parent.parent
_REQUIRED = {
  "tpu_vm": ["--zone=z-a", "--accelerator=v5litepod-16", "--runtime=v2"],
  "gke": ["--image=ppd:1", "--accelerator=tpu-v5p-slice", "--topology=2x2x4"],
  "slurm": ["--nodes=2", "--gpus_per_node=4"],
}
_AWKWARD = [
  "train",
  '--workdir=gs://bucket/two  spaces/it\'s "here" ',
  "--data=$(echo no) `echo no` $HOME $(HOME) $$ $$(HOME) \\ \\n & ; * ! %s",
  "--title=a: b # {c} [d]\n---\nEND\r\n\tcafé \x85\u2028\n",
  "~",
  "",
  "--dry_run",
]
_RECEIVED = ["-m", "ppd_jax.main", *_AWKWARD, "--distributed"]

# Each stand-in records its arguments. `next NAME DEFAULT` takes a line from a
# script of answers.
_PREAMBLE = r"""#!/usr/bin/env bash
printf '%s\0' "$#" "$@" >>"$STAGE/${0##*/}.calls"
next() {
  local answer
  [[ -s $STAGE/$1 ]] || { echo "$2"; return; }
  read -r answer <"$STAGE/$1"
  sed -i 1d "$STAGE/$1"
  echo "$answer"
}
"""
_STAND_INS = {
  "gcloud": r"""
case $4 in
  list)
    printf 'ppd-jax-other\tFAILED\n'
    state=$(next states ACTIVE)
    [[ -z $state ]] || printf 'ppd-jax\t%s\n' "$state" ;;
  scp) cp "$5" "$6" "$STAGE/host"; exit "$(next copies 0)" ;;
  ssh)
    cd "$STAGE/host"
    command=${!#}
    # As when the connection drops and gcloud sends the command again.
    [[ -z $REPEAT ]] || bash -c "${command#--command=}" >/dev/null &
    bash -c "${command#--command=}"
    status=$?
    wait
    exit $status ;;
esac""",
  "python3": 'mkdir -p tools/bin; cp "$STAGE/bin/uv" tools/bin',
  "uv": """
mkdir -p venv/bin; cp "$STAGE/bin/python" venv/bin
[[ $1 == venv ]] || exit "$(next installs 0)"
""",
  "kubectl": 'cat >"$STAGE/jobset.yaml"',
  "sbatch": """
cat >"$STAGE/batch.sh"
for flag; do [[ $flag != --chdir=* ]] || cd "${flag#*=}"; done
SLURM_JOB_ID=7 bash "$STAGE/batch.sh"
""",
  "srun": """
while [[ $1 == --* ]]; do shift; done
[[ -z $CANCEL ]] || kill -TERM $PPID
exec "$@"
""",
  "python": """
[[ -f launch/flags/demo.flags ]] || exit 99
echo "Training on [$JAX_LOCAL_DEVICE_IDS]."
exit "$(next statuses 0)"
""",
  "scontrol": "",
  "sleep": "",
}


class Stage:
  """A small clone and the stand-ins, under a path with spaces."""

  def __init__(self, path):
    self.path = path
    self.clone = path / "my clone"
    shutil.copytree(_ROOT / "launch", self.clone / "launch")
    for name in "README.md", "pyproject.toml", "setup.cfg":
      shutil.copy(_ROOT / name, self.clone)
    for folder in self.clone / "ppd_jax", path / "bin", path / "host":
      folder.mkdir()
    for name, body in _STAND_INS.items():
      (path / "bin" / name).write_text(_PREAMBLE + body)
      (path / "bin" / name).chmod(0o755)

  def answer(self, **scripts):
    for name, lines in scripts.items():
      (self.path / name).write_text("".join(f"{line}\n" for line in lines))

  def run(self, *command, status=0, cwd=None, **env):
    done = subprocess.run(
      command,
      cwd=cwd or self.path,
      env={
        "PATH": f"{self.path / 'bin'}:{os.environ['PATH']}",
        "HOME": str(self.path / "host"),
        "STAGE": str(self.path),
        "TMPDIR": str(self.path),
        "LANG": "C.UTF-8",
        **env,
      },
      stdin=subprocess.DEVNULL,
      capture_output=True,
      text=True,
      timeout=60,
    )
    assert done.returncode == status, done.stderr
    return done

  def launch(self, launcher, *options, **keywords):
    script = self.clone / "launch" / f"{launcher}.sh"
    options = [*_REQUIRED[launcher], *options]
    return self.run(script, *options, "--", *_AWKWARD, **keywords)

  def calls(self, name):
    file = self.path / f"{name}.calls"
    words = file.read_bytes().decode().split("\0")[:-1] if file.exists() else []
    calls = []
    while words:
      end = 1 + int(words[0])
      calls.append(words[1:end])
      words = words[end:]
    return calls

  def gcloud_actions(self):
    return [call[3] for call in self.calls("gcloud") if call[3] != "list"]

  def jobset(self):
    """Returns the specs of the JobSet, its Job and its pod."""
    spec = yaml.safe_load((self.path / "jobset.yaml").read_text())["spec"]
    job = spec["replicatedJobs"][0]["template"]["spec"]
    return spec, job, job["template"]["spec"]


@pytest.fixture
def stage(tmp_path):
  return Stage(tmp_path / "a stage")


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="No shellcheck.")
def test_the_scripts_and_the_batch_script_pass_shellcheck(stage):
  stage.run(
    stage.clone / "launch/slurm.sh", *_REQUIRED["slurm"], "--", "--data=a b"
  )
  scripts = [*stage.clone.glob("launch/*.sh"), stage.path / "batch.sh"]
  done = subprocess.run(
    ["shellcheck", "-x", *scripts], cwd=stage.clone, capture_output=True
  )
  assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("launcher", _REQUIRED)
def test_a_dry_run_calls_nothing(stage, launcher):
  assert "--distributed" in stage.launch(launcher, "--dry_run").stdout
  assert not list(stage.path.glob("*.calls"))


@pytest.mark.parametrize(
  ("launcher", "tool", "text"),
  [("gke", "kubectl", "jobset.yaml"), ("slurm", "sbatch", "batch.sh")],
)
def test_a_dry_run_prints_what_a_real_run_does(stage, launcher, tool, text):
  stage.launch(launcher, "--extra=--a=b c")
  submitted = (stage.path / text).read_text()

  printed = stage.launch(launcher, "--extra=--a=b c", "--dry_run").stdout
  stage.run("bash", "-c", printed)

  real, replayed = stage.calls(tool)
  assert real == replayed
  assert "--a=b c" in real
  assert (stage.path / text).read_text() == submitted


@pytest.mark.parametrize("launcher", _REQUIRED)
def test_help_shows_the_options(stage, launcher):
  shown = stage.run(stage.clone / f"launch/{launcher}.sh", "--help").stdout
  assert "\n  --dry_run " in shown
  assert "shellcheck" not in shown


@pytest.mark.parametrize(
  ("launcher", "option", "message"),
  [
    ("tpu_vm", "--dry-run", "Cannot read '--dry-run'"),
    ("tpu_vm", "--spot=false", "Cannot read '--spot=false'"),
    ("tpu_vm", "--zone", "Cannot read '--zone'"),
    ("tpu_vm", "--zone=", "--zone is required"),
    ("gke", "--data=store", "arguments of ppd-jax after --"),
    ("gke", "--name=My_Run", "--name must be"),
    ("gke", "--topology=16", "--topology must be"),
    ("gke", "--chips_per_host=3", "does not divide"),
    ("gke", "--node_selector=spot", "--node_selector must be"),
    ("slurm", "--nodes=0", "--nodes must be"),
    ("slurm", "--minutes=6", "no time to train"),
  ],
)
def test_a_bad_option_is_named_before_any_call(
  stage, launcher, option, message
):
  assert message in stage.launch(launcher, option, status=2).stderr
  assert not list(stage.path.glob("*.calls"))


def test_the_examples_in_the_manual_are_accepted(stage):
  page = (_ROOT / "docs/launchers.md").read_text()
  examples = re.findall(r"^(launch/\w+\.sh) ((?:.*\\\n)+.*)", page, re.M)
  assert len(examples) == len(_REQUIRED)
  for script, rest in examples:
    stage.run("bash", "-c", f"{script} --dry_run {rest}", cwd=stage.clone)


def test_tpu_vm_creates_a_slice_runs_on_all_hosts_and_deletes_it(stage):
  stage.answer(states=["", "WAITING_FOR_RESOURCES", "PROVISIONING"])

  done = stage.launch("tpu_vm", "--spot", "--delete", "--project=p")

  assert stage.calls("python") == [_RECEIVED]
  assert "Training" in done.stdout
  assert stage.gcloud_actions() == ["create", "scp", "ssh", "ssh", "delete"]
  for call in stage.calls("gcloud"):
    assert {"--zone=z-a", "--project=p"} <= set(call)
    assert ("--worker=all" in call) == (call[2] == "tpu-vm")
    assert ("--spot" in call) == (call[3] == "create")


def test_tpu_vm_replaces_a_preempted_slice_and_keeps_the_new_one(stage):
  stage.answer(statuses=[143], states=["ACTIVE", "SUSPENDING", "SUSPENDED", ""])

  done = stage.launch("tpu_vm")

  assert stage.calls("python") == [_RECEIVED] * 2
  attempt = ["scp", "ssh", "ssh"]
  assert stage.gcloud_actions() == [*attempt, "delete", "create", *attempt]
  assert "billed until" in done.stderr


@pytest.mark.parametrize(
  ("answers", "runs", "status"),
  [
    pytest.param({"statuses": [1]}, 1, 1, id="mistake"),
    pytest.param({"installs": [2]}, 0, 1, id="failed_install"),
    pytest.param({"copies": [1]}, 1, 0, id="gcloud_failed"),
    pytest.param({"statuses": [134] * 3}, 2, 134, id="crashes"),
    pytest.param({"states": ["FAILED"]}, 0, 2, id="request_failed"),
    pytest.param(
      {"statuses": [1], "states": ["ACTIVE", "SUSPENDING"]}, 2, 0, id="lost"
    ),
  ],
)
def test_tpu_vm_restarts_only_when_it_may_help(stage, answers, runs, status):
  stage.answer(**answers)
  stage.launch("tpu_vm", "--max_restarts=1", status=status)
  assert len(stage.calls("python")) == runs


def test_tpu_vm_runs_once_when_gcloud_repeats_the_command(stage):
  stage.answer(statuses=[1])
  stage.launch("tpu_vm", status=1, REPEAT="yes")
  assert stage.calls("python") == [_RECEIVED]


def test_gke_arguments_survive_yaml_and_the_kubelet(stage):
  stage.launch("gke")
  _, _, pod = stage.jobset()

  # The kubelet reads $$ as $, and $(NAME) as a variable.
  command = [
    re.sub(r"\$(\$|\(.*?\))", lambda m: "$" if m[1] == "$" else "lost", word)
    for word in pod["containers"][0]["command"]
  ]
  stage.run(*command, cwd=stage.clone)

  assert stage.calls("python") == [_RECEIVED]


def test_gke_asks_for_a_pod_a_host_and_does_not_count_preemptions(stage):
  stage.launch("gke", "--node_selector=a.b/spot=true,pool=7", "--grace=90")
  jobset, job, pod = stage.jobset()

  assert job["completions"] == job["parallelism"] == 2 * 2 * 4 / 4
  assert pod["containers"][0]["resources"]["limits"] == {"google.com/tpu": 4}
  assert pod["nodeSelector"] == {
    "cloud.google.com/gke-tpu-accelerator": "tpu-v5p-slice",
    "cloud.google.com/gke-tpu-topology": "2x2x4",
    "a.b/spot": "true",
    "pool": "7",
  }
  assert pod["terminationGracePeriodSeconds"] == 90
  assert job["podFailurePolicy"]["rules"][0]["onExitCodes"]["values"] == [143]
  [rule] = jobset["failurePolicy"]["rules"]
  assert rule["action"] == "RestartJobSetAndIgnoreMaxRestarts"
  assert rule["onJobFailureReasons"] == ["PodFailurePolicy"]


def test_slurm_gives_one_task_all_the_gpus_of_a_node(stage):
  done = stage.launch("slurm", "--python=bin/python")

  assert stage.calls("python") == [_RECEIVED]
  assert "Training on [0,1,2,3]" in done.stdout
  assert {
    "--nodes=2",
    "--ntasks-per-node=1",
    "--gpus-per-node=4",
    "--signal=TERM@300",
    "--requeue",
  } <= set(stage.calls("sbatch")[0])


@pytest.mark.parametrize(
  ("status", "env", "requeued"),
  [
    pytest.param(143, {}, True, id="saved"),
    pytest.param(0, {}, False, id="finished"),
    pytest.param(1, {}, False, id="mistake"),
    pytest.param(143, {"CANCEL": "yes"}, False, id="cancelled"),
    pytest.param(143, {"SLURM_RESTART_COUNT": "20"}, False, id="too_often"),
  ],
)
def test_slurm_requeues_only_a_run_that_saved(stage, status, env, requeued):
  stage.answer(statuses=[status])
  stage.launch("slurm", status=status, **env)
  assert stage.calls("scontrol") == [["requeue", "7"]] * requeued
