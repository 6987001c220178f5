"""Deferred handling of the signals that end a run, so that it can first save a checkpoint.

A handler only records the signal. The driver looks at that record between tasks, saves, and then
raises the exception with which Python would have ended.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import resource_tracker

TERMINATION_SIGNALS = "SIGINT", "SIGTERM"
"""Ctrl-C, and the request of `kill` or a scheduler. These are always handled."""
WARNING_SIGNALS = "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK"
"""Sent when the terminal is lost, and by schedulers before a limit.

These are handled only where there is work to save and they would kill the process: nohup, or the
caller's handler, stands.
"""


def _numbers(names: Sequence[str]) -> list[int]:
    """The numbers of those signals that this platform has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextmanager
def handled_by(handle: Callable[[int], None], names: Sequence[str] | None = None) -> Iterator[None]:
    """Passes the signals `names`, or by default all that end a run, to `handle`.

    The earlier handlers are put back afterwards. Off the main thread it does nothing, since Python
    delivers signals to that thread alone.
    """
    numbers = _numbers(names or TERMINATION_SIGNALS)
    if not names:
        numbers += [n for n in _numbers(WARNING_SIGNALS) if signal.getsignal(n) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, lambda got, _: handle(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def blocked_in_children() -> Iterator[None]:
    """Blocks Ctrl-C and the warning signals in the threads and processes that start within.

    A terminal signals a whole process group, but only the driver should react, and end the workers
    once it has saved. The signal mask is inherited, so it also holds for the processes that those
    threads start later.
    """
    if os.name != "posix":
        yield
        return
    blocked = _numbers(["SIGINT", *WARNING_SIGNALS])
    before = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        # The tracker lifts the block on the thread that starts it, so it mustn't start later.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def exception_for(number: int) -> BaseException:
    """KeyboardInterrupt for SIGINT, and otherwise an exit with the shell's status 128 + number."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
