"""Where a job's chunks are computed: on threads, Dask workers, MPI ranks or a SLURM array.

The first three each give the driver a `clusterbf.run.driver.WorkerPool`. Under SLURM there is no
central driver: each task of the array runs its own, on threads, and they meet only in the
checkpoint folder. A job that holds the GIL gets `processes` in place of threads. No backend knows
any statistics.
"""
