"""What a logistic or Poisson regression has beyond its working linear one.

Its Regression is that of the null model's weights W₀. There the response has length 1, and its
coefficients on X0 are the null model's. So a model's coefficients θ are those of the columns X0·F,
with F the `fixed_root`, and of the unit-length candidates; the null model is θ = 0.
"""

import math
from dataclasses import dataclass

import numpy as np

from clusterbf.families.glm.problem.distributions import FAMILIES, Distribution


@dataclass(frozen=True, eq=False)
class Rows:
    """What a fit needs, with equal rows made one, and counts divided by the dispersion.

    columns  (k0 + c, rows) those of θ
    size     the trials, or the null model's Poisson mean
    logit    the null model's; 0 for counts
    weight   W₀
    """

    columns: np.ndarray
    events: np.ndarray
    size: np.ndarray
    logit: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A stored result has no `rows`. One of format 2 lacks the last two as well.

    event                 what a binomial response counts
    information           the sum of W₀
    dispersion            Pearson's estimate, or NaN where the response says nothing of it
    warning               what leads the summary, if anything
    limiting_sample_size  the m of the model prior `auto`
    column_sds            (c0 + c) the standard deviation of each fixed and candidate column
    """

    family: str
    event: str
    information: float
    dispersion: float
    warning: str
    rows: Rows | None
    limiting_sample_size: float | None = None
    column_sds: np.ndarray | None = None

    @property
    def distribution(self) -> Distribution:
        return FAMILIES[self.family].distribution

    @property
    def binomial(self) -> bool:
        return FAMILIES[self.family].binomial

    @property
    def quasi(self) -> bool:
        return FAMILIES[self.family].quasi

    @property
    def scale(self) -> float:
        """The dispersion φ that the fit assumes, by which the log likelihood is divided."""
        return self.dispersion if self.quasi else 1.0

    @property
    def description(self) -> str:
        parts = [f"{self.family} ({self.distribution.link} link)"]
        if self.binomial:
            parts.append(f"the event is {self.event}")
        if not math.isnan(self.dispersion):
            parts.append(f"Pearson's dispersion is {self.dispersion:.3g}")
        return "; ".join(parts)

    @property
    def ratios(self) -> str:
        """What exp β are called."""
        return self.distribution.ratios
