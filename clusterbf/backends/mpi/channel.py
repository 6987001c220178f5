"""Non-blocking messages between MPI ranks, with heartbeats to detect a dead one.

MPI's blocking calls busy-wait, which takes a core from the computation. They also wait for ever on
a dead rank if the launcher lets the others live, as srun does. So one thread in each rank polls
non-blocking sends and receives, with exponential backoff, and exchanges heartbeats with its peers.
"""

import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import cache
from typing import Any

from clusterbf._util.messages import say
from clusterbf._util.progress import ignoring_stderr_errors
from clusterbf.backends.mpi import watchdog
from clusterbf.errors import InputError

WORLD_SIZE_VARIABLES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"
"""Where launchers put the number of ranks; the first that is set is the innermost launcher's."""
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.001, 0.05
HEARTBEATS_PER_TIMEOUT = 10
"""A rank is taken for dead when this many heartbeats in a row are missed."""
_tell = ignoring_stderr_errors()(say)


@cache
def world() -> Any:
    """Initialises MPI and returns COMM_WORLD. Raises an InputError if the set-up can't work."""
    launched = next(
        (int(os.environ[name]) for name in WORLD_SIZE_VARIABLES if name in os.environ), 1
    )
    starts = launched > 1 and "mpi4py.MPI" not in sys.modules
    try:
        with watchdog.guarding_init() if starts else nullcontext():
            from mpi4py import MPI
        from mpi4py.run import set_abort_status
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"The MPI backend needs mpi4py and an MPI library ({str(error).splitlines()[0]}). "
            "Install the extra 'mpi', and load the site's MPI or run: pip install mpich"
        ) from None
    if MPI.COMM_WORLD.size == 1 < launched:
        raise InputError(
            f"{launched} ranks were launched, but each believes that it is alone: the launcher "
            "doesn't match the MPI library. Use that library's mpiexec, or srun --mpi=pmi2 "
            "(--mpi=pmix for Open MPI)."
        )
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise InputError("MPI was started without threads. Leave mpi4py.rc.thread_level as it is.")
    report = sys.excepthook

    def report_and_abort(*error: Any) -> None:
        """Otherwise a script that fails on one rank would leave the others waiting for it."""
        report(*error)
        set_abort_status(1)

    sys.excepthook = report_and_abort
    return MPI.COMM_WORLD


class Channel:
    """Pickled messages (kind, body) to and from the `peers`, on a communicator of its own.

    Its thread calls `receive(rank, kind, body)` for each, and with the kind "lost" for a silent
    peer. `together` says that all ranks open their channels at about the same time, so that a long
    wait for one is an error. That is not so in a user's script, which may keep some ranks busy
    first.
    """

    def __init__(
        self, peers: Iterable[int], receive: Callable[[int, str, Any], None], together: bool
    ) -> None:
        self.peers, self.receive = list(peers), receive
        self.timeout = watchdog.mpi_timeout()
        self.comm = self._duplicate_world(together)
        self.missed = dict.fromkeys(self.peers, 0)
        self.outbox: deque[tuple[Iterable[int], bytes]] = deque()
        self.sending: list[tuple[Any, bytes]] = []
        self.arriving: deque[tuple[int, Any, bytearray]] = deque()
        self.wake = threading.Event()
        self.leaving = self.left = False
        self.fault = ""
        self.thread = threading.Thread(target=self._run, daemon=True)

    def _duplicate_world(self, together: bool) -> Any:
        """A private communicator, so that no message mixes with those of the user's script."""
        comm, request = world().Idup()
        waited, told = 0.0, world().rank > 1
        while not request.Test():
            time.sleep(pause := min(MIN_POLL_SECONDS + waited / 20, MAX_POLL_SECONDS))
            waited += pause
            if waited > self.timeout and not told:
                told = True
                _tell(watchdog.WAITING_MESSAGE)
            if together and waited > watchdog.START_TIMEOUT_FACTOR * self.timeout:
                self._abort(watchdog.start_timeout_message())
        return comm

    def send(self, ranks: Iterable[int], kind: str, body: Any = None) -> None:
        self.outbox.append((ranks, pickle.dumps((kind, body))))
        self.wake.set()

    def close(self) -> None:
        """Waits until both sides have said "bye". If a rank is lost, aborts the whole MPI job."""
        self.leaving = True
        self.wake.set()
        self.thread.join()
        if self.fault:
            self._abort(self.fault)
        self.comm.Free()

    def _abort(self, message: str) -> None:
        _tell(f"Error: {message}")
        world().Abort(1)

    def _run(self) -> None:
        try:
            self._poll()
        except Exception as error:
            self._declare_lost(self.comm.rank, f"MPI failed on rank {self.comm.rank}: {error!r}")

    def _declare_lost(self, rank: int, fault: str) -> None:
        """The abort is left to `close`, so that rank 0 can first save a checkpoint."""
        self.fault = fault
        self.receive(rank, "lost", None)

    def _poll(self) -> None:
        pause, last_beat = MIN_POLL_SECONDS, time.monotonic()
        while not self.fault and (self.missed or self.sending or not self.left):
            self.wake.clear()
            if self.leaving and not self.left:
                self.send(self.peers, "bye")
                self.left = True
            if time.monotonic() - last_beat > self.timeout / HEARTBEATS_PER_TIMEOUT:
                last_beat = time.monotonic()
                self._heartbeat()
            busy = self._progress_sends() | self._progress_receives()
            pause = MIN_POLL_SECONDS if busy else min(2 * pause, MAX_POLL_SECONDS)
            self.wake.wait(pause)

    def _heartbeat(self) -> None:
        """Silence is counted in heartbeats, not by the clock, so a suspended job loses no rank."""
        if not self.left:
            self.send(self.peers, "alive")
        for rank in self.missed:
            self.missed[rank] += 1
            if self.missed[rank] > HEARTBEATS_PER_TIMEOUT:
                silent = f"MPI rank {rank} has been silent for {self.timeout:g} seconds"
                return self._declare_lost(rank, f"{silent}, and is taken for dead.")

    def _progress_sends(self) -> bool:
        """Starts the queued sends. Returns whether any is still incomplete."""
        while self.outbox:
            ranks, message = self.outbox.popleft()
            self.sending += [(self.comm.Isend(message, rank), message) for rank in ranks]
        self.sending = [each for each in self.sending if not each[0].Test()]
        return bool(self.sending)

    def _progress_receives(self) -> bool:
        """Delivers the complete messages, in order. Returns whether any was arriving."""
        from mpi4py.MPI import Status

        status = Status()
        while found := self.comm.Improbe(status=status):
            content = bytearray(status.count)
            self.arriving.append((status.source, found.Irecv(content), content))
            self.missed[status.source] = 0
        busy = bool(self.arriving)
        while self.arriving and self.arriving[0][1].Test():
            rank, _, content = self.arriving.popleft()
            kind, body = pickle.loads(content)
            if kind == "bye":
                del self.missed[rank]
            elif kind != "alive":
                self.receive(rank, kind, body)
        return busy
