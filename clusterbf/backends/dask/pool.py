"""Tasks on a Dask cluster, any part of which may die or fall silent.

Dask's calls wait without limit for the scheduler, and some for every worker. So all that wait are
made on threads that can be left behind.
"""

import asyncio
import itertools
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
from clusterbf._util.progress import read_or_not
from clusterbf.backends.dask.remote import on_scheduler, on_workers
from clusterbf.backends.patience import patience
from clusterbf.backends.worker import parcel
from clusterbf.errors import InputError, RunError
from clusterbf.run.job import Job

ATTEMPTS = 5
"""Dask blames a worker's death on all its tasks, so one that it gives up on is tried again."""
BRIEF = 3.0
"""Seconds to wait for a call that the run can do without."""
LOOK = 1.0
"""Seconds between looks at the cluster."""
BEATS = 10
"""A worker is passed over after this fraction of the patience, as that only repeats its tasks."""


def briefly(call: Callable[[], Any], seconds: float = BRIEF) -> "Future[Any]":
    """Starts the call on a thread of its own, and waits no longer than `seconds` for it."""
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
    """Once the run is under way, one failed call is no reason to end it."""


@dataclass
class _Task:
    """It may be under way twice. The first answer counts."""

    arguments: tuple[Sequence[int], Any]
    attempts: int = ATTEMPTS
    outcome: "Future[Any]" = field(default_factory=Future)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_exception(error)


class DaskPool:
    """The job travels as a worker plugin: once to each worker, those that join later too.

    `most` is the number of cores that the workers share, if that is known.
    """

    message_seconds = 4e-3

    def __init__(self, client: Client, job: Job, say: Say, most: int | None = None) -> None:
        self.client, self.name = client, f"clusterbf-{uuid.uuid4().hex}"
        self.say, self.most = read_or_not()(say), most
        self.patience = patience("CLUSTERBF_DASK_PATIENCE", 120)
        self.holder, self.task, self.check = on_workers(self.name, parcel(job))
        self.janitor, self.dismiss = on_scheduler(self.name, client.id)
        self.loop = cast(Any, client.loop).asyncio_loop
        self.futures: dict[str, Any] = {}
        self.under_way: dict[str, _Task] = {}
        self.numbers = itertools.count()
        self.cores = 0
        self.silent: set[str] = set()
        self.stuck: set[str] = set()
        self.failure: RunError | None = None
        self.closed = threading.Event()

    @property
    def usable(self) -> int:
        return min(self.cores, self.most or self.cores)

    def start(self) -> None:
        self._ask(partial(self.client.register_plugin, self.janitor, name=self.name))
        self.installed = briefly(self._install)
        if self.installed.done():
            self.installed.result()
        self._look()
        threading.Thread(target=self._watch, daemon=True).start()

    def _install(self) -> None:
        """With a silent worker this doesn't end, but the others have the plugin."""
        # So they have if a worker dies just now, which fails the call.
        with suppress(OSError):
            self.client.register_plugin(self.holder, name=self.name)
        if self.closed.is_set():
            return self._leave()  # The run was stopped while the job was on its way.
        for fault in self.client.run(self.check, on_error="ignore").values():
            if fault:
                raise RunError(fault)

    def _ask(self, call: Callable[[], Any]) -> Any:
        """The scheduler's answer. Silence is counted in beats, so a suspended run loses none."""
        answer = briefly(call, 0)
        for beat in range(BEATS):
            if wait([answer], self.patience / BEATS).done or self.closed.is_set():
                try:
                    return answer.result(0)
                except OSError as error:
                    raise _Unreachable(f"The Dask scheduler is gone: {error}") from None
            if beat == 1:
                self.say("Waiting for the Dask scheduler, which doesn't answer.")
        raise RunError(
            f"The Dask scheduler has been silent for {self.patience:g} seconds. If it is only "
            "busy, set CLUSTERBF_DASK_PATIENCE to more."
        )

    def _watch(self) -> None:
        while not self.closed.wait(LOOK):
            try:
                self._look()
            except _Unreachable:
                continue
            except RunError as error:
                self.failure = error
                for task in self.under_way.copy().values():
                    task.fail(error)
                return
            except Exception:
                continue  # If the scheduler is gone, the tasks say so.

    def _look(self) -> None:
        """Dask leaves a silent worker its tasks for five minutes or more. Others get them here."""
        call = getattr(self.client.scheduler, self.name)
        census = partial(self.client.sync, call, seconds=self.patience / BEATS)
        self.cores, silent, live, stuck = self._ask(census)
        for address in sorted(set(silent) - self.silent):
            self.say(f"The Dask worker {address} is silent. Others will do its tasks.")
        for key in self.stuck.intersection(stuck if live else ()):
            if task := self.under_way.pop(key, None):
                self._attempt(task, workers=list(live), allow_other_workers=True)
        self.silent, self.stuck = set(silent), set(stuck)

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        task = _Task((chunks, hint))
        self._attempt(task)
        return task.outcome

    def _attempt(self, task: _Task, **where: Any) -> None:
        key = f"{self.name}-{next(self.numbers)}"
        self.under_way[key] = task
        try:
            future = self.futures[key] = self.client.submit(
                self.task, *task.arguments, key=key, **where
            )
            attempt = asyncio.run_coroutine_threadsafe(_fetch(future), self.loop)
            attempt.add_done_callback(partial(self._settle, key, task))
        except Exception as error:
            task.fail(RunError(f"The Dask scheduler is gone: {error}"))
        if self.failure:
            task.fail(self.failure)

    def _settle(self, key: str, task: _Task, attempt: "Future[Any]") -> None:
        self.futures.pop(key).release()  # An error's traceback would keep it on the scheduler.
        replaced = self.under_way.pop(key, None) is None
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
                task.fail(_explain(answer))

    def close(self) -> None:
        """Cancels what waits and stops what runs. The client stays as we found it."""
        self.closed.set()
        if self.client.status == "running":
            briefly(self._leave, BRIEF * (self.failure is None))

    def _leave(self) -> None:
        self.client.cancel(list(self.futures.copy().values()))
        self.client.run_on_scheduler(self.dismiss)


async def _fetch(future: Any) -> Any:
    """The answer, or what went wrong. Dask's own executor never settles if fetching fails."""
    try:
        return await future
    except Exception as error:
        return error


def _explain(answer: Any) -> Exception:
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
