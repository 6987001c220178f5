"""Messages between ranks that neither spin nor hang.

MPI's blocking calls burn a core while they wait, and wait for ever on a dead rank if the launcher
lets the others live, as srun does. So one thread polls, sleeps, and listens for heartbeats.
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
from clusterbf._util.progress import read_or_not
from clusterbf.backends.mpi import watchdog
from clusterbf.errors import InputError

LAUNCHED = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"
"""Where launchers put the number of ranks; the first that is set is the innermost launcher's."""
SHORTEST_NAP, LONGEST_NAP = 0.001, 0.05
BEATS = 10
"""A rank is lost when this many heartbeats are missed."""
_tell = read_or_not()(say)


@cache
def world() -> Any:
    """COMM_WORLD, if it holds all the ranks that were launched."""
    launched = next((int(os.environ[name]) for name in LAUNCHED if name in os.environ), 1)
    starts = launched > 1 and "mpi4py.MPI" not in sys.modules
    try:
        with watchdog.watching_the_start() if starts else nullcontext():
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


class Link:
    """Calls `receive(rank, kind, body)` on its own thread. A silent peer gives the kind "lost".

    The ranks come `together`, unless a script may keep some of them busy before it calls us.
    """

    def __init__(
        self, peers: Iterable[int], receive: Callable[[int, str, Any], None], together: bool
    ) -> None:
        self.peers, self.receive = list(peers), receive
        self.patience = watchdog.mpi_patience()
        self.comm = self._meet(together)
        self.missed = dict.fromkeys(self.peers, 0)
        self.outbox: deque[tuple[Iterable[int], bytes]] = deque()
        self.sending: list[tuple[Any, bytes]] = []
        self.arriving: deque[tuple[int, Any, bytearray]] = deque()
        self.wake = threading.Event()
        self.leaving = self.left = False
        self.fault = ""
        self.thread = threading.Thread(target=self._run, daemon=True)

    def _meet(self, together: bool) -> Any:
        comm, request = world().Idup()
        waited, told = 0.0, world().rank > 1
        while not request.Test():
            time.sleep(nap := min(SHORTEST_NAP + waited / 20, LONGEST_NAP))
            waited += nap
            if waited > self.patience and not told:
                told = True
                _tell(watchdog.WAITING)
            if together and waited > watchdog.SLOW_START * self.patience:
                self._abort(watchdog.never_started())
        return comm

    def send(self, ranks: Iterable[int], kind: str, body: Any = None) -> None:
        self.outbox.append((ranks, pickle.dumps((kind, body))))
        self.wake.set()

    def close(self) -> None:
        """Waits until both sides have had their last word. With a rank lost, ends the job."""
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
            self._give_up(self.comm.rank, f"MPI failed on rank {self.comm.rank}: {error!r}")

    def _give_up(self, rank: int, fault: str) -> None:
        """The job is ended on closing, so rank 0 can save first."""
        self.fault = fault
        self.receive(rank, "lost", None)

    def _poll(self) -> None:
        nap, last_beat = SHORTEST_NAP, time.monotonic()
        while not self.fault and (self.missed or self.sending or not self.left):
            self.wake.clear()
            if self.leaving and not self.left:
                self.send(self.peers, "bye")
                self.left = True
            if time.monotonic() - last_beat > self.patience / BEATS:
                last_beat = time.monotonic()
                self._beat()
            busy = self._push() | self._pull()
            nap = SHORTEST_NAP if busy else min(2 * nap, LONGEST_NAP)
            self.wake.wait(nap)

    def _beat(self) -> None:
        """Silence is counted in beats, not by the clock, so a suspended job loses no rank."""
        if not self.left:
            self.send(self.peers, "alive")
        for rank in self.missed:
            self.missed[rank] += 1
            if self.missed[rank] > BEATS:
                silent = f"MPI rank {rank} has been silent for {self.patience:g} seconds"
                return self._give_up(rank, f"{silent}, and is taken for dead.")

    def _push(self) -> bool:
        while self.outbox:
            ranks, message = self.outbox.popleft()
            self.sending += [(self.comm.Isend(message, rank), message) for rank in ranks]
        self.sending = [each for each in self.sending if not each[0].Test()]
        return bool(self.sending)

    def _pull(self) -> bool:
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
