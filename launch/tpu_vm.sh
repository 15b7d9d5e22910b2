#!/usr/bin/env bash
# Runs ppd-jax on every host of a Cloud TPU slice, and again after preemption.
#
# Usage: launch/tpu_vm.sh OPTIONS -- PPD_JAX_ARGUMENTS
#
#   --zone=ZONE         Required.
#   --accelerator=TYPE  Required, such as v5litepod-16.
#   --runtime=VERSION   Required, such as v2-alpha-tpuv5-lite.
#   --name=NAME         The slice, created unless it exists. Default ppd-jax.
#   --project=PROJECT   Default: gcloud's current project.
#   --spot              Ask for Spot VMs.
#   --delete            Delete the slice when the run ends, even in failure.
#   --max_restarts=N    Default 20.
#   --extra=FLAG        For `gcloud compute tpus queued-resources create`.
#                       May be repeated.
#   --dry_run           Print the commands for a new slice, and run none.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

zone='' accelerator='' runtime='' name=ppd-jax project=''
spot=false delete=false max_restarts=20
parse "$@"
check zone '[a-z0-9-]+' 'like us-west4-a'
check accelerator '[a-z0-9-]+' 'like v5litepod-16'
check runtime '[a-z0-9.-]+' 'like v2-alpha-tpuv5-lite'
check_name
check_count max_restarts
need gcloud

if $spot; then extra+=(--spot); fi
place=(--zone="$zone" ${project:+"--project=$project"})
release=(gcloud compute tpus queued-resources delete "$name" "${place[@]}"
  --force --quiet)
refused=64 # From tpu_host.sh, since gcloud's own failures exit with 1.

# Prints nothing when there is no such slice.
state() {
  gcloud compute tpus queued-resources list "${place[@]}" \
    --format='value(name.basename(),state.state)' |
    awk -v name="$name" '$1 == name { print $2 }'
}

create() {
  run gcloud compute tpus queued-resources create "$name" "${place[@]}" \
    --node-id="$name" --accelerator-type="$accelerator" \
    --runtime-version="$runtime" ${extra[@]+"${extra[@]}"}
}

acquire() {
  local now before=''
  while true; do
    now=$(state)
    case $now in
      ACTIVE) return ;;
      '') create ;;
      SUSPENDED) "${release[@]}" ;; # A preempted slice does not come back.
      FAILED) die "The request for $name failed. Before trying again, run:" \
        "$(quote "${release[@]}")" ;;
      *)
        [[ $now == "$before" ]] || say "$name is $now."
        sleep 30
        ;;
    esac
    before=$now
  done
}

on_hosts() {
  run gcloud compute tpus tpu-vm ssh "$name" "${place[@]}" --worker=all \
    --ssh-flag=-oServerAliveInterval=30 \
    --command="$(quote bash tpu_host.sh "$@")"
}

# Packed once, so that a restart runs the same code.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
run tar -czf "$scratch/ppd_jax.tgz" -C "$root" --exclude=__pycache__ \
  README.md pyproject.toml setup.cfg launch ppd_jax

for ((restarts = 0; ; restarts++)); do
  if $dry_run; then create; else acquire; fi
  status=0
  run gcloud compute tpus tpu-vm scp "$scratch/ppd_jax.tgz" \
    "$root/launch/tpu_host.sh" "$name:" "${place[@]}" --worker=all &&
    on_hosts install &&
    on_hosts start "$(date -u +%Y%m%dT%H%M%S)-$$-$restarts" "${arguments[@]}" ||
    status=$?
  ((status != 0 && restarts < max_restarts)) || break
  sleep 30
  # A host can also exit with 1 because the others were taken away.
  if ((status == refused)) && [[ $(state) == ACTIVE ]]; then break; fi
  say "Stopped with status $status. Restart $((restarts + 1)) of $max_restarts."
done

if $delete; then
  run "${release[@]}"
elif ! $dry_run; then
  say "$name is billed until you run: $(quote "${release[@]}")"
fi
exit $((status == refused ? 1 : status))
