"""Forecasts and progress, of a toy job on a simulated pool with its own clock."""

import heapq
import itertools
import re
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pytest

from clusterbf._util import progress
from clusterbf.options import Execution
from clusterbf.run import driver, timing
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.rounds import run_with_checkpoints
from clusterbf.run.status import QueueState, round_status
from tests.run.analyses import Counts, Tally

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


@dataclass(frozen=True)
class Rounds(Tally):
    """Three rounds with 1%, 9% and 90% of the `seconds`. A total counts the finished chunks."""

    seconds: float = 1.0
    chunks: int = 64

    def shares(self, before):
        return np.split(self.seconds * np.array([0.01, 0.09, 0.9]), [before // self.chunks])

    def work(self, before):
        return np.repeat(self.shares(before)[1][:1] / self.chunks, self.chunks)

    def other_rounds(self, before):
        earlier, rest = self.shares(before)
        return earlier.sum(), rest[1:].sum()

    def hint(self, before, since):
        return self.work(before)[:1].sum()

    def merge(self, partials):
        return sum(partials)

    def conclude(self, before, whole):
        return before + whole

    def finish(self, total):
        return Counts([total])

    def pack(self):
        return {"seconds": self.seconds, "chunks": self.chunks}


class Simulation:
    """The driver's pool, clock and queue of answers. Workers take `start_up` seconds to start."""

    message_seconds = 0

    def __init__(self, monkeypatch, out, cores, slowdown, start_up=0.0, usable=None):
        self.cores, self.usable = cores, usable or cores
        self.slowdown, self.store = slowdown * cores / self.usable, Checkpoints(out, self.unpack)
        self.now, self.free_at, self.ends, self.order = (
            0.0,
            [start_up] * cores,
            [],
            itertools.count(),
        )
        self.lines, self.stop_at = [], np.inf
        for module in driver, timing, progress:
            monkeypatch.setattr(module, "time", self)
        monkeypatch.setattr(driver, "SimpleQueue", lambda: self)
        monkeypatch.setattr(driver, "POLL_SECONDS", 0.5)
        monkeypatch.setattr(Execution, "say", lambda _, line: self.lines.append((self.now, line)))

    def unpack(self, packed):
        return Rounds(**packed)

    def monotonic(self):
        return self.now

    def submit(self, chunks, seconds):
        end = max(self.free_at[0], self.now) + self.slowdown * seconds * len(chunks)
        heapq.heapreplace(self.free_at, end)
        heapq.heappush(self.ends, (end, next(self.order), task := Future(), len(chunks)))
        return task

    def get(self, timeout):
        if self.now >= self.stop_at:
            raise KeyboardInterrupt
        if self.ends[0][0] > self.now + timeout:
            self.now += timeout
            raise driver.Empty
        self.now, _, task, partial = heapq.heappop(self.ends)
        task.set_result(partial)
        return task

    def put(self, task):
        """`get` knows which is next."""

    def empty(self):
        return True

    def run(self, job):
        pool, execution = lambda _: nullcontext(self), Execution(checkpoint_every=1e9)
        run_with_checkpoints(self.store, job.analysis, lambda: job, pool, execution)

    def times(self, ending):
        """For each line with a time and this ending: when it came, and its time over the truth."""
        found = (
            (at, re.search(rf"about (\d+) (\w+?)s? {ending}", line)) for at, line in self.lines
        )
        return [
            (at, int(match[1]) * SECONDS[match[2]] / max(self.now - at, 1))
            for at, match in found
            if match
        ]


@pytest.fixture
def simulation(monkeypatch, tmp_path):
    return lambda *given, **more: Simulation(monkeypatch, tmp_path / "out", *given, **more)


@pytest.mark.parametrize("slowdown", [0.3, 1, 3])
@pytest.mark.parametrize(("cores", "usable", "chunks"), [(1, 1, 64), (8, 2, 64), (64, 64, 64)])
def test_every_time_is_of_the_whole_run_at_its_real_speed(
    simulation, slowdown, cores, usable, chunks
):
    pool = simulation(cores, slowdown, usable=usable)
    pool.run(Rounds(seconds=100.0 * usable, chunks=chunks))
    ((when, forecast),) = pool.times("on")
    assert when < 5
    assert 0.8 < forecast < 1.25
    assert len(left := pool.times("left")) > 2
    assert all(0.6 < ratio < 1.5 for _, ratio in left)


def test_a_short_run_that_is_slow_to_start_prints_one_line(simulation):
    pool = simulation(2, 1, start_up=1.5)
    pool.run(Rounds(seconds=2.0))
    assert pool.lines == [(0, "a tally, on 2 cores.")]


def test_a_wait_for_workers_is_no_part_of_their_speed(simulation):
    pool = simulation(2, 1, start_up=600)
    pool.run(Rounds(seconds=1000.0))
    ratios = [ratio for at, ratio in pool.times("left") if at > 600]
    assert ratios
    assert all(0.8 < ratio < 1.25 for ratio in ratios)


def test_a_long_run_is_told_at_once_and_corrected_once(simulation):
    pool = simulation(2, 0.4)
    pool.run(Rounds(seconds=6000.0))
    assert pool.lines[0] == (0, "a tally, and the rounds after that: about 50 minutes on 2 cores.")
    _, (when, corrected) = pool.times("on")
    assert when < 5
    assert 0.8 < corrected < 1.25


@pytest.mark.parametrize(("stop_at", "share"), [(2.99, 0.01), (165, 0.55)])
def test_a_stop_its_status_and_its_resumption_tell_of_the_whole_run(simulation, stop_at, share):
    pool, job = simulation(1, 3), Rounds(seconds=100.0)
    pool.stop_at = stop_at
    with pytest.raises(KeyboardInterrupt):
        pool.run(job)
    status = round_status(pool.store, pool.store.current(), QueueState())
    assert status.share_done == pytest.approx(share, rel=0.03)
    assert status.seconds_left == pytest.approx(300 * (1 - share), rel=0.05)
    assert pool.lines[-1][1].startswith(f"Stopped with {status.share_done:.1%} done")
    pool = simulation(1, 3)
    pool.run(job)
    assert pool.lines[0][1] == f"Resuming from a checkpoint: {status.share_done:.1%} done."
