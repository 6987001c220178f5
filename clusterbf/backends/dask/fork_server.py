"""A quicker start for local Dask workers, through multiprocessing's fork server.

The server imports the libraries once, while the driver plans, and each worker is forked from it. A
Python process has only one fork server, which keeps the environment that it began with. So only the
command line, which owns its process, starts one, and only on Linux, where forking is safe.
"""

import multiprocessing
import os
import sys

from clusterbf.backends.environment import worker_environment
from clusterbf.run.signals import blocked_in_children

method = "spawn"
"""The start method of local workers: "forkserver" once `start_server` has succeeded."""


def start_server(preload: str) -> None:
    """Starts the fork server, which imports the module `preload` in the background."""
    global method
    if sys.platform != "linux":
        return
    from multiprocessing import forkserver

    multiprocessing.set_forkserver_preload([f"{__package__}.fork_server_preload", preload])
    # Before Python 3.13 the server ignores our path, and looks in the working folder first.
    settings = worker_environment()
    before = dict(os.environ)
    os.environ.update(settings)
    try:
        with blocked_in_children():
            forkserver.ensure_running()
        method = "forkserver"
    except OSError:
        pass  # Its socket's path is too long under some TMPDIRs.
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update({name: before[name] for name in settings if name in before})
