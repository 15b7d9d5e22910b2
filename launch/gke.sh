#!/usr/bin/env bash
# Runs ppd-jax on a TPU slice in GKE, as a JobSet that restarts when preempted.
#
# Usage: launch/gke.sh OPTIONS -- PPD_JAX_ARGUMENTS
#
#   --image=IMAGE           Required. Build it from launch/Dockerfile.
#   --accelerator=TYPE      Required, such as tpu-v5-lite-podslice.
#   --topology=SHAPE        Required, such as 4x4.
#   --chips_per_host=N      Default 4.
#   --name=NAME             The JobSet. Default ppd-jax.
#   --service_account=NAME  One that may use the bucket. Default "default".
#   --node_selector=K=V,..  More node labels, for Spot VMs or a reservation.
#   --grace=SECONDS         Time to save after SIGTERM. Default 300.
#   --max_restarts=N        After failures other than preemption. Default 3.
#   --extra=FLAG            For `kubectl create`. May be repeated.
#   --dry_run               Print the command and the JobSet, and run nothing.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

image='' accelerator='' topology='' chips_per_host=4 name=ppd-jax
service_account=default node_selector='' grace=300 max_restarts=3
parse "$@"
check image '[A-Za-z0-9_./:@-]+' 'like REGISTRY/ppd-jax:1'
check accelerator '[a-z0-9-]+' 'like tpu-v5-lite-podslice'
check topology '[1-9][0-9]*(x[1-9][0-9]*){1,2}' 'like 4x4 or 2x2x4'
check_positive chips_per_host
check_name
check service_account '[a-z0-9.-]+' 'the name of a Kubernetes service account'
label='[A-Za-z0-9_./-]+=[A-Za-z0-9_.-]+'
[[ -z $node_selector ]] ||
  check node_selector "$label(,$label)*" 'like KEY=VALUE,KEY=VALUE'
check_positive grace
check_count max_restarts
chips=$((${topology//x/*}))
((chips % chips_per_host == 0)) ||
  die "--chips_per_host=$chips_per_host does not divide --topology=$topology."
need kubectl

selectors=
for label in "cloud.google.com/gke-tpu-accelerator=$accelerator" \
  "cloud.google.com/gke-tpu-topology=$topology" ${node_selector//,/ }; do
  selectors+=$'\n'"                \"${label%=*}\": \"${label#*=}\""
done

# One line of ASCII is safe in a YAML block. Kubernetes expands $(NAME) in a
# command and reads $$ as $. With exec, SIGTERM goes to Python.
line=$(quote exec python -m ppd_jax.main "${arguments[@]}")
line=${line//\$/\$\$}

# GKE gives the pods of an indexed Job the TPU_WORKER_ID and
# TPU_WORKER_HOSTNAMES that JAX looks for. Any failed pod fails the Job, so that
# all hosts restart together; only a preempted one matches podFailurePolicy.
submit "\
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: \"$name\"
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: $max_restarts
    rules:
      - name: preempted
        action: RestartJobSetAndIgnoreMaxRestarts
        onJobFailureReasons: [PodFailurePolicy]
  replicatedJobs:
    - name: slice
      replicas: 1
      template:
        spec:
          completionMode: Indexed
          completions: $((chips / chips_per_host))
          parallelism: $((chips / chips_per_host))
          backoffLimit: 0
          podFailurePolicy:
            rules:
              - action: FailJob
                onExitCodes: {operator: In, values: [143]}
              - action: FailJob
                onPodConditions: [{type: DisruptionTarget, status: \"True\"}]
          template:
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: $grace
              serviceAccountName: \"$service_account\"
              nodeSelector:$selectors
              containers:
                - name: ppd-jax
                  image: \"$image\"
                  ports:
                    - containerPort: 8471  # The TPU runtime.
                    - containerPort: 8482  # JAX's coordinator.
                  resources:
                    limits:
                      google.com/tpu: $chips_per_host
                  command:
                    - bash
                    - -c
                    - |
                      $line" \
  kubectl create ${extra[@]+"${extra[@]}"} -f -
