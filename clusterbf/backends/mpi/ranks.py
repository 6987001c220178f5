"""The manager-worker protocol between rank 0, which drives the run, and the other ranks.

    from rank 0   job        the serialised job
                  task       (number, chunks, hint)
                  halt       interrupt the running tasks
                  end        the outcome, or the exception that ended the run
    to rank 0     resources  the rank's threads and cores
                  done       (number, partial)
                  failed     an exception, which may stand for a signal

Every rank computes its tasks on a `ThreadPool`.
"""

import itertools
import os
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import Any

import numpy as np

from clusterbf.backends.mpi.binding import RankResources, rank_resources, total_usable_cores
from clusterbf.backends.mpi.channel import Channel, world
from clusterbf.backends.threads import ThreadPool
from clusterbf.backends.worker import deserialize_job, serialize_job
from clusterbf.errors import InputError, RunError
from clusterbf.run import signals
from clusterbf.run.job import Job
from clusterbf.run.rounds import OpenPool


def on_ranks(
    drive: Callable[[OpenPool], Any], threads: int | None, share: bool, preload: str
) -> Any:
    """Calls `drive(open_pool)` on rank 0, while the other ranks serve as workers.

    Its exception is raised on every rank. Its value is returned on every rank if `share` is set.
    Otherwise the others get None: that is for the command line, whose ranks do nothing else.
    """
    rank = world().rank
    with signals.handled_by(_quit, ["SIGQUIT"]), rank_resources(threads) as resources:
        if rank:
            return _run_worker(resources, share, preload)
        return _run_root(drive, resources, share)


def _quit(number: int) -> None:
    """When a rank dies, mpiexec.gforker sends SIGQUIT, and exits with 0 if the rest die of it."""
    os.write(2, b"Error: the launcher is ending the job, as it does when an MPI rank has died.\n")
    os._exit(1)


def _run_root(drive: Callable[[OpenPool], Any], resources: RankResources, share: bool) -> Any:
    root = MpiPool(resources, together=not share)
    with closing(root.channel):
        try:
            value = drive(root.pool)
        except BaseException as error:
            root.channel.send(root.channel.peers, "end", _portable(error))
            raise
        root.channel.send(root.channel.peers, "end", value if share else None)
    return value


class MpiPool:
    """Rank 0's `WorkerPool`. A task goes to the rank with the fewest open tasks per thread."""

    message_seconds = 1.5e-4

    def __init__(self, resources: RankResources, together: bool) -> None:
        size = world().size
        self.ranks = {0: resources}
        self.threads, self.load = np.ones(size), np.zeros(size)
        self.tasks: dict[int, Future[Any]] = {}
        self.numbers = itertools.count()
        self.failure: BaseException | None = None
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.channel = Channel(range(1, size), self._receive, together)
        self.channel.thread.start()

    @contextmanager
    def pool(self, job: Job) -> Iterator["MpiPool"]:
        """Sends the job to every rank. One that is slow to set up delays only its first tasks."""
        self.channel.send(self.channel.peers, "job", serialize_job(job))
        self.own = ThreadPool(job, self.ranks[0].threads)
        with closing(self.own):
            with self.changed:
                self.changed.wait_for(lambda: self.failure or len(self.ranks) == len(self.load))
                for rank, resources in self.ranks.items():
                    self.threads[rank] = resources.threads
                self.cores = int(self.threads.sum())
                self.usable = total_usable_cores(self.ranks.values())
            try:
                yield self
            finally:
                self.channel.send(self.channel.peers, "halt")

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        with self.lock:
            if self.failure:
                raise self.failure
            rank, number = int(np.argmin(self.load / self.threads)), next(self.numbers)
            self.load[rank] += 1
            task = self.tasks[number] = Future()
        if rank:
            self.channel.send([rank], "task", (number, chunks, hint))
        else:
            reply = partial(_reply, partial(self._receive, 0), number)
            self.own.submit(chunks, hint).add_done_callback(reply)
        return task

    def _receive(self, rank: int, kind: str, body: Any) -> None:
        with self.changed:
            if kind == "resources":
                self.ranks[rank] = body
            elif kind == "done":
                self.load[rank] -= 1
                if task := self.tasks.pop(body[0], None):
                    task.set_result(body[1])
            else:
                self.failure = self.failure or body or RunError(f"MPI rank {rank} is lost.")
                while self.tasks:
                    self.tasks.popitem()[1].set_exception(self.failure)
            self.changed.notify()


def _run_worker(resources: RankResources, share: bool, preload: str) -> Any:
    """Serves rank 0's messages until the run ends, and returns or raises what it ended with.

    A signal is forwarded to rank 0. If this rank died of it, the launcher would kill rank 0 before
    that had saved.
    """
    inbox: SimpleQueue[tuple[str, Any]] = SimpleQueue()
    channel = Channel([0], lambda _, kind, body: inbox.put((kind, body)), together=not share)
    channel.thread.start()
    tell = partial(channel.send, [0])
    pool: ThreadPool | None = None
    with signals.handled_by(lambda number: inbox.put(("signal", number))), ExitStack() as stack:
        stack.callback(channel.close)
        tell("resources", resources)
        if preload:
            with suppress(Exception):  # A real failure recurs with the job, and is reported.
                import_module(preload)
        while (message := inbox.get())[0] not in ("end", "lost"):
            kind, body = message
            try:
                if kind == "job":
                    pool = ThreadPool(deserialize_job(body), resources.threads)
                    stack.callback(pool.close)
                elif kind == "task" and pool:
                    pool.submit(*body[1:]).add_done_callback(partial(_reply, tell, body[0]))
                elif kind == "halt" and pool:
                    pool.close()
                elif kind == "signal":
                    tell("failed", signals.exception_for(body))
            except Exception as error:
                tell("failed", _portable(error))
    if isinstance(message[1], BaseException):
        raise message[1]
    return message[1]


def _reply(tell: Callable[[str, Any], None], number: int, task: "Future[Any]") -> None:
    """Reports a finished task to rank 0, unless it was cancelled or interrupted."""
    if task.cancelled():
        return
    if error := task.exception():
        tell("failed", _portable(error))
    elif task.result() is not None:
        tell("done", (number, task.result()))


def _portable(error: BaseException) -> BaseException:
    """An exception that survives pickling. An unexpected one becomes a RunError with the rank."""
    if isinstance(error, InputError | RunError | KeyboardInterrupt | SystemExit):
        return error
    cause = traceback.format_exception_only(error)[-1].strip()
    return RunError(f"MPI rank {world().rank} failed: {cause}")
