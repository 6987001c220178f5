"""Imported by a process that will do chunks, while the driver still reads the data and plans."""

import numba

import clusterbf.engines.full.enumerator  # noqa: F401

# numba sets itself up for its first function, which takes longer than loading a kernel does.
numba.njit(lambda: None)()
