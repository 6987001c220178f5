"""Runs a job file on Dask workers that SLURM starts. See dask.sh."""

import argparse
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

import clusterbf as cbf
from clusterbf.cli.job import fit_keywords, gather_options

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("job", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("--jobs", type=int, default=8, help="how many worker jobs to keep")
arguments = parser.parse_args()
job = gather_options(arguments.job, {"out": arguments.out})
options = fit_keywords(job) | {"backend": "dask", "workers": None, "scheduler": None}

cluster = SLURMCluster(
    queue=job.get("partition"),
    account=job.get("account"),
    cores=4,
    processes=1,
    memory="2GB",
    walltime="1:00:00",
    # Without TLS, any user of the cluster could run code as you. The keys are made for this run,
    # and reach the workers through files in the working folder. dask-jobqueue doesn't quote their
    # paths, so the folder is named by a relative one, which has no spaces.
    security=True,
    shared_temp_directory=".",
    # TLS doesn't cover the HTTP servers of the scheduler and the workers.
    scheduler_options={"dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
)
with cluster, Client(cluster) as client:
    # Unlike scale(), this replaces the workers that reach their time limit.
    cluster.adapt(minimum_jobs=arguments.jobs, maximum_jobs=arguments.jobs)
    print(cbf.fit(**options, client=client).summary())
