"""A Problem's Result by either walk, whichever `engine_for` would choose."""

import numpy as np

from clusterbf._util.messages import say_nothing
from clusterbf.engines.capped.job import CappedEnumeration
from clusterbf.engines.full.job import FullEnumeration
from clusterbf.run.driver import Reducer
from clusterbf.run.job import Done, Round


def carry_out(job, compute=None):
    """The total of all rounds, a chunk at a time, on this thread."""
    round, compute = Round.first(job), compute or job.worker(say_nothing)
    while round.chunks:
        reducer = Reducer(round, None)
        for chunk in range(round.chunks):
            partial = compute([chunk], reducer.hint, np.zeros(1, np.int64))
            reducer.add(Done(np.array([chunk]), partial))
        round = round.following(reducer.fold())
    return round.before


def capped(problem, chunk_bits=None):
    job = CappedEnumeration.planned(problem, chunk_bits)
    return job.finish(carry_out(job))


def full(problem):
    job = FullEnumeration.planned(problem, None)
    return job.finish(carry_out(job))
