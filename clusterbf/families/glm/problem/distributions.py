"""The binomial and Poisson distributions, with their canonical links.

A row has `events` out of a `size`, which is its trials or its exposure. With the linear predictor η
and the cumulant function b, its log likelihood is events · η − size · b(η).
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import betaln, expit, gammaln


class Distribution(Protocol):
    link: str
    ratios: str
    """What exp β are called."""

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


class Binomial:
    link, ratios = "logit", "odds ratios"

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


class Poisson:
    link, ratios = "log", "rate ratios"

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


class GlmSpecification(NamedTuple):
    """A `quasi` family divides the log likelihood by Pearson's dispersion."""

    distribution: Distribution
    quasi: bool

    @property
    def binomial(self) -> bool:
        return isinstance(self.distribution, Binomial)


FAMILIES = {
    "binomial": GlmSpecification(Binomial(), quasi=False),
    "poisson": GlmSpecification(Poisson(), quasi=False),
    "quasibinomial": GlmSpecification(Binomial(), quasi=True),
    "quasipoisson": GlmSpecification(Poisson(), quasi=True),
}
