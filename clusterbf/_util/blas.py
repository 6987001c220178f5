"""Limits BLAS to one thread for as long as any run in this process asks for that.

The setting belongs to the process. If overlapping runs each restored what they had found, as
`threadpoolctl.threadpool_limits` does, it could stay at one. So the holders are counted, and the
last to leave restores it.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: set[object] = set()
_before: dict[str, tuple[Any, int]] = {}


def hold(holder: object) -> None:
    """Sets every loaded library to one thread, until `holder` and all others are released."""
    libraries = _libraries(len(sys.modules))
    with _lock:
        _holders.add(holder)
        for library in libraries:
            if (threads := library.num_threads) != 1:
                _before.setdefault(library.filepath, (library, threads))
                _set(library, 1)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> list[Any]:
    """The search takes milliseconds. Libraries come with imports, so it is repeated after those."""
    return list(ThreadpoolController().lib_controllers)


def release(holder: object) -> None:
    """Ends a hold. Releasing a holder twice is harmless."""
    with _lock:
        _holders.discard(holder)
        while _before and not _holders:
            _set(*_before.popitem()[1])


def _set(library: Any, threads: int) -> None:
    """Sets a library's threads, first from a short-lived thread and then, if need be, from this.

    threadpoolctl 3.8 ties OpenBLAS's setting to the first thread that sets it, while that lives,
    and a Dask worker holds on one thread and releases on another. Some libraries have a setting for
    each thread instead.
    """
    if library.num_threads != threads:
        passing = threading.Thread(target=library.set_num_threads, args=[threads])
        passing.start()
        passing.join()
    if library.num_threads != threads:
        library.set_num_threads(threads)


@contextmanager
def one_thread() -> Iterator[None]:
    hold(holder := object())
    try:
        yield
    finally:
        release(holder)
