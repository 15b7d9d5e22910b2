#!/usr/bin/env bash
# What tpu_vm.sh runs on each host: `install`, then `start ID ARGUMENTS...`.
#
# gcloud repeats a command when its connection drops. So a run outlives its
# connection, and a second `start` with the same ID only waits for the first.
set -euo pipefail

refused=64 # Tells tpu_vm.sh that a restart would not help.

lock() {
  exec 9>lock
  flock -n 9 || { echo "Waiting for the run in progress to end." && flock 9; }
}

install() {
  lock
  trap 'exit $refused' ERR
  rm -rf source/launch source/ppd_jax
  tar -xzf ../ppd_jax.tgz -C source
  # The images' own Python may be too old.
  [[ -x tools/bin/uv ]] || python3 -m pip install --quiet --target tools uv
  [[ -x venv/bin/python ]] || tools/bin/uv venv --quiet --python 3.14 venv
  tools/bin/uv pip install --quiet --python venv/bin/python -e './source[tpu]'
}

start() {
  local record=$PWD/logs/$1 status=0
  shift
  touch "$record.log"
  tail -n +1 -f -s 0.1 --pid=$$ "$record.log" &
  trap '' HUP
  lock
  if [[ ! -s $record.status ]]; then
    cd source
    ../venv/bin/python -m ppd_jax.main "$@" </dev/null >>"$record.log" 2>&1 &
    echo $! >../pid
    wait $! || status=$?
    rm ../pid
    echo $((status == 1 ? refused : status)) >"$record.status"
  fi
  exit "$(<"$record.status")"
}

mkdir -p ppd_jax_host/{logs,source}
cd ppd_jax_host
"$@"
