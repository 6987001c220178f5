"""A pool of child processes on this machine, for a job whose map step holds the GIL.

Each child reads pickles from its standard input, first the job and then one task at a time, and
answers on its standard output. It ends as soon as its input closes, so it never outlives the
driver. Unlike those of `multiprocessing`, it doesn't import the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, cast

from clusterbf.backends.environment import worker_environment
from clusterbf.backends.threads import ThreadPool
from clusterbf.backends.worker import deserialize_job, serialize_job
from clusterbf.errors import RunError
from clusterbf.run.cores import usable_cores
from clusterbf.run.job import Job

_COMMAND = sys.executable, "-c", f"from {__name__} import serve; serve()"


def local_pool(job: Job, cores: int | None) -> "ThreadPool | ProcessPool":
    """Threads, unless they would only take turns."""
    cores = cores or usable_cores()
    return ProcessPool(job, cores) if job.holds_gil and cores > 1 else ThreadPool(job, cores)


class ProcessPool:
    """A `WorkerPool` of up to `cores` children. A thread starts each, and waits for its answers."""

    message_seconds = 3e-4

    def __init__(self, job: Job, cores: int) -> None:
        self.cores, self.usable, self.job = cores, min(cores, usable_cores()), serialize_job(job)
        self.executor = ThreadPoolExecutor(cores, "clusterbf")
        self.children: dict[int, subprocess.Popen[bytes]] = {}
        self.lock, self.closed = threading.Lock(), False

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        return self.executor.submit(self._run, chunks, hint)

    def _run(self, chunks: Sequence[int], hint: Any) -> Any:
        messages: list[Any] = [(chunks, hint)]
        with self.lock:
            if self.closed:
                return None
            if (thread := threading.get_ident()) not in self.children:
                self.children[thread] = _start()
                messages.insert(0, self.job)
        child = self.children[thread]
        try:
            for message in messages:
                _send(cast(IO[bytes], child.stdin), message)
            answer = pickle.load(cast(IO[bytes], child.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            raise RunError(
                f"A worker process ended with status {child.wait()}. If the system killed it for "
                "its memory, use fewer --workers."
            ) from None
        if isinstance(answer, RunError):
            raise answer
        return answer

    def close(self) -> None:
        with self.lock:
            self.closed = True
        for child in self.children.values():
            child.kill()
        self.executor.shutdown(cancel_futures=True)
        for child in self.children.values():
            with suppress(OSError), child:  # That closes its pipes, and waits for it.
                pass


def _start() -> "subprocess.Popen[bytes]":
    """In a session of its own, so that Ctrl-C reaches the driver alone."""
    return subprocess.Popen(
        _COMMAND,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | worker_environment(),
        start_new_session=True,
    )


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve() -> None:
    """A child's whole life. A scheduler's SIGTERM is left to the driver, which first saves."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def answer(task: "Future[Any]") -> None:
        error = task.exception()
        with suppress(OSError):
            _send(answers, RunError(f"A worker failed: {error!r}") if error else task.result())

    with suppress(EOFError, pickle.UnpicklingError):
        pool = ThreadPool(deserialize_job(pickle.load(sys.stdin.buffer)), 1)
        while True:
            pool.submit(*pickle.load(sys.stdin.buffer)).add_done_callback(answer)
    os._exit(0)
