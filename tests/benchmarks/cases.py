"""The problems that the benchmarks time, and the one way to time them."""

import time
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

from clusterbf.data.formula import build_design
from clusterbf.data.table import read_table
from clusterbf.engine.driver import Reducer
from clusterbf.engine.partial import check_complete
from clusterbf.engine.planner import make_plan
from clusterbf.engine.setup import Settings, build_problem
from clusterbf.engine.walker import Walker

JOBS = Path(__file__).parents[2] / "jobs"


def job(name):
    settings = tomllib.loads((JOBS / f"{name}.toml").read_text("utf-8"))
    return build_design(settings["formula"], read_table(JOBS / settings["data"]))


def table(n, effects, shared=1.0, noise=2.0):
    """Normal columns with a part in common, and a response with the given effects."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, len(effects))) + shared * rng.normal(size=(n, 1))
    frame = pd.DataFrame(x, columns=[f"x{j}" for j in range(len(effects))])
    return frame.assign(y=x @ effects + noise * rng.normal(size=n))


def design(frame):
    return build_design("y ~ .", frame)


class Case:
    """A problem made ready, so that `run` times its walk and merges on one core, start-up apart."""

    def __init__(self, design, average=False, **settings):
        began = time.perf_counter()
        self.problem = build_problem(design, Settings(average=average, **settings))
        self.plan = make_plan(self.problem)
        self.walker = Walker(self.plan)
        self.walker.prepare()
        self.start_up = time.perf_counter() - began
        self.seconds = np.inf

    def run(self):
        began, reducer = time.thread_time(), Reducer(self.plan, None)
        for chunk in range(self.plan.chunks):
            reducer.add(self.walker.walk(chunk, reducer.floor))
        self.total = reducer.fold()
        self.seconds = min(self.seconds, time.thread_time() - began)
        check_complete(self.problem, self.total, self.plan.chunks)

    @property
    def nanoseconds(self):
        return self.seconds / self.problem.models * 1e9


def race(cases, rounds=3):
    """Runs the cases in turn, so that a drift in the machine's speed reaches all alike."""
    for _ in range(rounds):
        for case in cases:
            case.run()
