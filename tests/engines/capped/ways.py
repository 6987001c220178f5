"""A Problem's Result by either least-squares engine, whichever `engine_for` would choose."""

from clusterbf._util.messages import say_nothing
from clusterbf.engines.choice import CAPPED, FULL
from tests.builders import carry_out


def capped(problem, chunk_bits=None):
    job = CAPPED.job(problem, chunk_bits, say_nothing)
    return job.finish(carry_out(job))


def full(problem, chunk_bits=None):
    job = FULL.job(problem, chunk_bits, say_nothing)
    return job.finish(carry_out(job))
