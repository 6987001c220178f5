"""Refusing input that doesn't fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from clusterbf._util.machine import total_memory
from clusterbf.errors import InputError

_ADVICE = "Save only the rows and columns that you need, or run with more memory."


def room() -> int:
    """The bytes that this process could still get: the machine's, or what its limit leaves."""
    process, total = psutil.Process(), total_memory()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return total if limit < 0 else min(total, max(limit - process.memory_info().vms, 0))


def check_room(cells: int) -> None:
    """Refuse a table before it is read. It takes twice its size as float64, or more."""
    if 16 * cells > (free := room()):
        raise InputError(
            f"The data don't fit in memory: they need at least {16 * cells / 1e9:.3g} GB, "
            f"and there is room for {free / 1e9:.3g} GB. {_ADVICE}"
        )


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(f"The data don't fit in memory. {_ADVICE}") from None
