#!/bin/bash
# A sweep as a Slurm array, each task one shard. DIR must be on a file system that all nodes share.
#
#   job=$(sbatch --parsable --array=1-32 benchmarks/sweeps/array.slurm FILE.yaml DIR 32)
#   sbatch --dependency=afterany:$job benchmarks/sweeps/array.slurm FILE.yaml DIR
#
# The second job is no array: it runs whatever the first left undone, and merges.
#SBATCH --job-name=eqfind-sweep
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
#SBATCH --requeue
set -eu
usage="usage: sbatch [--array=1-N] array.slurm FILE.yaml DIR [N]"
shard=${SLURM_ARRAY_TASK_ID:+--shard=$SLURM_ARRAY_TASK_ID/${3:?$usage}}
exec "${EQFIND:-eqfind}" sweep "${1:?$usage}" -o "${2:?$usage}" --threads "${SLURM_CPUS_PER_TASK:-1}" ${shard:+"$shard"}
