"""The likelihood of a generalised linear model, as a Problem keeps it.

The Problem's Regression is the weighted least-squares problem at the null model's weights W₀. There
the response has length 1, and its coefficients on the fixed columns X0 are the null model's. A
model's coefficients θ are those of the columns X0·F, with F the Regression's `fixed_root`, and of
the unit-length candidates. The null model is θ = 0.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf.errors import InputError
from clusterbf.families.glm.problem.distributions import (
    Distribution,
    GlmSpecification,
)
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.likelihood import Likelihood
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import Regression

_BYTES_OF_FITS, _BYTES_PER_ENTRY = 4e8, 100
"""The memory of averaging: a fixed part, and a part for each entry of the columns."""
_FIELDS = {
    "event": "event",
    "information": "information",
    "dispersion": "dispersion",
    "warning": "warning",
    "limiting_sample_size": "limiting_size",
    "column_sds": "column_sds",
}
"""Datasets of `state/problem/likelihood`, and the field that each holds."""


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """The data that a fit needs. A subclass adds what the family's `kernel.py` reads.

    columns  (k0 + c, rows) those of θ, but for an intercept that a baseline replaces
    """

    columns: np.ndarray

    profiled: ClassVar[bool] = False
    """Whether the likelihood is maximised over a nuisance parameter."""

    @property
    def nuisance(self) -> float:
        """That parameter's estimate in the null model."""
        return 0.0

    @property
    @abstractmethod
    def null_information(self) -> tuple[np.ndarray | None, np.ndarray]:
        """X and W₀, such that X diag(W₀) Xᵀ is that on θ. None stands for the `columns`."""

    @property
    @abstractmethod
    def total_count(self) -> float:
        """Of events and trials. The log likelihood can't rise by much more than this."""

    @property
    def work(self) -> float:
        """The number of binomial rows that would take as long to fit."""
        return self.columns.shape[1]

    def pack(self) -> Nested:
        return vars(self)

    @classmethod
    def unpack(cls, stored: Nested) -> Self:
        return cls(**stored)


@dataclass(frozen=True, eq=False)
class GlmRows(Rows):
    """Equal rows are merged, and counts are divided by the dispersion.

    size, offset  those under which the null model has η = 0: see `Distribution.centred`
    weight        W₀
    has_trials    whether the events are binomial
    """

    events: np.ndarray
    size: np.ndarray
    offset: np.ndarray
    weight: np.ndarray
    has_trials: bool

    @property
    def null_information(self) -> tuple[None, np.ndarray]:
        return None, self.weight

    @property
    def total_count(self) -> float:
        return float(self.events.sum() + self.size.sum())


@dataclass(frozen=True, eq=False)
class GlmLikelihood(Likelihood):
    """A stored result has no `rows`, and one of format 2 has no `limiting_size` or `column_sds`.

    event          what a binomial response counts
    information    the sum of W₀
    dispersion     Pearson's estimate, or NaN where the response says nothing of it
    warning        of overdispersion, or empty
    limiting_size  the m of the model prior `auto`
    column_sds     (c0 + c) the standard deviation of each fixed and candidate column
    """

    specification: GlmSpecification
    event: str
    information: float
    dispersion: float = math.nan
    warning: str = ""
    rows: Rows | None = None
    limiting_size: float | None = None
    column_sds: np.ndarray | None = None

    approximation = "Laplace's approximation"
    rows_type: ClassVar[type[Rows]] = GlmRows

    @property
    def family(self) -> str:
        return self.specification.name

    @property
    def distribution(self) -> Distribution:
        return self.specification.distribution

    @property
    def binomial(self) -> bool:
        return self.distribution.has_trials

    @property
    def quasi(self) -> bool:
        return self.specification.quasi

    @property
    def scale(self) -> float:
        """The dispersion φ that the fit assumes, by which the log likelihood is divided."""
        return self.dispersion if self.quasi else 1.0

    @property
    def ratios(self) -> str:
        return self.distribution.ratios

    @property
    def description(self) -> str:
        parts = [f"{self.family} ({self.distribution.link} link)"]
        if self.binomial:
            parts.append(f"the event is {self.event}")
        if not math.isnan(self.dispersion):
            parts.append(f"Pearson's dispersion is {self.dispersion:.3g}")
        return "; ".join(parts)

    @property
    def can_fit(self) -> bool:
        return self.rows is not None

    @property
    def fitting_bytes(self) -> float:
        return _BYTES_OF_FITS + _BYTES_PER_ENTRY * self.rows.columns.size if self.rows else 0.0

    def check_prior(self, prior: Prior) -> None:
        if prior.uses_effective_size:
            raise InputError(
                f"The prior {prior.name} rests on the linear model's effective sample size, and "
                f"has no meaning for --family {self.family}. Take another, such as robust."
            )

    def limiting_sample_size(self, regression: Regression) -> float | None:
        return self.limiting_size

    def response_scale(self, regression: Regression) -> float:
        return float(self.information**0.5)

    def details(self) -> dict[str, Any]:
        event = {"event": self.event} if self.binomial else {}
        return event | {"dispersion": None if math.isnan(self.dispersion) else self.dispersion}

    def without_rows(self) -> Self:
        return replace(self, rows=None)

    def pack(self) -> Nested:
        named = {stored: getattr(self, field) for stored, field in _FIELDS.items()}
        named = {"family": self.family, **named, "rows": self.rows and self.rows.pack()}
        return {name: value for name, value in named.items() if value is not None}

    @classmethod
    def unpack(cls, stored: Nested, specification: GlmSpecification, **more: Any) -> Self:
        """`more` has a subclass's own fields."""
        rows = cls.rows_type.unpack(stored["rows"]) if "rows" in stored else None
        given = {field: stored[name] for name, field in _FIELDS.items() if name in stored}
        return cls(specification, rows=rows, **given, **more)


def rows_of(problem: Problem) -> Rows:
    """Of a problem that can still fit models."""
    return cast(Rows, cast(GlmLikelihood, problem.likelihood).rows)
