"""A plan: a Problem's models cut into chunks, which workers and checkpoints refer to by number.

The cut comes from counted work at nominal rates, and never from the workers or a clock. So a run
gives the same result on every backend, and can resume on another.
"""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from clusterbf.engines.common.channels import Channels, channels_of
from clusterbf.problem.problem import Problem

_TARGET_CHUNKS = 2**13
_MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS = 0.12, 15
"""Long enough to dwarf a task's overhead, and short enough to share out and to lose."""


@dataclass(frozen=True, eq=False, kw_only=True)
class EnumerationPlan(ABC):
    """What the shared job needs of a plan. An engine's subclass adds which models each chunk has.

    draws           how many arrivals of the exponential race to keep for each pair of priors
    log_mass_bound  (pairs) a lower bound on log Σ B·P(model) over the evaluated models, or −∞
    work            (chunks) nominal seconds on one core
    averaging_work  (chunks) those of a second pass for exact averages; empty if there is none
    """

    problem: Problem
    draws: int
    log_mass_bound: np.ndarray
    work: np.ndarray
    averaging_work: np.ndarray = field(default_factory=lambda: np.zeros(0))

    with_replacement: ClassVar[bool] = True
    """Whether a model can arrive more than once: see `exponential_race`."""

    @property
    @abstractmethod
    def cut(self) -> tuple[np.ndarray, ...]:
        """The arrays of whole numbers that decide which models each chunk has."""

    @property
    def chunks(self) -> int:
        return len(self.work)

    @property
    def sums_only(self) -> bool:
        """A plan with no draws keeps no top models and no averages either."""
        return not self.draws

    @property
    def channels(self) -> Channels:
        return channels_of(self.problem)

    @cached_property
    def fingerprint(self) -> str:
        """Partials can be merged only if their plans have the same one."""
        digest = hashlib.sha256(f"{self.problem.fingerprint} {self.draws}".encode())
        for array in self.cut:
            digest.update(array.astype("<i8").tobytes())
        return digest.hexdigest()


def chunk_seconds(whole: float) -> float:
    """How long a chunk should take, in a run of `whole` seconds."""
    return float(np.clip(whole / _TARGET_CHUNKS, _MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS))
