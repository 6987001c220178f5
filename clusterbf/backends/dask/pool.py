"""A fault-tolerant `WorkerPool` on a Dask cluster, any part of which may die or hang.

- A task whose worker dies is submitted again.
- The tasks of a worker that stops sending heartbeats are duplicated on others (speculative
  execution), and the first result counts.
- A scheduler that doesn't answer within CLUSTERBF_DASK_PATIENCE seconds ends the run.

Dask's calls wait without a timeout for the scheduler, and some for every worker. So each blocking
call is made on a daemon thread, which can be abandoned.
"""

import asyncio
import itertools
import pickle
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

from clusterbf._util.messages import Say
from clusterbf._util.progress import ignoring_stderr_errors
from clusterbf.backends.dask.plugins import on_scheduler, on_workers
from clusterbf.backends.timeouts import timeout_from_environment
from clusterbf.backends.worker import serialize_job
from clusterbf.errors import InputError, RunError
from clusterbf.run.job import Job

MAX_TASK_ATTEMPTS = 5
"""Dask blames a worker's death on all its tasks, so one that it gives up on is submitted again."""
OPTIONAL_CALL_SECONDS = 3.0
"""How long to wait for a call that the run can do without."""
MONITOR_INTERVAL_SECONDS = 1.0
"""Between two checks of the workers' health."""
CHECKS_PER_TIMEOUT = 10
"""The timeout is counted in so many waits. A worker counts as silent after just one of them, since
a false alarm only repeats its tasks.
"""


def call_in_background(
    call: Callable[[], Any], seconds: float = OPTIONAL_CALL_SECONDS
) -> "Future[Any]":
    """Starts the call on a daemon thread, waits at most `seconds`, and returns its future."""
    answer: Future[Any] = Future()

    def run() -> None:
        try:
            answer.set_result(call())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    wait([answer], seconds)
    return answer


class _Unreachable(RunError):
    """A call to the scheduler failed. Once the run is under way, that alone doesn't end it."""


@dataclass
class _Task:
    """A task across its attempts. Two may run at once, and the first answer sets the `outcome`."""

    arguments: tuple[Sequence[int], bytes]
    attempts: int = MAX_TASK_ATTEMPTS
    outcome: "Future[Any]" = field(default_factory=Future)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_exception(error)


class DaskPool:
    """The job travels as a worker plugin: once to each worker, also to those that join later.

    `shared_cores` is the number of cores behind all the workers, if that is known.
    """

    message_seconds = 4e-3

    def __init__(self, client: Client, job: Job, say: Say, shared_cores: int | None = None) -> None:
        self.client, self.name = client, f"clusterbf-{uuid.uuid4().hex}"
        self.say, self.shared_cores = ignoring_stderr_errors()(say), shared_cores
        self.timeout = timeout_from_environment("CLUSTERBF_DASK_PATIENCE", 120)
        self.job_plugin, self.task, self.check = on_workers(self.name, serialize_job(job))
        self.cleanup_plugin, self.remove_plugins = on_scheduler(self.name, client.id)
        self.loop = cast(Any, client.loop).asyncio_loop
        self.futures: dict[str, Any] = {}
        self.in_flight: dict[str, _Task] = {}
        self.numbers = itertools.count()
        self.cores = 0
        self.silent: set[str] = set()
        self.stuck: set[str] = set()
        self.failure: RunError | None = None
        self.closed = threading.Event()

    @property
    def usable(self) -> int:
        return min(self.cores, self.shared_cores or self.cores)

    def start(self) -> None:
        """Registers the plugins, counts the workers' threads, and starts to monitor them."""
        self._ask(partial(self.client.register_plugin, self.cleanup_plugin, name=self.name))
        self.installed = call_in_background(self._install)
        if self.installed.done():
            self.installed.result()
        self._check_workers()
        threading.Thread(target=self._monitor, daemon=True).start()

    def _install(self) -> None:
        """Sends the job to the workers, and checks their versions.

        With a silent worker this never returns, but the others have the plugin.
        """
        # A worker that dies just now fails the call, but the others still get the plugin.
        with suppress(OSError):
            self.client.register_plugin(self.job_plugin, name=self.name)
        if self.closed.is_set():
            return self._clean_up()  # The run was stopped while the job was on its way.
        for fault in self.client.run(self.check, on_error="ignore").values():
            if fault:
                raise RunError(fault)

    def _ask(self, call: Callable[[], Any]) -> Any:
        """The result of a call to the scheduler, or a RunError after the timeout.

        That is counted in waits and not by the clock, so that a suspended run doesn't time out.
        """
        answer = call_in_background(call, 0)
        for beat in range(CHECKS_PER_TIMEOUT):
            if wait([answer], self.timeout / CHECKS_PER_TIMEOUT).done or self.closed.is_set():
                try:
                    return answer.result(0)
                except OSError as error:
                    raise _Unreachable(f"The Dask scheduler is gone: {error}") from None
            if beat == 1:
                self.say("Waiting for the Dask scheduler, which doesn't answer.")
        raise RunError(
            f"The Dask scheduler has been silent for {self.timeout:g} seconds. If it is only "
            "busy, set CLUSTERBF_DASK_PATIENCE to more."
        )

    def _monitor(self) -> None:
        while not self.closed.wait(MONITOR_INTERVAL_SECONDS):
            try:
                self._check_workers()
            except _Unreachable:
                continue
            except RunError as error:
                self.failure = error
                for task in self.in_flight.copy().values():
                    task.fail(error)
                return
            except Exception:
                continue  # If the scheduler is gone, the tasks say so.

    def _check_workers(self) -> None:
        """Updates `cores`, and duplicates the tasks that were stuck at two checks in a row.

        Dask itself would leave a silent worker its tasks for five minutes or more.
        """
        call = getattr(self.client.scheduler, self.name)
        worker_health = partial(self.client.sync, call, seconds=self.timeout / CHECKS_PER_TIMEOUT)
        self.cores, silent, live, stuck = self._ask(worker_health)
        for address in sorted(set(silent) - self.silent):
            self.say(f"The Dask worker {address} is silent. Others will do its tasks.")
        for key in self.stuck.intersection(stuck if live else ()):
            if task := self.in_flight.pop(key, None):
                self._attempt(task, workers=list(live), allow_other_workers=True)
        self.silent, self.stuck = set(silent), set(stuck)

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        task = _Task((chunks, pickle.dumps(hint)))
        self._attempt(task)
        return task.outcome

    def _attempt(self, task: _Task, **where: Any) -> None:
        """Submits the task under a new key. `where` has Dask's options for choosing workers."""
        key = f"{self.name}-{next(self.numbers)}"
        self.in_flight[key] = task
        try:
            future = self.futures[key] = self.client.submit(
                self.task, *task.arguments, key=key, **where
            )
            attempt = asyncio.run_coroutine_threadsafe(_fetch(future), self.loop)
            attempt.add_done_callback(partial(self._on_attempt_done, key, task))
        except Exception as error:
            task.fail(RunError(f"The Dask scheduler is gone: {error}"))
        if self.failure:
            task.fail(self.failure)

    def _on_attempt_done(self, key: str, task: _Task, attempt: "Future[Any]") -> None:
        """Passes a partial on to the driver, or else retries the task or fails it."""
        self.futures.pop(key).release()  # An error's traceback would keep it on the scheduler.
        replaced = self.in_flight.pop(key, None) is None
        if self.closed.is_set() or task.outcome.done():
            return
        answer = CancelledError() if attempt.cancelled() else attempt.result()
        if isinstance(answer, tuple):
            with suppress(InvalidStateError):
                task.outcome.set_result(*answer)
        elif not replaced:
            # Until all workers have the plugin, a task may just have come too early.
            task.attempts -= answer is not None or self.installed.done()
            if task.attempts and (answer is None or isinstance(answer, KilledWorker)):
                self._attempt(task)
            else:
                task.fail(_as_exception(answer))

    def close(self) -> None:
        """Cancels the queued tasks and interrupts the running ones. The client stays usable."""
        self.closed.set()
        if self.client.status == "running":
            call_in_background(self._clean_up, OPTIONAL_CALL_SECONDS * (self.failure is None))

    def _clean_up(self) -> None:
        self.client.cancel(list(self.futures.copy().values()))
        self.client.run_on_scheduler(self.remove_plugins)


async def _fetch(future: Any) -> Any:
    """The task's answer, or its exception. Dask's own executor hangs if fetching fails."""
    try:
        return await future
    except Exception as error:
        return error


def _as_exception(answer: Any) -> Exception:
    """The error that the user sees for a task's last, failed attempt."""
    if isinstance(answer, CancelledError | CommClosedError):
        return RunError("Dask cancelled a task, or its scheduler is gone.")
    if isinstance(answer, InputError):
        return answer
    if isinstance(answer, str):
        return RunError(answer)
    if answer is None or isinstance(answer, KilledWorker):
        return RunError("Dask workers keep dying. Look in their logs, and at their memory limit.")
    error = RunError(f"A Dask worker failed: {answer!r}")
    error.__cause__ = answer
    return error
