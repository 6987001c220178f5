"""How fast the workers really are, beside the nominal work that a job counts.

Nominal work decides the chunks and the results. Timings only calibrate the times that are shown.
"""

import time
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

_PRIOR_WORK = 0.05
"""Nominal seconds: the weight of the prior slowdown, which steadies that of a few short tasks."""
_MAX_COLD_SLOWDOWN = 4
"""A worker's first task counts as at most so many times its expected length. The rest is taken
for start-up.
"""


class Timing(NamedTuple):
    """The measured `seconds` of one core that some nominal `work` took."""

    seconds: float = 0.0
    work: float = 0.0

    def slowdown(self, prior: float = 1.0) -> float:
        """Measured over nominal seconds, shrunk to the `prior`: (seconds + w·prior)/(work + w)."""
        return (self.seconds + prior * _PRIOR_WORK) / (self.work + _PRIOR_WORK)


UNTIMED = Timing()


def pooled(timings: Iterable[Timing]) -> Timing:
    seconds = work = 0.0
    for each in timings:
        seconds, work = seconds + each.seconds, work + each.work
    return Timing(seconds, work)


def makespan(total: float, longest: float, cores: int) -> float:
    """The lower bound on the time of independent tasks: max(Σ seconds/cores, max seconds)."""
    return max(total / cores, longest)


class _Running(NamedTuple):
    start: float
    work: float
    cold: bool


class Stopwatch:
    """Times tasks from the driver's side, which sees only their dispatch and their end.

    It takes the pool for a first-in, first-out queue: when a task ends, the oldest that waits
    starts. Throughput would not do, as it is far off while most of the work is still under way.
    """

    def __init__(self) -> None:
        self.timing, self.prior = UNTIMED, 1.0
        self.cores, self.core_share = 1, 1.0
        self.queued: OrderedDict[Hashable, float] = OrderedDict()
        self.running: dict[Hashable, _Running] = {}

    @property
    def slowdown(self) -> float:
        return self.timing.slowdown(self.prior)

    def enqueue(self, task: Hashable, work: float) -> None:
        self.queued[task] = work

    def occupy(self, workers: int, cores: int) -> None:
        """Starts tasks on those of the pool's `workers` that are idle. They share the `cores`."""
        self.cores, self.core_share = max(cores, 1), max(cores, 1) / max(workers, 1)
        while self.queued and len(self.running) < workers:
            self._start_next(cold=True)

    def stop(self, task: Hashable) -> Timing:
        """The timing of a task that has ended. One that jumped the queue has none."""
        if (ended := self.running.pop(task, None)) is None:
            del self.queued[task]
            return UNTIMED
        seconds = (time.monotonic() - ended.start) * self.core_share
        if ended.cold:
            seconds = min(seconds, _MAX_COLD_SLOWDOWN * self.slowdown * ended.work)
        if self.queued:
            self._start_next(cold=False)
        self.timing = pooled([self.timing, timing := Timing(seconds, ended.work)])
        return timing

    def _start_next(self, cold: bool) -> None:
        task, work = self.queued.popitem(last=False)
        self.running[task] = _Running(time.monotonic(), work, cold)

    def seconds_left(self, work: float, later: float) -> float:
        """The time for the unfinished `work` of this round, and then for that of `later` ones."""
        now, slowdown = time.monotonic(), self.slowdown
        running = self.running.values()
        rests = [max(slowdown * e.work - (now - e.start) * self.core_share, 0) for e in running]
        unstarted = slowdown * (work - sum(each.work for each in running))
        this_round = makespan(unstarted + sum(rests), max(rests, default=0), self.cores)
        return this_round + slowdown * later / self.cores
