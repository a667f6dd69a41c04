#!/usr/bin/env bash
# Runs an experiment on a Ray cluster that spans a Slurm allocation. With raytransfer on PATH, from
# a folder that all nodes share:
#   sbatch cluster/slurm.sh tune_configs/smoke.yaml --out runs/smoke
# A job that is preempted is queued again and resumes. One that runs out of time saves first.
#SBATCH --job-name=raytransfer
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@120
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

start_node() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    --temp-dir="/tmp/ray-$SLURM_JOB_ID" "${@:2}" &
}

wait_for_nodes() {
  timeout 600 bash -c "until python -c 'import ray; ray.init(\"$address\"); assert len(ray.nodes()) >= $1' \
    2>/dev/null; do sleep 2; done"
}

start_node "${nodes[0]}" --head --port="$port" --include-dashboard=false
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
  start_node "$node" --address="$address"
done
wait_for_nodes "${#nodes[@]}"

# In this shell's place, so that it gets Slurm's signal. Slurm ends the nodes when it exits.
exec raytransfer run "$@" --address "$address"
