"""A Problem cut into chunks: what workers and checkpoints refer to."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clusterbf.problem.problem import Problem


@dataclass(frozen=True)
class Plan:
    """A chunk is a node: `prefixes` has its included terms, and `depths` counts its undecided.

    order      the terms, from the top of the tree down
    deepest    the number of terms in the largest blocks
    tuned      whether it is large enough for windows and written-out code to pay
    draws      how many to keep for each pair
    least      (pairs) the log of a weight that the models walked surely exceed
    leaders    good models of each size, found by a quick search
    allowance  (pairs) the log of the weight that may be skipped; empty with no tolerance
    budget     the share of it that each chunk may spend
    work       (chunks) a rough estimate of each one's seconds on one core

    `passed`, `omitted` and `omitted_best` are those of a Partial, for the nodes that were ruled
    out or skipped before the cut. Chunk 0 carries them.
    """

    problem: Problem
    order: np.ndarray
    deepest: int
    tuned: bool
    draws: int
    least: np.ndarray
    leaders: np.ndarray
    allowance: np.ndarray
    budget: float
    prefixes: np.ndarray
    depths: np.ndarray
    work: np.ndarray
    passed: np.ndarray
    omitted: np.ndarray
    omitted_best: np.ndarray

    @property
    def chunks(self) -> int:
        return len(self.prefixes)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.problem.fingerprint.encode())
        for array in (self.order, self.prefixes, self.depths, np.array([self.draws])):
            digest.update(array.astype("<i8").tobytes())
        return digest.hexdigest()
