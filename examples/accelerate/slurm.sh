#!/usr/bin/env bash
# Runs any lilymix command on the nodes of a Slurm job. Submit it from a folder that all nodes mount:
#   sbatch --nodes 8 examples/accelerate/slurm.sh robots build datasets --output_dir robots
#   sbatch --nodes 2 --gpus-per-node 8 examples/accelerate/slurm.sh vln pretrain --dataset youtube-vln --output_dir lily
# Each GPU gets a process. A node without one gets a single process, whose workers use all its cores.
#SBATCH --job-name lilymix
#SBATCH --ntasks-per-node 1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode append
set -euo pipefail

if ((SLURM_JOB_NUM_NODES * ${SLURM_GPUS_ON_NODE:-1} == 1)); then
    exec lilymix "$@"  # `accelerate launch --multi_gpu` refuses a single process
fi

nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
export MAIN_NODE=${nodes%%$'\n'*}

# The quoted part runs on each node, so that each reads its own SLURM_NODEID.
srun --kill-on-bad-exit --cpus-per-task "$SLURM_CPUS_ON_NODE" bash -c '
    exec accelerate launch --multi_gpu --mixed_precision no --dynamo_backend no \
        --num_machines "$SLURM_JOB_NUM_NODES" \
        --num_processes $((SLURM_JOB_NUM_NODES * ${SLURM_GPUS_ON_NODE:-1})) \
        --machine_rank "$SLURM_NODEID" \
        --main_process_ip "$MAIN_NODE" \
        --main_process_port $((20000 + SLURM_JOB_ID % 10000)) \
        -m lilymix "$@"' lilymix "$@"
