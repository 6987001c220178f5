"""Ctrl-C and SIGTERM, held back until the run is at a point where it can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def caught(
    handle: Callable[[int], None], names: Sequence[str] = ("SIGINT", "SIGTERM")
) -> Iterator[None]:
    """Passes the signals to `handle`. Python delivers signals to the main thread alone."""
    in_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in names if in_main and hasattr(signal, name)]
    before = {number: signal.signal(number, lambda got, _: handle(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def interruption(number: int) -> BaseException:
    """The exception with which a program ends on this signal."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
