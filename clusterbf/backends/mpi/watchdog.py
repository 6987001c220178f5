"""A timeout for MPI_Init and MPI_Finalize, kept by a watchdog process.

Both calls wait for every rank, without limit, and no Python code runs meanwhile. So a child process
kills the rank if the call takes too long. The child exits when its standard input closes.
"""

import atexit
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from clusterbf.backends.timeouts import timeout_from_environment

START_TIMEOUT_FACTOR = 5
"""The start may take this many timeouts, as thousands of ranks may load Python from one disk."""
WAITING_MESSAGE = "Waiting for the other MPI ranks to start."
_RANK_VARIABLES = "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"

# It counts short waits, and not the clock, so that it doesn't end a job that was suspended.
_WATCHDOG_SCRIPT = """
import os, select, signal, sys
rank, seconds, times, notice, error = sys.argv[1:]
signal.signal(signal.SIGINT, signal.SIG_IGN)
for beat in range(10 * int(times)):
    if beat == 10 and notice:
        print(notice, file=sys.stderr, flush=True)
    if select.select([0], [], [], float(seconds) / 10)[0] or os.getppid() != int(rank):
        sys.exit()
print("Error:", error, file=sys.stderr, flush=True)
os.kill(int(rank), signal.SIGKILL)
"""


def mpi_timeout() -> float:
    """The seconds after which a silent rank is taken for dead."""
    return timeout_from_environment("CLUSTERBF_MPI_PATIENCE", 60)


def start_timeout_message() -> str:
    return (
        f"Some MPI rank has not started after {START_TIMEOUT_FACTOR * mpi_timeout():g} seconds. "
        "Check the job's nodes. If they are only slow, set CLUSTERBF_MPI_PATIENCE to more seconds."
    )


@contextmanager
def guarding_init() -> Iterator[None]:
    """Guards MPI_Init. Ranks 0 and 1 both report a long wait, in case one is itself stuck."""
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
    watch = _start(
        START_TIMEOUT_FACTOR,
        WAITING_MESSAGE * (rank in ("0", "1")),
        start_timeout_message(),
        subprocess.PIPE,
    )
    try:
        yield
    finally:
        if watch:
            watch.kill()
            watch.communicate()


def guard_finalize() -> None:
    """Guards MPI_Finalize, which mpi4py calls after Python has ended.

    It is only for a program whose ranks all end together.
    """
    error = "Some MPI rank doesn't exit, so the job is ended. What was saved or printed stands."
    mpi_timeout()  # A bad setting is refused now.
    # The pipe's other end stays open until this process is gone.
    atexit.register(lambda: _start(1, "", error, os.pipe()[0]))


def _start(times: int, notice: str, error: str, stdin: int) -> "subprocess.Popen[bytes] | None":
    """A watchdog that prints `notice` after one timeout, and `error` after `times` of them."""
    arguments = map(str, [os.getpid(), mpi_timeout(), times, notice, error])
    if os.name == "posix":
        with suppress(OSError):
            command = [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT, *arguments]
            return subprocess.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL)
    return None
