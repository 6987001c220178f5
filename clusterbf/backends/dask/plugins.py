"""The code that runs inside a Dask cluster: a worker plugin, a scheduler plugin and the task.

All of it is defined inside functions, because cloudpickle sends local definitions by value. As they
use no global of this package, the scheduler needs no clusterbf, and a worker that lacks it can say
so. `name` is unique to a run, so that several runs can share a cluster.
"""

import asyncio
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin, get_worker
from distributed.metrics import time as scheduler_time

from clusterbf.version import __version__

Remote = Callable[..., Any]


def on_workers(name: str, job: bytes) -> tuple[WorkerPlugin, Remote, Remote]:
    """The plugin that holds the serialised `job`, the task function, and the version check.

    A task gets its hint as pickled bytes too, since Dask would unpickle an object before the check,
    and a worker without its class would die. A task returns one of three things:

        (partial,)  its chunks' partial
        a string    an error message, if the worker's clusterbf is absent or of another version
        None        if the worker is closing or doesn't have the plugin yet: the task is sent again
    """
    version = __version__

    def check(dask_worker: Any) -> str | None:
        try:
            from clusterbf.version import __version__ as found
        except ImportError:
            found = ""
        if found == version:
            return None
        has = f"clusterbf {found}" if found else "no clusterbf"
        return (
            f"The Dask worker {dask_worker.address} has {has}. "
            f"Install clusterbf {version} in the workers' environment, and restart them."
        )

    class JobPlugin(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            self.lock, self.closed = threading.Lock(), False
            self.ready: Any = None

        def worker(self) -> Any:
            from clusterbf.backends.worker import Worker, deserialize_job

            with self.lock:
                self.ready = self.ready or Worker(deserialize_job(job))
            if self.closed:
                self.ready.close()
            return self.ready

        def teardown(self, worker: Any) -> None:
            self.closed = True
            if self.ready:
                self.ready.close()

    def clusterbf_task(chunks: list[int], hint: bytes) -> Any:
        dask_worker = get_worker()
        if fault := check(dask_worker):
            return fault
        job_plugin: Any = dask_worker.plugins.get(name)
        if not hasattr(job_plugin, "ready"):
            return time.sleep(0.2)
        partial = job_plugin.worker().run(chunks, pickle.loads(hint))
        return None if partial is None else (partial,)

    return JobPlugin(), clusterbf_task, check


def on_scheduler(name: str, owner: str) -> tuple[SchedulerPlugin, Remote]:
    """The scheduler's plugin, and the function that removes both of the run's plugins.

    The plugin calls that function if the client `owner` disconnects, as when it is killed. It also
    answers the remote call `name` with `worker_health`. As a function that the client sent each
    time, that would put a line in the scheduler's log every second.
    """

    async def remove_plugins(dask_scheduler: Any) -> None:
        dask_scheduler.handlers.pop(name, None)
        with suppress(ValueError):
            dask_scheduler.remove_plugin(name)
        with suppress(ValueError, OSError):
            await dask_scheduler.unregister_worker_plugin(None, name=name)

    class CleanupPlugin(SchedulerPlugin):
        async def start(self, scheduler: Any) -> None:
            scheduler.handlers[name] = lambda seconds: worker_health(seconds, scheduler)

        def remove_client(self, scheduler: Any, client: str) -> None:
            if client == owner:
                self.tidying = asyncio.ensure_future(remove_plugins(scheduler))

    def worker_health(
        seconds: float, dask_scheduler: Any
    ) -> tuple[int, list[str], list[str], list[str]]:
        """The responsive threads, the silent workers, the responsive workers and the stuck tasks.

        A worker is silent after `seconds` without a heartbeat. With none silent, the lists are
        empty. Results are fetched in batches, so a silent worker can hold up one that is on
        another: all unfetched results count as stuck.
        """
        workers = list(dask_scheduler.workers.values())
        # Heartbeats are len(workers) / 200 seconds apart in a large cluster.
        since = scheduler_time() - seconds - len(workers) / 40
        live = [each for each in workers if each.last_seen >= since]
        silent = [each for each in workers if each.last_seen < since]
        threads = sum(each.nthreads for each in live)
        if not silent:
            return threads, [], [], []
        tasks = [task for each in silent for task in each.processing]
        tasks += [task for each in workers for task in each.has_what]
        keys = [task.key for task in tasks if str(task.key).startswith(name)]
        return threads, [each.address for each in silent], [each.address for each in live], keys

    return CleanupPlugin(), remove_plugins
