"""The one way in which the benchmarks time a walk."""

import time

import numpy as np

from clusterbf.analysis.build import build_problem
from clusterbf.engines.full.enumerator import Walker
from clusterbf.engines.full.job import FullEnumeration
from clusterbf.engines.full.planner import make_plan
from clusterbf.options import Settings
from clusterbf.run.driver import Reducer
from clusterbf.run.job import Done, Round


class Case:
    """A problem made ready, so that `run` times its walk and merges on one core, start-up apart."""

    def __init__(self, design, average=False, **settings):
        began, settings = time.perf_counter(), {"model_prior": "scott-berger"} | settings
        self.problem = build_problem(design, Settings(average=average, **settings))
        self.plan = make_plan(self.problem)
        self.round, self.walker = Round.first(FullEnumeration(self.plan)), Walker(self.plan)
        self.walker.prepare()
        self.start_up = time.perf_counter() - began
        self.seconds = np.inf

    def walk(self, chunks):
        """What the chunks come to, and the seconds that they take."""
        began, reducer = time.thread_time(), Reducer(self.round, None)
        for chunk in chunks:
            reducer.add(Done(np.array([chunk]), self.walker.walk(chunk, reducer.hint)))
        return reducer.fold(), time.thread_time() - began

    def run(self):
        done, seconds = self.walk(range(self.plan.chunks))
        self.result, self.seconds = self.round.job.finish(done.partial), min(self.seconds, seconds)

    @property
    def nanoseconds(self):
        return self.seconds / self.problem.space.count * 1e9


def race(cases, rounds=3):
    """Runs the cases in turn, so that a drift in the machine's speed reaches all alike."""
    for _ in range(rounds):
        for case in cases:
            case.run()
