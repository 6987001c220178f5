"""What a Problem keeps of a negative binomial regression."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from clusterbf.families.glm.problem.likelihood import GlmLikelihood, Rows

_WORK_PER_ROW = 5
"""A count takes as long as so many binomial rows."""


@dataclass(frozen=True, eq=False)
class CountRows(Rows):
    """`mean` and `kappa` are the null model's, and a `frequency` is a row's weight."""

    count: np.ndarray
    frequency: np.ndarray
    mean: np.ndarray
    kappa: float

    profiled = True

    @property
    def nuisance(self) -> float:
        return self.kappa

    @property
    def null_information(self) -> tuple[None, np.ndarray]:
        """W₀ = μ/(1 + κμ), the expected information."""
        return None, self.frequency * self.mean / (1 + self.kappa * self.mean)

    @property
    def total_count(self) -> float:
        return float(self.frequency @ (self.count + self.mean))

    @property
    def work(self) -> float:
        return _WORK_PER_ROW * len(self.count)


@dataclass(frozen=True, eq=False)
class NegativeBinomialLikelihood(GlmLikelihood):
    """Its link and its mean are the Poisson's."""

    family, description = "negative-binomial", "negative binomial (log link)"
    rows_type: ClassVar[type[Rows]] = CountRows

    def details(self) -> dict[str, Any]:
        return {}
