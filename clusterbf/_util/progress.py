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
"""A task shows no progress on a screen before this, nor in a log before five times this."""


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

    `say` writes a line to the log, and `say_nothing` hides the bar too.
    """

    def __init__(self, total: float, say: Say) -> None:
        self.total, self.done, self.say = total, 0.0, say
        self.restart_clock()
        self.next_drawing, self.next_line = QUIET_SECONDS, 5 * QUIET_SECONDS
        self.in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        self.bar: Any = None
        self.line = ""

    def restart_clock(self) -> None:
        self.started = time.monotonic()

    @property
    def share(self) -> float:
        return self.done / self.total

    def advance(self, work: float) -> None:
        """Adds finished work, and shows the progress if an update is due."""
        self.done += work
        elapsed = time.monotonic() - self.started
        if elapsed >= self.next_drawing and self.say is not say_nothing:
            self.next_drawing = elapsed + 0.2
            with ignoring_stderr_errors():
                self.show(elapsed)

    def show(self, elapsed: float) -> None:
        if self.in_notebook or self.bar is not None or sys.stderr.isatty():
            self.draw(self.time_left(elapsed))
        elif elapsed >= self.next_line:
            self.next_line = elapsed + min(max(elapsed / 2, 5), 600)
            self.say(f"{self.share:.1%} done, {self.time_left(elapsed)}")

    def time_left(self, elapsed: float) -> str:
        left = elapsed * (self.total - self.done) / self.done
        return f"about {duration(left)} left"

    def draw(self, time_left: str) -> None:
        if self.in_notebook:
            # There rich needs ipywidgets, and a carriage return needs nothing.
            self.overwrite(f"{'━' * int(40 * self.share):·<40} {self.share:6.1%} {time_left}")
            return
        if self.bar is None:
            self.bar = _start_bar(self.started)
        self.bar.update(self.bar.task_ids[0], completed=self.share, description=time_left)
        self.bar.refresh()

    def overwrite(self, line: str) -> None:
        """Replaces the notebook's line."""
        print(f"\r{line.ljust(len(self.line))}", end="", file=sys.stderr, flush=True)
        self.line = line

    def clear_line(self) -> None:
        """Makes room for a message in a notebook. In a terminal, rich does that."""
        if self.line:
            self.overwrite("")
            print(end="\r", file=sys.stderr, flush=True)

    def close(self) -> None:
        """Removes the bar, until there is more progress."""
        bar, self.bar = self.bar, None
        with ignoring_stderr_errors():
            self.clear_line()
            if bar is not None:
                bar.stop()


def _start_bar(started: float) -> Any:
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(),
        "{task.percentage:5.1f}%",
        progress.TimeElapsedColumn(),
        "{task.description}",
        console=console.Console(stderr=True),
        get_time=time.monotonic,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=1)
    bar.tasks[0].start_time = started
    bar.start()
    return bar
