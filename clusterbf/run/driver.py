"""The loop that every backend shares: hand out chunks, merge what comes back, and save."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from queue import Empty, SimpleQueue
from typing import Any, Protocol

import numpy as np

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import Say
from clusterbf._util.progress import Progress, read_or_not
from clusterbf.errors import InputError
from clusterbf.run import signals
from clusterbf.run.job import Done, Round
from clusterbf.run.journal import Journal

TASK_SECONDS, MESSAGES_IN_A_TASK = 0.5, 400
"""Short chunks go out together, in tasks as long as both of these, so that sending costs little."""
BUSY = 0.5
"""With many workers the tasks are longer still, so that the driver is busy for this share."""
HANDLING_SECONDS = 3e-4
"""The driver's own time for a task, most of it in merging."""


class Pool(Protocol):
    """All that the driver knows of a backend."""

    @property
    def cores(self) -> int:
        """How many tasks it can work on at this moment."""

    @property
    def usable(self) -> int:
        """The cores that it really has for them, which are fewer if threads must share."""

    @property
    def message_seconds(self) -> float:
        """Roughly what a task and its answer cost the driver, or a scheduler on their way."""

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        """The future of the chunks' partial."""


class Backlog:
    """The chunks not yet handed out, in order."""

    def __init__(self, work: np.ndarray, chunks: np.ndarray) -> None:
        self.chunks, self.taken = chunks, 0
        self.work_before = np.concatenate([[0], work[chunks].cumsum()])

    def __len__(self) -> int:
        return len(self.chunks) - self.taken

    def take(self, cores: int, message_seconds: float) -> list[int]:
        """Tasks are small at first, for an early hint, and at last, for an even finish.

        But on many cores they don't end faster than the driver can replace them, while there is
        work for all: a *turn* is its time for one task of each core.
        """
        start, given = self.taken, self.work_before[self.taken]
        whole, turn = self.work_before[-1], cores * (message_seconds + HANDLING_SECONDS)
        usual = max(TASK_SECONDS, MESSAGES_IN_A_TASK * message_seconds)
        seconds = min(usual, min(given, whole - given) / (4 * cores))
        if turn > BUSY * TASK_SECONDS:
            easy = min(turn / BUSY, (whole - given) / (3 * cores))
            seconds = max(seconds, easy, min(turn, whole / (2 * cores)))
        end = int(np.searchsorted(self.work_before, given + seconds, "right")) - 1
        self.taken = min(max(end, start + 1), start + 256)
        return self.chunks[start : self.taken].tolist()


class Reducer:
    """A round's running total. It merges in batches, which are small at first, for the hint."""

    def __init__(self, round: Round, journal: Journal | None) -> None:
        self.round, self.journal = round, journal
        self.done = journal.restored if journal else round.merge([])
        self.hint = round.job.hint(round.before, self.done.partial)
        self.waiting: list[Done] = []

    def add(self, part: Done) -> None:
        self.waiting.append(part)
        if len(self.waiting) >= min(len(self.done.chunks) / 4, 64):
            self.fold()

    def fold(self) -> Done:
        if self.waiting:
            batch, self.waiting = self.round.merge(self.waiting), []
            self.done = self.round.merge([self.done, batch])
            self.hint = self.round.job.hint(self.round.before, self.done.partial)
            if self.journal:
                self.journal.add(batch)
        return self.done

    def save(self) -> None:
        if self.journal:
            self.fold()
            self.journal.save()


class Driver:
    """Has the chunks `todo` of a round done, and adds them to what the journal holds."""

    def __init__(
        self, round: Round, todo: np.ndarray, journal: Journal | None, every: float, say: Say
    ) -> None:
        self.work, self.journal, self.every, self.say = round.work, journal, every, say
        self.backlog, self.reducer = Backlog(round.work, todo), Reducer(round, journal)
        done = round.work[self.reducer.done.chunks].sum()
        self.progress = Progress(done + round.work[todo].sum(), done, say)
        self.finished: SimpleQueue[Future[Any]] = SimpleQueue()
        self.under_way: dict[Future[Any], list[int]] = {}
        self.signals: list[int] = []

    def run(self, pool: Pool) -> Done:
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
        while self.backlog and len(self.under_way) < 2 * cores:
            chunks = self.backlog.take(cores, pool.message_seconds)
            task = pool.submit(chunks, self.reducer.hint)
            self.under_way[task] = chunks
            task.add_done_callback(self.finished.put)

    def _take_in(self) -> None:
        try:
            task = self.finished.get(timeout=0.2)
        except Empty:
            self.progress.advance(0)
        else:
            # A signal often reaches the workers too, and their failures are then beside the point.
            if not (self.signals and task.exception()):
                self.progress.advance(self._add(task))
        self._heed_signals()

    def _add(self, task: "Future[Any]") -> float:
        """Returns the task's work."""
        part = Done(np.array(self.under_way.pop(task), np.int64), task.result())
        self.reducer.add(part)
        return float(self.work[part.chunks].sum())

    def _heed_signals(self) -> None:
        if self.signals:
            raise signals.interruption(self.signals[0])

    def _save_on_the_way_out(self) -> None:
        if self.journal is None:
            return
        while not self.finished.empty():
            task = self.finished.get()
            if not task.cancelled() and task.exception() is None:
                self._add(task)
        self.reducer.save()
        if len(done := self.reducer.done.chunks):
            share = self.work[done].sum() / self.progress.total
            with read_or_not():
                self.say(f"Stopped with {share:.1%} done and saved. The same command resumes.")
