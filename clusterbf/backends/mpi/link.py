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
from functools import cache
from typing import Any

from clusterbf.errors import InputError

LAUNCHED = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"
"""Where launchers put the number of ranks; the first that is set is the innermost launcher's."""
SHORTEST_NAP, LONGEST_NAP = 0.001, 0.02
BEATS = 10
"""A rank is lost when this many heartbeats are missed."""


@cache
def world() -> Any:
    """COMM_WORLD, if it holds all the ranks that were launched."""
    try:
        from mpi4py import MPI
        from mpi4py.run import set_abort_status
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"The MPI backend needs mpi4py and an MPI library ({str(error).splitlines()[0]}). "
            "Install the extra 'mpi', and load the site's MPI or run: pip install mpich"
        ) from None
    launched = next((int(os.environ[name]) for name in LAUNCHED if name in os.environ), 1)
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
    """Calls `receive(rank, kind, body)` on its own thread. A silent peer gives the kind "lost"."""

    def __init__(self, peers: Iterable[int], receive: Callable[[int, str, Any], None]) -> None:
        self.comm, request = world().Idup()
        while not request.Test():
            time.sleep(LONGEST_NAP)
        self.peers, self.receive = list(peers), receive
        self.patience = float(os.environ.get("CLUSTERBF_MPI_PATIENCE", 60))
        self.missed = dict.fromkeys(self.peers, 0)
        self.outbox: deque[tuple[Iterable[int], bytes]] = deque()
        self.sending: list[tuple[Any, bytes]] = []
        self.arriving: deque[tuple[int, Any, bytearray]] = deque()
        self.wake = threading.Event()
        self.leaving = self.left = False
        self.lost: int | None = None
        self.thread = threading.Thread(target=self._run, daemon=True)

    def send(self, ranks: Iterable[int], kind: str, body: Any = None) -> None:
        self.outbox.append((ranks, pickle.dumps((kind, body))))
        self.wake.set()

    def close(self) -> None:
        """Waits until both sides have had their last word. With a rank lost, ends the job."""
        self.leaving = True
        self.thread.join()
        if self.lost is not None:
            self._abort(
                f"MPI rank {self.lost} has been silent for {self.patience:g} seconds, "
                "and is taken for dead."
            )
        self.comm.Free()

    def _abort(self, message: str) -> None:
        print(f"Error: {message}", file=sys.stderr, flush=True)
        world().Abort(1)

    def _run(self) -> None:
        try:
            self._poll()
        except Exception as error:
            self._abort(f"MPI failed on rank {self.comm.rank}: {error!r}")

    def _poll(self) -> None:
        nap, last_beat = SHORTEST_NAP, time.monotonic()
        while self.lost is None and (self.missed or self.sending or not self.left):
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
                self.lost = rank
                self.receive(rank, "lost", None)
                return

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
