"""What a logistic or Poisson regression has beyond its working linear one.

Its Regression is that of the null model's weights W₀. There the response has length 1, and its
coefficients on X0 are the null model's. So a model's coefficients θ are those of the columns X0·F,
with F the `fixed_root`, and of the unit-length candidates; the null model is θ = 0.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf.families.glm.problem.distributions import FAMILIES, Distribution
from clusterbf.problem.likelihood import Likelihood
from clusterbf.problem.regression import Regression

_BYTES_OF_FITS, _BYTES_PER_ENTRY = 4e8, 100
_STORED = {
    "family": "name",
    "event": "event",
    "information": "information",
    "dispersion": "pearson",
    "warning": "overdispersion",
    "limiting_sample_size": "limiting_size",
    "column_sds": "column_sds",
}
"""Each dataset of `state/problem/likelihood`, and the field that it holds."""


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
class GlmLikelihood(Likelihood):
    """A stored result has no `rows`. One of format 2 lacks the last two as well.

    event           what a binomial response counts
    information     the sum of W₀
    pearson         the estimate of the dispersion, or NaN where the response says nothing of it
    overdispersion  the warning, if there is one
    limiting_size   the m of the model prior `auto`
    column_sds      (c0 + c) the standard deviation of each fixed and candidate column
    """

    name: str
    event: str
    information: float
    pearson: float
    overdispersion: str
    rows: Rows | None
    limiting_size: float | None = None
    column_sds: np.ndarray | None = None

    approximation = "Laplace's approximation"

    @property
    def family(self) -> str:
        return self.name

    @property
    def dispersion(self) -> float:
        return self.pearson

    @property
    def warning(self) -> str:
        return self.overdispersion

    @property
    def can_fit(self) -> bool:
        return self.rows is not None

    @property
    def fitting_bytes(self) -> float:
        return _BYTES_OF_FITS + _BYTES_PER_ENTRY * self.rows.columns.size if self.rows else 0.0

    def limiting_sample_size(self, regression: Regression) -> float | None:
        return self.limiting_size

    def response_scale(self, regression: Regression) -> float:
        return float(self.information**0.5)

    def details(self) -> dict[str, Any]:
        event = {"event": self.event} if self.binomial else {}
        return event | {"dispersion": None if math.isnan(self.pearson) else self.pearson}

    def without_rows(self) -> "GlmLikelihood":
        return replace(self, rows=None)

    def pack(self) -> Nested:
        named = {stored: getattr(self, field) for stored, field in _STORED.items()}
        named["rows"] = self.rows and vars(self.rows)
        return {name: value for name, value in named.items() if value is not None}

    @classmethod
    def unpack(cls, stored: Nested) -> "GlmLikelihood":
        rows = Rows(**stored["rows"]) if "rows" in stored else None
        return cls(rows=rows, **{_STORED[name]: stored[name] for name in _STORED if name in stored})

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
