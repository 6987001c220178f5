"""The binomial and Poisson distributions, with their canonical links.

A row has `events` out of a `size`, which is its trials or its exposure. With the linear predictor η
and the cumulant function b, its log likelihood is events · η − size · b(η).
"""

from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import betaln, expit, gammaln


class Distribution(Protocol):
    """A one-parameter exponential family. Its compiled form is in `families.glm.kernel`."""

    name: str
    link: str
    ratios: str
    """What exp β are called."""
    has_trials: bool
    """Whether the events are at most the size. If not, they are counts."""

    def cumulant(self, eta: np.ndarray) -> np.ndarray:
        """b(η)."""

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The inverse link, μ = b′(η)."""

    def variance_slope(self, eta: np.ndarray) -> np.ndarray:
        """dV/dμ, for the variance function V(μ) = b″(η)."""

    def residual_and_weight(
        self, events: np.ndarray, size: np.ndarray, eta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """events − size · μ and size · V(μ): the log likelihood's slope and curvature in η."""

    def log_base_measure(self, events: np.ndarray, size: np.ndarray) -> np.ndarray:
        """What the log probability has beyond the log likelihood."""

    def starting_intercept(self, events: np.ndarray, size: np.ndarray, offset: np.ndarray) -> float:
        """Roughly the η, less the offset, that matches the total of the events."""

    def centred(self, size: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The size and offset under which the fit η has a linear predictor of 0."""


class Binomial:
    """b(η) = log(1 + exp η)."""

    name, link, ratios, has_trials = "binomial", "logit", "odds ratios", True

    def cumulant(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(np.logaddexp(0, eta))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(expit(eta))

    def variance_slope(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(-np.tanh(eta / 2))

    def residual_and_weight(
        self, events: np.ndarray, size: np.ndarray, eta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        yes, no = expit(eta), expit(-eta)
        return events * no - (size - events) * yes, size * yes * no

    def log_base_measure(self, events: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.asarray(-np.log1p(size) - betaln(events + 1, size - events + 1))

    def starting_intercept(self, events: np.ndarray, size: np.ndarray, offset: np.ndarray) -> float:
        total = events.sum() + 0.5
        return float(np.log(total / (size.sum() + 1 - total)) - offset.mean())

    def centred(self, size: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size, eta


class Poisson:
    """b(η) = exp η."""

    name, link, ratios, has_trials = "poisson", "log", "rate ratios", False

    def cumulant(self, eta: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(eta))

    mean = cumulant

    def variance_slope(self, eta: np.ndarray) -> np.ndarray:
        return np.ones_like(eta)

    def residual_and_weight(
        self, events: np.ndarray, size: np.ndarray, eta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        mean = size * np.exp(eta)
        return events - mean, mean

    def log_base_measure(self, events: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.asarray(events * np.log(size) - gammaln(events + 1))

    def starting_intercept(self, events: np.ndarray, size: np.ndarray, offset: np.ndarray) -> float:
        return float(np.log(events.sum() + 0.5) - np.logaddexp.reduce(np.log(size) + offset))

    def centred(self, size: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size * np.exp(eta), np.zeros_like(eta)


class GlmSpecification(NamedTuple):
    """What a family's name stands for. A `quasi` one divides ℓ by Pearson's dispersion."""

    distribution: Distribution
    quasi: bool

    @property
    def name(self) -> str:
        """As `--family` takes it."""
        return "quasi" * self.quasi + self.distribution.name


SPECIFICATIONS = {
    each.name: each
    for each in map(GlmSpecification._make, product((Binomial(), Poisson()), (False, True)))
}
