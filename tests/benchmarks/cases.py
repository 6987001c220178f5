"""The one way in which the benchmarks time an enumeration."""

import time

import numpy as np

from clusterbf._util.messages import say_nothing
from clusterbf.analysis.build import build_problem
from clusterbf.engines.choice import FULL
from clusterbf.options import Settings
from clusterbf.run.driver import Reducer
from clusterbf.run.job import FinishedChunks, Round
from tests.builders import carry_out


class Case:
    """A problem made ready, so that `run` times its chunks and merges on one core."""

    def __init__(self, design, average=False, engine=FULL, **settings):
        began, settings = time.perf_counter(), {"model_prior": "scott-berger"} | settings
        self.problem = build_problem(design, Settings(average=average, **settings))
        self.job = engine.job(self.problem, None, say_nothing)
        self.plan, self.compute = self.job.plan, self.job.worker(say_nothing)
        self.start_up = time.perf_counter() - began
        self.seconds = np.inf

    def seconds_for(self, chunks):
        """The time of only some chunks of the first round."""
        began, reducer = time.thread_time(), Reducer(Round.first(self.job), None)
        for chunk in chunks:
            partial = self.compute([chunk], reducer.hint, np.zeros(1, np.int64))
            reducer.add(FinishedChunks(np.array([chunk]), partial))
        return time.thread_time() - began

    def run(self):
        began = time.thread_time()
        self.total = carry_out(self.job, self.compute)
        self.seconds = min(self.seconds, time.thread_time() - began)

    @property
    def result(self):
        return self.job.finish(self.total)

    @property
    def nanoseconds(self):
        return self.seconds / self.problem.space.count * 1e9


def race(cases, rounds=3):
    """Runs the cases in turn, so that a drift in the machine's speed reaches all alike."""
    for _ in range(rounds):
        for case in cases:
            case.run()
