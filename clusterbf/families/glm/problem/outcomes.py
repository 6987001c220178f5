"""A design's response as events out of a size, with its weights and its limiting sample size."""

from typing import NamedTuple

import numpy as np

from clusterbf.design.design import Design
from clusterbf.families.glm.problem.distributions import Distribution, GlmSpecification

_STRUCTURAL_OFFSET = 20.0
"""A row whose offset is this far below that of every row with an event can't have one."""


class Outcomes(NamedTuple):
    """By row, with the weights multiplied into `events` and `size`.

    size   the trials, or the weight of a count
    cases  how many independent rows it stands for: a frequency weight, and otherwise 1
    """

    family: GlmSpecification
    events: np.ndarray
    size: np.ndarray
    offset: np.ndarray
    cases: np.ndarray

    @classmethod
    def of(cls, design: Design, family: GlmSpecification) -> "Outcomes":
        """Weights are frequencies, but for the trials of a proportion and in a quasi family."""
        ones = np.ones(len(design.y))
        weights = ones if design.weights is None else design.weights
        size = weights * (1 if design.trials is None else design.trials)
        offset = 0 * ones if design.offset is None else design.offset
        events = weights * design.y if family.quasi else (weights * design.y).round()
        frequencies = not family.quasi and not (design.y % 1).any()
        return cls(family, events, size, offset, weights if frequencies else ones)

    @property
    def distribution(self) -> Distribution:
        return self.family.distribution

    @property
    def has_trials(self) -> bool:
        return self.distribution.has_trials

    def at(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(self.family, *(values[rows] for values in self[1:]))

    def residual_and_weight(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.distribution.residual_and_weight(self.events, self.size, eta)

    def derivatives(self, eta: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual, weight = self.residual_and_weight(eta)
        return residual @ basis, basis.T * weight @ basis

    def log_likelihood(self, eta: np.ndarray) -> float:
        return float(self.events @ eta - self.size @ self.distribution.cumulant(eta))

    @property
    def observations(self) -> np.ndarray:
        """What each row adds to n: its trials or its frequency, or 1 in a quasi family."""
        return self.cases if self.family.quasi else self.size

    @property
    def all_events(self) -> np.ndarray:
        """Flags the binomial rows that have no failure."""
        return np.asarray(self.has_trials & (self.events == self.size))

    @property
    def rarer(self) -> np.ndarray:
        """Each row's count of the outcome that is the rarer over all rows."""
        common = self.has_trials and 2 * self.events.sum() > self.size.sum()
        return self.size - self.events if common else self.events

    def limiting_sample_size(self, k0: int) -> float:
        """The m of the model prior `auto`: the trials with the rarer outcome, or the rows above 0.

        In a quasi family it is at most the rows − k0 + 1, as in a linear model. Weights have no
        scale there, so a row with the rarer outcome counts at least once.
        """
        m = self.cases @ (self.rarer > 0)
        m = max(m, self.rarer.sum()) if self.has_trials else m
        return float(min(m, len(self.events) - k0 + 1) if self.family.quasi else m)

    def structural(self) -> np.ndarray:
        """Flags the structural zeros, as under an exposure of 1e-40, and the structural ones."""
        least = self.offset[self.events > 0].min(initial=self.offset.max())
        most = self.offset[~self.all_events].max(initial=self.offset.min())
        never = self.offset < least - _STRUCTURAL_OFFSET
        return np.asarray(never | (self.offset > most + _STRUCTURAL_OFFSET))
