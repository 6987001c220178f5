"""Cheap jobs for the tests of the driver, the checkpoints and the command line.

The *light* analysis is the chunked one of `tests.builders` without coefficients, which take most
of its time. A `Tally` is no regression at all, and takes milliseconds.
"""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import numpy as np

from clusterbf._util.files import write_bytes
from clusterbf.analysis.pipeline import make_job, prepare
from clusterbf.backends.worker import Worker
from tests.builders import CHUNKS, FLAGS, OPTIONS, chunked_table, fit
from tests.comparing import assert_right

LIGHT = OPTIONS | {"average": False}
LIGHT_FLAGS = [*FLAGS, "--no-average"]


def light_job(seed=0, **options):
    given = {"formula": "y ~ .", "data": chunked_table(seed), **LIGHT, **options}
    make_problem, execution = prepare(given)
    return make_job(make_problem(), execution)


@cache
def _in_one_chunk():
    return fit(chunked_table(), **LIGHT | {"chunk_bits": None}, workers=1).to_dict()


def assert_light_right(found):
    """The result is that of one chunk on one thread, with no merge and no checkpoint."""
    assert_right(found, _in_one_chunk())


@contextmanager
def recording_chunks():
    """Gives a list, to which each chunk that this process computes is added."""
    _in_one_chunk()
    computed, run = [], Worker.run

    def recorded(worker, chunks, hint):
        computed.extend(chunks)
        return run(worker, chunks, hint)

    with patch.object(Worker, "run", recorded):
        yield computed


class Counts(list):
    def save(self, path, force):
        write_bytes(path, json.dumps(self).encode())


@dataclass(frozen=True)
class Tally:
    """A job of one round, whose outcome is the number of times that each chunk was counted."""

    analysis: str = "tally"
    subject, advice, alternative = "a tally", "", ""
    holds_gil = False

    @property
    def fingerprint(self):
        return self.analysis

    def aim(self, before):
        return self.subject

    def work(self, before):
        return np.full(0 if before.any() else CHUNKS, 0.01)

    def other_rounds(self, before):
        return 0.0, 0.0

    def hint(self, before, since):
        return None

    def compile(self, say):
        pass

    def worker(self, say):
        return lambda chunks, hint, stop: np.bincount(chunks, minlength=CHUNKS)

    def receive(self, partial):
        return partial

    def merge(self, partials):
        return sum(partials, np.zeros(CHUNKS, int))

    def conclude(self, before, whole):
        return whole

    def finish(self, total):
        return Counts(total.tolist())

    def pack(self):
        return {"analysis": self.analysis}

    def pack_partial(self, partial):
        return {"counts": partial}

    def unpack_partial(self, packed):
        return packed["counts"]
