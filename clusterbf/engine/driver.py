"""The loop that every backend shares: hand out chunks, merge what comes back, and save."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from queue import Empty, SimpleQueue
from typing import Protocol

import numpy as np

from clusterbf.engine import signals
from clusterbf.engine.checkpoint import Journal
from clusterbf.engine.partial import Partial, empty, floor, merge
from clusterbf.engine.plan import Plan
from clusterbf.engine.progress import Progress, Say
from clusterbf.engine.storage import write_bytes
from clusterbf.errors import InputError

TASK_SECONDS = 0.25
"""Short chunks go out together, in tasks about this long, so that sending them costs little."""
TASKS_A_SECOND = 200
"""With many workers the tasks are longer still, to keep within what a Dask scheduler can take."""


class Pool(Protocol):
    """All that the driver knows of a backend."""

    @property
    def cores(self) -> int:
        """How many tasks it can work on at this moment."""

    def submit(self, chunks: Sequence[int], floor: np.ndarray) -> "Future[Partial]": ...


class Backlog:
    """The chunks not yet handed out, in order."""

    def __init__(self, plan: Plan, chunks: np.ndarray) -> None:
        self.chunks, self.taken = chunks, 0
        self.work_before = np.concatenate([[0], plan.work[chunks].cumsum()])

    def __len__(self) -> int:
        return len(self.chunks) - self.taken

    def take(self, cores: int) -> list[int]:
        """Tasks are small at first, for an early floor, and at last, for an even finish."""
        start, given = self.taken, self.work_before[self.taken]
        nearest_end = min(given, self.work_before[-1] - given)
        seconds = min(max(TASK_SECONDS, cores / TASKS_A_SECOND), nearest_end / (4 * cores))
        end = int(np.searchsorted(self.work_before, given + seconds, "right")) - 1
        self.taken = min(max(end, start + 1), start + 256)
        return self.chunks[start : self.taken].tolist()


class Reducer:
    """The running total. It merges in batches, which are small at first, to raise the floor."""

    def __init__(self, plan: Plan, journal: Journal | None) -> None:
        self.problem, self.journal = plan.problem, journal
        self.total = journal.restored if journal else empty(plan.problem)
        self.floor = floor(self.problem, self.total)
        self.waiting: list[Partial] = []
        self.waiting_models = 0

    def add(self, partial: Partial) -> None:
        self.waiting.append(partial)
        self.waiting_models += len(partial.top.model)
        early = 8 * len(self.waiting) >= len(self.total.chunks)
        telling = 2 * self.waiting_models >= len(self.total.top.model)
        if len(self.waiting) >= 64 or (early and telling):
            self.fold()

    def fold(self) -> Partial:
        if self.waiting:
            batch = merge(self.problem, self.waiting)
            self.waiting, self.waiting_models = [], 0
            self.total = merge(self.problem, [self.total, batch])
            self.floor = floor(self.problem, self.total)
            if self.journal:
                self.journal.add(batch)
        return self.total

    def save(self) -> None:
        if self.journal:
            self.fold()
            self.journal.save()


class Driver:
    """Walks the chunks `todo`, and adds them to what the journal holds."""

    def __init__(
        self, plan: Plan, todo: np.ndarray, journal: Journal | None, every: float, say: Say
    ) -> None:
        self.plan, self.journal, self.every, self.say = plan, journal, every, say
        self.backlog, self.reducer = Backlog(plan, todo), Reducer(plan, journal)
        done = plan.work[self.reducer.total.chunks].sum()
        self.progress = Progress(done + plan.work[todo].sum(), done, say)
        self.finished: SimpleQueue[Future[Partial]] = SimpleQueue()
        self.under_way = 0
        self.signals: list[int] = []

    def run(self, pool: Pool) -> Partial:
        """The total. Before it raises, it saves what is done, or else why it never can finish."""
        with signals.caught(self.signals.append):
            try:
                with closing(self.progress):
                    self._loop(pool)
            except InputError as error:
                if self.journal:
                    write_bytes(self.journal.store.refusal, str(error).encode())
                raise
            except BaseException:
                self._save_on_the_way_out()
                raise
            self.reducer.save()
        self._heed_signals()
        return self.reducer.fold()

    def _loop(self, pool: Pool) -> None:
        last_save = time.monotonic()
        while self.backlog or self.under_way:
            self._hand_out(pool)
            self._take_in()
            if time.monotonic() - last_save >= self.every:
                self.reducer.save()
                last_save = time.monotonic()

    def _hand_out(self, pool: Pool) -> None:
        """Keeps one task waiting behind each that runs, so that no worker waits for us."""
        cores = max(pool.cores, 1)
        while self.backlog and self.under_way < 2 * cores:
            task = pool.submit(self.backlog.take(cores), self.reducer.floor)
            task.add_done_callback(self.finished.put)
            self.under_way += 1

    def _take_in(self) -> None:
        try:
            task = self.finished.get(timeout=0.2)
        except Empty:
            self.progress.advance(0)
        else:
            # A signal often reaches the workers too, and their failures are then beside the point.
            if not (self.signals and task.exception()):
                self._count(task.result())
        self._heed_signals()

    def _count(self, partial: Partial) -> None:
        self.under_way -= 1
        self.reducer.add(partial)
        self.progress.advance(self.plan.work[partial.chunks].sum())

    def _heed_signals(self) -> None:
        if self.signals:
            raise signals.interruption(self.signals[0])

    def _save_on_the_way_out(self) -> None:
        if self.journal is None:
            return
        while not self.finished.empty():
            task = self.finished.get()
            if not task.cancelled() and task.exception() is None:
                self.reducer.add(task.result())
        self.reducer.save()
        if len(done := self.reducer.total.chunks):
            share = self.plan.work[done].sum() / self.progress.total
            self.say(f"Stopped with {share:.1%} done and saved. The same command resumes.")
