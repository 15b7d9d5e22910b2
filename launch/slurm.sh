#!/usr/bin/env bash
# Runs ppd-jax on the GPUs of Slurm nodes, and requeues it when it is stopped.
#
# Usage: launch/slurm.sh OPTIONS -- PPD_JAX_ARGUMENTS
#
#   --nodes=N          Required.
#   --gpus_per_node=N  Required.
#   --cpus_per_node=N  Default 8.
#   --minutes=N        Time limit, after which the job requeues. Default 240.
#   --grace=SECONDS    Time to save before that limit. Default 300.
#   --python=PATH      One with ppd_jax[cuda] installed. Default python.
#   --name=NAME        The job. Default ppd-jax.
#   --max_restarts=N   Default 20.
#   --extra=FLAG       For sbatch, such as --extra=--partition=gpu.
#                      May be repeated.
#   --dry_run          Print the command and the batch script, and run nothing.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

nodes='' gpus_per_node='' cpus_per_node=8 minutes=240 grace=300
python=python name=ppd-jax max_restarts=20
parse "$@"
for option in nodes gpus_per_node cpus_per_node minutes grace; do
  check_positive $option
done
check_name
check_count max_restarts
# Slurm may send the signal up to a minute early.
((minutes * 60 > grace + 60)) ||
  die "--minutes=$minutes leaves no time to train before --grace=$grace."
need sbatch
if [[ $python == */* && $python != /* ]]; then python=$PWD/$python; fi

gpus=0
for ((i = 1; i < gpus_per_node; i++)); do gpus+=,$i; done

submit "\
#!/usr/bin/env bash
# One task drives all the GPUs of its node. Unasked, JAX would give it one.
export JAX_LOCAL_DEVICE_IDS=$gpus
# This shell gets SIGTERM only when Slurm ends the job, as for scancel. It then
# waits for srun, and leaves it to Slurm whether to requeue.
trap 'exit 143' TERM
# The first task to exit must not cut short another's save.
srun --cpus-per-task=$cpus_per_node --kill-on-bad-exit=0 --wait=0 \\
  $(quote "$python" -m ppd_jax.main "${arguments[@]}")
status=\$?
if ((status == 143 && \${SLURM_RESTART_COUNT:-0} < $max_restarts)); then
  scontrol requeue \"\$SLURM_JOB_ID\"
fi
exit \$status" \
  sbatch --job-name="$name" --chdir="$root" --nodes="$nodes" \
  --ntasks-per-node=1 --gpus-per-node="$gpus_per_node" \
  --cpus-per-task="$cpus_per_node" --time="$minutes" --signal="TERM@$grace" \
  --requeue --open-mode=append ${extra[@]+"${extra[@]}"}
