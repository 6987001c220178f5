"""Connecting to a Dask cluster: through the caller's client, by address, or to a new local one."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import dask.config
from distributed import Client, LocalCluster, Security
from distributed.comm import get_address_host_port

from clusterbf.backends.dask import fork_server
from clusterbf.backends.dask.pool import DaskPool, call_in_background
from clusterbf.errors import InputError, RunError
from clusterbf.options import Execution
from clusterbf.run.cores import usable_cores
from clusterbf.run.job import Job
from clusterbf.run.signals import blocked_in_children

# Dask's profiler, health checks and monitors wake up to 1,000 times a second, on the cores that
# do the work.
_LOW_OVERHEAD_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1 minute",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
}


@contextmanager
def dask_pool(job: Job, execution: Execution) -> Iterator[DaskPool]:
    """The pool for a job. A cluster that it started or joined is closed or left afterwards."""
    shared_cores = None if execution.on_cluster else usable_cores()
    with (
        _connect(execution) as client,
        closing(DaskPool(client, job, execution.say, shared_cores)) as pool,
    ):
        pool.start()
        if not pool.cores:
            execution.say("The Dask cluster has no workers yet. The run starts when one joins.")
        yield pool


@contextmanager
def _connect(execution: Execution) -> Iterator[Client]:
    if execution.client is not None:
        client = execution.client
        if not isinstance(client, Client) or client.asynchronous or client.status != "running":
            raise InputError("client must be an open distributed.Client that is not asynchronous.")
        yield client
    elif execution.scheduler is not None:
        client = _join(execution.scheduler)
        try:
            yield client
        finally:
            call_in_background(client.close)
    else:
        with (
            # A worker that is started again reads the configuration again.
            dask.config.set({"distributed.worker.multiprocessing-method": fork_server.method}),
            local_cluster(execution.workers or usable_cores()) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client


def local_cluster(workers: int) -> LocalCluster:
    """Single-threaded processes on the loopback interface. By default Dask serves HTTP on all."""
    try:
        with blocked_in_children(), dask.config.set(_LOW_OVERHEAD_CONFIG):
            return LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                protocol="tcp://",
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
    except RuntimeError as error:
        raise RunError(
            "The Dask workers failed to start. They import the main script, so it must call fit "
            'under: if __name__ == "__main__":'
        ) from error


def _join(scheduler: str) -> Client:
    """A new client of the scheduler that an address or a scheduler file names."""
    is_address = ":" in scheduler and not os.path.isfile(scheduler)
    address = scheduler if is_address else _address_in(scheduler)
    try:
        # Checked first, as a Client that fails on them holds up the exit for a minute.
        get_address_host_port(address)
        keys = Security().get_connection_args("client")["ssl_context"]
        if address.startswith(("tls:", "wss:")) and keys is None:
            raise ValueError("Dask's configuration has no keys under distributed.comm.tls.")
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Can't join the Dask scheduler {scheduler}: {str(error) or 'it is silent.'}"
        ) from None


def _address_in(file: str) -> str:
    """The address in a scheduler file. Dask itself would wait silently for an absent one."""
    try:
        return str(json.loads(Path(file).read_bytes())["address"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"There is no scheduler file at {file}. Give the one that "
            "'dask scheduler --scheduler-file' wrote, or an address such as tcp://host:8786."
        ) from None
