#!/usr/bin/env bash
# sbatch scripts/cluster/slurm.sbatch ablation=heads preset=paper
# Submit it with sweeper's environment active. A requeued or resubmitted job resumes the sweep.
#SBATCH --job-name=sweeper
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --gpus-per-node=4
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# This script runs on the first node, which becomes the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=$(getent ahostsv4 "${nodes[0]}" | awk 'NR == 1 {print $1}')
port=$((20000 + SLURM_JOB_ID % 10000))
gpus=${SLURM_GPUS_ON_NODE:-0}
# A step does not inherit the job's cores or memory, and Ray would count the whole machine's.
step=(srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --mem="${SLURM_MEM_PER_NODE}M")
share=(--block --num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "$gpus" --memory $((SLURM_MEM_PER_NODE * 2 ** 20 * 3 / 4)))
share+=(--object-store-memory $((SLURM_MEM_PER_NODE * 2 ** 20 / 10)))

"${step[@]}" --nodelist="${nodes[0]}" \
  ray start --head --node-ip-address "$head" --port "$port" --include-dashboard=false "${share[@]}" &
for _ in $(seq 60); do
  ray health-check --address "$head:$port" 2>/dev/null && break
  sleep 2
done
for node in "${nodes[@]:1}"; do
  "${step[@]}" --nodelist="$node" ray start --address "$head:$port" "${share[@]}" &
done

# exec, so that Slurm's warning signal reaches the driver. Slurm ends Ray when the job ends.
exec python -m sweeper.launch "ray.address=$head:$port" "$@"
