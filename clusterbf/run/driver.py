"""The driver: the event loop that runs one round of a job on any backend.

It batches chunks into tasks, keeps every worker supplied (dynamic load balancing), merges the
partials as they arrive, and saves a checkpoint at intervals and before any exit. A backend supplies
only a `WorkerPool`. `clusterbf.run.job` defines the words.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, Protocol

import numpy as np

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import Say
from clusterbf.errors import InputError
from clusterbf.run import signals
from clusterbf.run.checkpoints import CheckpointWriter
from clusterbf.run.job import FinishedChunks, Round
from clusterbf.run.progress import ShardProgress

TARGET_TASK_SECONDS = 0.5
"""Short chunks are batched into tasks of about this length."""
WORK_TO_MESSAGE_RATIO = 400
"""Where messages are slow, a task is as long as this many, so that sending it costs little."""
TARGET_DRIVER_LOAD = 0.5
"""With very many workers, tasks are lengthened until the driver is busy for this share of time."""
DRIVER_SECONDS_PER_TASK = 3e-4
"""The driver's own time for a task, most of it in merging."""
MAX_CHUNKS_PER_TASK = 256
MAX_MERGE_BATCH = 64
POLL_SECONDS = 0.2
"""The longest that the driver waits for a task before it attends to signals and checkpoints."""


class WorkerPool(Protocol):
    """The workers of a backend, as the driver sees them: an executor of tasks."""

    @property
    def cores(self) -> int:
        """How many tasks it can work on at this moment. That may change during a run."""

    @property
    def usable(self) -> int:
        """The processor cores behind those, which are fewer if it is oversubscribed."""

    @property
    def message_seconds(self) -> float:
        """Roughly what sending a task and receiving its partial cost the driver or a scheduler."""

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        """Starts a task, and returns the future of its chunks' partial."""


class ChunkQueue:
    """The `chunks` that are not yet dispatched, in order. `work` has every chunk's seconds."""

    def __init__(self, work: np.ndarray, chunks: np.ndarray) -> None:
        self.chunks, self.taken = chunks, 0
        self.work_before = np.zeros(len(chunks) + 1)
        work[chunks].cumsum(out=self.work_before[1:])

    def __len__(self) -> int:
        return len(self.chunks) - self.taken

    def take(self, cores: int, message_seconds: float) -> list[int]:
        """The chunks of the next task, whose size follows guided self-scheduling at both ends.

        A task has at most 1/(4·cores) of the work that remains, so that all workers finish
        together, and of the work that was dispatched, so that the first results soon improve the
        hint.

        On very many cores the driver would become the bottleneck: one *cycle*, in which it serves a
        task to each core, would outlast the tasks. They are then lengthened, as far as leaves work
        for every core.
        """
        start = self.taken
        dispatched, total = self.work_before.item(start), self.work_before.item(-1)
        remaining = total - dispatched
        usual = max(TARGET_TASK_SECONDS, WORK_TO_MESSAGE_RATIO * message_seconds)
        seconds = min(usual, min(dispatched, remaining) / (4 * cores))
        cycle = cores * (message_seconds + DRIVER_SECONDS_PER_TASK)
        if cycle > TARGET_DRIVER_LOAD * TARGET_TASK_SECONDS:
            at_target_load = min(cycle / TARGET_DRIVER_LOAD, remaining / (3 * cores))
            at_full_load = min(cycle, total / (2 * cores))
            seconds = max(seconds, at_target_load, at_full_load)
        end = int(self.work_before.searchsorted(dispatched + seconds, "right")) - 1
        self.taken = min(max(end, start + 1), start + MAX_CHUNKS_PER_TASK)
        return self.chunks[start : self.taken].tolist()


class Reducer:
    """The running merge of a round's partials, and the hint that follows from it.

    Merging many partials at once is cheaper than one by one, so they are buffered. A batch is at
    most a quarter of the chunks that are done, which keeps the hint fresh at the start.
    """

    def __init__(self, round: Round, writer: CheckpointWriter | None) -> None:
        self.round, self.writer = round, writer
        self.done = writer.restored if writer else round.merge([])
        self.waiting: list[FinishedChunks] = []

    @cached_property
    def hint(self) -> Any:
        return self.round.job.hint(self.round.before, self.done.partial)

    def add(self, part: FinishedChunks) -> None:
        self.waiting.append(part)
        if len(self.waiting) >= min(len(self.done.chunks) / 4, MAX_MERGE_BATCH):
            self.fold()

    def fold(self) -> FinishedChunks:
        """Merges the buffered partials, and returns all that is done so far."""
        if self.waiting:
            batch, self.waiting = self.round.merge(self.waiting), []
            self.done = self.round.merge([self.done, batch]) if len(self.done.chunks) else batch
            vars(self).pop("hint", None)
            if self.writer:
                self.writer.add(batch)
        return self.done

    def save(self) -> None:
        """Writes a checkpoint, if the run has any."""
        if self.writer:
            self.fold()
            self.writer.save()


class Driver:
    """Computes the chunks `todo` of a round, and adds them to those that `writer` restored.

    It saves a checkpoint `every` so many seconds. With no `writer` it saves nothing. Unless it is
    given the `progress` of a whole run, it shows that of these chunks.
    """

    def __init__(
        self,
        round: Round,
        todo: np.ndarray,
        writer: CheckpointWriter | None,
        every: float,
        say: Say,
        progress: ShardProgress | None = None,
    ) -> None:
        self.round, self.todo, self.writer, self.every = round, todo, writer, every
        self.pending, self.reducer = ChunkQueue(round.work, todo), Reducer(round, writer)
        self.progress = progress or ShardProgress(say)
        self.finished: SimpleQueue[Future[Any]] = SimpleQueue()
        self.in_flight: dict[Future[Any], tuple[np.ndarray, float]] = {}
        self.signals: list[int] = []

    def run(self, pool: WorkerPool) -> FinishedChunks:
        """Returns the merge of the restored and the new chunks.

        After a signal or a failure it saves what is done before it raises. After an InputError it
        saves the message instead, as resuming would meet the same error.
        """
        names = None if self.writer else signals.TERMINATION_SIGNALS
        with signals.handled_by(self.signals.append, names):
            self.progress.begin(self.round, self.reducer.done, self.todo, pool.usable)
            try:
                with closing(self.progress):
                    self._loop(pool)
            except InputError as error:
                if self.writer:
                    write_bytes(self.writer.store.input_error, str(error).encode())
                raise
            except BaseException:
                self._save_after_error()
                raise
            self.reducer.save()
        self._raise_if_signalled()
        return self.reducer.fold()

    def _loop(self, pool: WorkerPool) -> None:
        last_save = time.monotonic()
        while self.pending or self.in_flight:
            self._dispatch(pool)
            self._collect()
            if time.monotonic() - last_save >= self.every:
                self.reducer.save()
                last_save = time.monotonic()

    def _dispatch(self, pool: WorkerPool) -> None:
        """Keeps one task queued behind each that runs, so that no worker waits for the driver."""
        cores = max(workers := pool.cores, 1)
        while self.pending and len(self.in_flight) < 2 * cores:
            chunks = self.pending.take(cores, pool.message_seconds)
            task, numbers = pool.submit(chunks, self.reducer.hint), np.array(chunks, np.int64)
            self.in_flight[task] = numbers, (work := float(self.round.work[numbers].sum()))
            self.progress.stopwatch.enqueue(task, work)
            task.add_done_callback(self.finished.put)
        self.progress.stopwatch.occupy(workers, pool.usable)

    def _collect(self) -> None:
        """Takes in one finished task, if one comes soon enough."""
        try:
            task = self.finished.get(timeout=POLL_SECONDS)
        except Empty:
            self.progress.advance(0)
        else:
            # A signal often reaches the workers too, and their failures are then beside the point.
            if not (self.signals and task.exception()):
                self.progress.advance(self._add(task))
        self._raise_if_signalled()

    def _add(self, task: "Future[Any]") -> float:
        """Passes a task's partial to the reducer, and returns its nominal seconds."""
        chunks, work = self.in_flight.pop(task)
        partial = self.round.job.receive(task.result())
        self.reducer.add(FinishedChunks(chunks, partial, self.progress.stopwatch.stop(task)))
        return work

    def _raise_if_signalled(self) -> None:
        if self.signals:
            raise signals.exception_for(self.signals[0])

    def _save_after_error(self) -> None:
        if self.writer is None:
            return
        while not self.finished.empty():
            task = self.finished.get()
            if not task.cancelled() and task.exception() is None:
                self.progress.done += self._add(task)
        self.reducer.save()
        self.progress.report_stop()
