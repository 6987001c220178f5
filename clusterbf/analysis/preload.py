"""The slow imports of a worker process, made ahead of its job.

MPI ranks and Dask's fork server import this module while the driver still reads the data and plans,
so that the two start-up costs overlap.
"""

import numba

import clusterbf.engines.full.enumerator  # noqa: F401

# numba sets itself up for its first function, which takes longer than loading a kernel does.
numba.njit(lambda: None)()
