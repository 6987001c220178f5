"""The progress of a long task, on standard error.

A terminal gets rich's bar. A notebook gets one line that is overwritten, since there rich shows
nothing without ipywidgets. A log file, as under SLURM, gets lines at growing intervals.
"""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from clusterbf._util.messages import Say, duration, say_nothing

QUIET_SECONDS = 1.0
"""Seconds. A task shows no progress before this."""


@contextmanager
def ignoring_stderr_errors() -> Iterator[None]:
    """Ignores a failed write to standard error: a run outlives its terminal, pipe or log's disk."""
    try:
        yield
    except OSError as error:
        # A closed terminal or pipe stays so, and Python would exit with 120 if it can't flush.
        if error.errno in (errno.EIO, errno.EPIPE):
            with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), sys.stderr.fileno())


class Progress:
    """The share of `total` work that is done, and the time left at the rate so far.

    `done` is what earlier runs did. `say` writes a line to the log, and `say_nothing` hides the bar
    too.
    """

    def __init__(self, total: float, done: float, say: Say) -> None:
        self.total, self.done, self.at_start = total, done, done
        self.say = say
        self.started = time.monotonic()
        self.idle, self.next_line = 0.0, QUIET_SECONDS
        self.in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        self.bar: Any = None
        self.line = ""

    def advance(self, work: float) -> None:
        """Adds finished work, and shows the progress if an update is due."""
        elapsed = time.monotonic() - self.started
        if self.done == self.at_start:
            # The wait for workers to start says nothing about their speed.
            self.idle = max(elapsed - work, 0)
        self.done += work
        if elapsed < self.next_line or self.say is say_nothing:
            return
        on_screen = self.in_notebook or self.bar is not None or sys.stderr.isatty()
        self.next_line = elapsed + (0.2 if on_screen else min(max(elapsed / 2, 5), 600))
        with ignoring_stderr_errors():
            if on_screen:
                self.draw(self.time_left(elapsed))
            else:
                self.say(f"{self.done / self.total:.1%} done, {self.time_left(elapsed)}")

    def time_left(self, elapsed: float) -> str:
        if self.done == self.at_start:
            return "waiting for the first chunk"
        left = (elapsed - self.idle) * (self.total - self.done) / (self.done - self.at_start)
        return f"about {duration(left)} left"

    def draw(self, time_left: str) -> None:
        if self.in_notebook:
            # There rich needs ipywidgets, and a carriage return needs nothing.
            share = self.done / self.total
            self.overwrite(f"{'━' * int(40 * share):·<40} {share:6.1%} {time_left}")
            return
        if self.bar is None:
            self.bar = _start_bar(self.total)
        self.bar.update(self.bar.task_ids[0], completed=self.done, description=time_left)
        self.bar.refresh()

    def overwrite(self, line: str) -> None:
        """Replaces the notebook's line."""
        print(f"\r{line.ljust(len(self.line))}", end="", file=sys.stderr, flush=True)
        self.line = line

    @ignoring_stderr_errors()
    def close(self) -> None:
        """Removes the bar."""
        if self.line:
            self.overwrite("")
            print(end="\r", file=sys.stderr, flush=True)
        if self.bar is not None:
            self.bar.stop()


def _start_bar(total: float) -> Any:
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(),
        "{task.percentage:5.1f}%",
        progress.TimeElapsedColumn(),
        "{task.description}",
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
