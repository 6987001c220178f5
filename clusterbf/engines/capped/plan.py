"""A Problem cut into chunks: what workers and checkpoints refer to."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clusterbf.engines.capped.search import Leaders
from clusterbf.problem.problem import Problem


@dataclass(frozen=True)
class Plan:
    """`kernel.capped.arrays` says what heads, tails and batches are.

    order    the terms, from the bottom of the tree up
    longest  the size of the heads that take tails
    tiles    the terms at which a new tile starts, and p. No chunk spans two tiles
    chunks   (chunks, 4) the `first`, `last`, `low` and `high` of each
    shares   (chunks) a rough estimate of each one's part of the work
    """

    problem: Problem
    leaders: Leaders
    order: np.ndarray
    longest: int
    tiles: np.ndarray
    chunks: np.ndarray
    shares: np.ndarray

    @property
    def tail(self) -> int:
        """The most terms in a tail."""
        return self.problem.space.max_size - self.longest

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.problem.fingerprint} {self.longest}".encode())
        for array in (self.order, self.chunks):
            digest.update(array.astype("<i8").tobytes())
        return digest.hexdigest()
