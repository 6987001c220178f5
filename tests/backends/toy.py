"""A job that is no regression, and a program with the verbs run, submit, shard and merge.

It finds a square root by Heron's method, one step a round. A step's quotient is summed over the
chunks, so a round needs the total of those before it, and only the totals say when to stop.
"""

import argparse
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clusterbf._util.files import write_bytes
from clusterbf.backends.choice import on_backend
from clusterbf.backends.slurm.merge import merge
from clusterbf.backends.slurm.shard import run_shard
from clusterbf.backends.slurm.submit import submit
from clusterbf.backends.slurm.wait import wait
from clusterbf.options import Execution, SlurmRequest
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.rounds import run_with_checkpoints
from tests.backends.gate.holding import passes

CHUNKS, ROUNDS = 10, 3
PROGRAM = sys.executable, "-c", "from tests.backends.toy import main; main()"
SQUARE = sum(range(CHUNKS))


class Guesses(list):
    def save(self, path, force):
        write_bytes(path, json.dumps(self).encode())


@dataclass(frozen=True)
class SquareRoot:
    """A partial has a quotient for each round."""

    start: float = 7.0
    precision: float = 1e-11
    subject, advice, alternative = "a square root", "a better start", ""
    holds_gil = False

    @property
    def analysis(self):
        return f"root from {self.start} to {self.precision}"

    fingerprint = analysis

    def aim(self, before):
        return self.subject

    def guesses(self, total):
        found = Guesses([self.start])
        for quotient in total[total > 0].tolist():
            found.append((found[-1] + quotient) / 2)
        return found

    def work(self, before):
        return np.ones(CHUNKS * (abs(self.guesses(before)[-1] ** 2 - SQUARE) > self.precision))

    def other_rounds(self, before):
        """The correct digits double in each round."""
        *earlier, guess = self.guesses(before)
        error, rounds = abs(guess**2 - SQUARE), 0
        while error > self.precision:
            error, rounds = error**2 / (4 * SQUARE), rounds + 1
        return CHUNKS * len(earlier), CHUNKS * max(rounds - 1, 0)

    def continued(self, total):
        return total

    def hint(self, before, since):
        return [len(guesses := self.guesses(before)) - 1, guesses[-1]]

    def compile(self, say):
        pass

    def worker(self, say):
        def compute(chunks, hint, stop):
            (step, guess), partial = hint, self.merge([])
            for chunk in chunks:
                if "GATE" in os.environ and not passes(step * CHUNKS + chunk, stop):
                    return None
                partial[step] += chunk / guess
            return partial

        return compute

    def receive(self, partial):
        return partial

    def merge(self, partials):
        return sum(partials, np.zeros(8))

    def conclude(self, before, whole):
        return before + whole

    def finish(self, total):
        return self.guesses(total)

    def pack(self):
        return {"start": self.start, "precision": self.precision}

    def pack_partial(self, partial):
        return {"quotients": partial}

    def unpack_partial(self, packed):
        return packed["quotients"]


def store_of(out):
    return Checkpoints(Path(out), lambda packed: SquareRoot(**packed))


def predecessor(store, job):
    """The stored analysis, if it differs from the job's only in its precision."""
    round = store.current()
    return round.last_job.analysis if round and round.last_job.start == job.start else ""


def run(store, job, execution):
    def drive(pool):
        earlier = predecessor(store, job)
        return run_with_checkpoints(store, job.analysis, lambda: job, pool, execution, earlier)

    return on_backend(drive, execution)


def main():
    parser = argparse.ArgumentParser()
    for name in "verb", "out", "--backend":
        parser.add_argument(name)
    for name in "--workers", "--submission", "--index":
        parser.add_argument(name, type=int)
    parser.add_argument("--checkpoint-every", type=float, default=0.02)
    parser.add_argument("--wait", action="store_true")
    parser.add_argument("--precision", type=float, default=SquareRoot.precision)
    given = parser.parse_args()
    store, execution = store_of(given.out), Execution.among(vars(given))
    job = SquareRoot(precision=given.precision)
    if given.verb == "run":
        run(store, job, execution)
    elif given.verb == "submit":
        request, earlier = SlurmRequest(shards=2, retries=0), predecessor(store, job)
        submit(store, job.analysis, lambda: job, execution, request, PROGRAM, predecessor=earlier)
        if given.wait:
            wait(store, execution, PROGRAM)
    elif given.verb == "shard":
        run_shard(store, given.submission, given.index, given.checkpoint_every)
    else:
        merge(store, given.submission, False, PROGRAM)
