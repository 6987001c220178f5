#!/bin/sh
#SBATCH --job-name=clusterbf-driver
#SBATCH --ntasks=1
#SBATCH --mem=2G
#SBATCH --time=4:00:00
# A driver that asks SLURM for Dask workers, through dask-jobqueue (the extra "slurm").
# With your environment active, submit it from the folder above slurm/:
#     sbatch slurm/dask.sh jobs/growth.toml growth.h5 [--jobs N]
exec python slurm/dask_driver.py "$@"
