"""Refuses input that doesn't fit in memory, before the system would kill the process for it."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from clusterbf._util.machine import total_memory
from clusterbf.errors import InputError

BYTES_PER_CELL = 16
"""Reading a table takes at least twice its size as float64."""
_ADVICE = "Save only the rows and columns that you need, or run with more memory."


def memory_limit() -> int:
    """The bytes that this process could still get: the machine's, or what its limit leaves."""
    process, total = psutil.Process(), total_memory()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return total if limit < 0 else min(total, max(limit - process.memory_info().vms, 0))


def check_room(cells: int) -> None:
    """Refuses a table of so many cells, before it is read, if it can't fit."""
    if (needed := BYTES_PER_CELL * cells) > (free := memory_limit()):
        raise InputError(
            f"The data don't fit in memory: they need at least {needed / 1e9:.3g} GB, "
            f"and there is room for {free / 1e9:.3g} GB. {_ADVICE}"
        )


@contextmanager
def within_memory() -> Iterator[None]:
    """Turns a MemoryError into an InputError."""
    try:
        yield
    except MemoryError:
        raise InputError(f"The data don't fit in memory. {_ADVICE}") from None
