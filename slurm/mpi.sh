#!/bin/sh
#SBATCH --job-name=clusterbf
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=1G
#SBATCH --time=1:00:00
# One MPI job. With your environment active, submit it, and again if it is cut short:
#     sbatch slurm/mpi.sh jobs/growth.toml growth.h5 [more options]
# pmi2 suits MPICH and Intel MPI; Open MPI takes --mpi=pmix.
set -eu
job=$1 out=$2
shift 2
# Since SLURM 22.05, srun doesn't inherit --cpus-per-task.
exec srun --mpi=pmi2 --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    clusterbf run "$job" --backend mpi --out "$out" "$@"
