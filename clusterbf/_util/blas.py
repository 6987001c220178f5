"""Keeps BLAS to one thread for as long as any run in this process wants that.

The setting is the process's. Runs that overlap, and each put back what they found, would leave it
at one.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: set[object] = set()
_before: dict[str, tuple[Any, int]] = {}


def hold(holder: object) -> None:
    libraries = ThreadpoolController().lib_controllers
    with _lock:
        _holders.add(holder)
        for library in libraries:
            _before.setdefault(library.filepath, (library, library.num_threads))
            _set(library, 1)


def release(holder: object) -> None:
    """It may be called twice."""
    with _lock:
        _holders.discard(holder)
        while _before and not _holders:
            _set(*_before.popitem()[1])


def _set(library: Any, threads: int) -> None:
    """threadpoolctl 3.8 leaves OpenBLAS to the first thread that sets it, for as long as it lives.

    A Dask worker holds on one thread and releases on another, so the first is a passing one. Some
    libraries have a setting for each thread instead.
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
