"""Whether an LD matrix R fits some z scores, its correction if not, and any flipped alleles.

The adjusted scores are z̃ = r√(n − 1), for the marginal correlations r = z/√(z² + n − 2). With
R = UΛUᵀ, the coordinates u = Uᵀz̃ are taken as independent normals with the variances

    c + aλ + bλ².

If R is the sample's own, then c = 0 and a ≤ 1, and b stands for the effects of the variants. A
reference panel adds noise in directions that R lacks (c > 0), and its errors, multiplied by the
effects, act as further residual variance (a > 1). A likelihood ratio test decides between the two.

The correction gives z̃ the covariance φ·((1 − s)R + sI), with the inflation φ and the shrinkage
s = c/φ. Zou, Carbonetto, Wang and Stephens (2022) estimate s alone, with φ = 1 and b = 0. Here
φ = max(a, 1) + c, or more under a strong signal: shrinking R also biases the scores that an effect
predicts, by a χ² of up to s·z̃²/φ, and φ must keep that from passing as a further effect.

A flipped allele is found by the likelihood ratio of −z̃ⱼ to z̃ⱼ given all the other scores, as in
susieR's `kriging_rss`. Its errors are Student's, since those of a panel have heavy tails.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

MAX_ROUNDING = 1e-4
"""A variance c up to this is put down to the rounding of z, if it shows in R's null space."""
MAX_ROUNDED_EIGENVALUE = 0.005
"""An eigenvalue further below 0 is no rounding error: R is then of no one sample."""
MIN_DEVIANCE = 15.0
"""Twice the log likelihood ratio from which R counts as mismatched, chosen by simulation.

A higher one more often misses a panel's mismatch in a small region, which gives false credible
sets. A lower one more often corrects a sample's own LD, which costs a little power."""
MAX_SHRINKAGE_BIAS = 9.0
"""The largest χ² = s·z̃²/φ by which the shrinkage may bias the scores."""
MIN_FLIP_LOG_RATIO, MIN_FLIP_LOG_RATIO_IF_MISMATCHED = 5.0, 7.0
MAX_FLIPS = 50
_FLIP_DF = 4
_EPSILON = float(np.finfo(float).eps)


class Spectrum(NamedTuple):
    """R = U·diag(values)·Uᵀ, with the columns of U in `vectors`."""

    values: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, correlations: np.ndarray) -> "Spectrum":
        return cls(*np.linalg.eigh(correlations))

    @property
    def zero(self) -> float:
        """The floating-point error of an eigenvalue."""
        return float(4 * len(self.values) * _EPSILON * self.values.max(initial=0))

    @property
    def noise(self) -> float:
        """The error of an eigenvalue. In a rounded R, the most negative one measures it."""
        return max(self.zero, -float(self.values.min(initial=0)))

    def shrunk(self, shrinkage: float) -> "Spectrum":
        """That of (1 − s)R + sI."""
        return Spectrum((1 - shrinkage) * self.values + shrinkage, self.vectors)


class Mismatch(NamedTuple):
    """The shrinkage s and the inflation φ. They are 0 and 1 for LD that fits the scores."""

    shrinkage: float = 0.0
    inflation: float = 1.0

    @property
    def found(self) -> bool:
        return self.shrinkage > 0

    @property
    def severe(self) -> bool:
        """Whether (1 − s)R + sI is nearer to I than to R."""
        return self.shrinkage > 0.5


class VarianceComponents(NamedTuple):
    """The maximum likelihood estimate of (c, a, b), each coordinate's variance, and −2 log L."""

    estimate: np.ndarray
    variances: np.ndarray
    deviance: float


def adjusted_scores(z: np.ndarray, n: int) -> np.ndarray:
    """z̃, from least-squares z scores."""
    return np.asarray(z / np.hypot(z, np.sqrt(n - 2)) * np.sqrt(n - 1))


def estimate_mismatch(scores: np.ndarray, spectrum: Spectrum, n: int) -> Mismatch:
    """The correction that the adjusted `scores` call for. It leaves R positive definite."""
    squares, values = (scores @ spectrum.vectors) ** 2, _clipped(spectrum)
    free, null = _fit(squares, values), values == 0
    own = _fit(squares, values, _rounding(squares, null), 1.0)
    signal = values > _rounding_floor(squares, spectrum)
    explained = (squares[signal] / values[signal]).sum()
    # Some n rows could give these statistics: R's rank is below n, and R² ≤ 1 but for rounding.
    possible = signal.sum() < n and explained < 1.001 * (n - 1)
    if (
        possible
        and spectrum.noise <= MAX_ROUNDED_EIGENVALUE
        and own.deviance - free.deviance < MIN_DEVIANCE
    ):
        return Mismatch()
    c, a, _ = free.estimate
    least = max(2 * spectrum.noise / (1 + 2 * spectrum.noise), 1e-8)
    inflation = float(max(max(a, 1) + c, np.abs(scores).max() * np.sqrt(c / MAX_SHRINKAGE_BIAS)))
    return Mismatch(max(float(c / inflation), least), inflation)


def without_rounding(scores: np.ndarray, spectrum: Spectrum) -> np.ndarray:
    """The scores, less their parts in directions where R has no more variance than rounding has."""
    coordinates = scores @ spectrum.vectors
    lost = spectrum.values <= _rounding_floor(coordinates**2, spectrum)
    return np.asarray(scores - spectrum.vectors[:, lost] @ coordinates[lost])


def flipped_alleles(scores: np.ndarray, spectrum: Spectrum, n: int) -> list[int]:
    """The variants whose scores fit the rest far better with the other sign, the clearest first.

    One flip inflates the fitted variances, and so hides itself and others. Hence signs are first
    reversed greedily while the normal likelihood rises, and each reversal is judged after that.
    """
    scores, reversed_ = scores.copy(), list[int]()
    while True:
        kept, other = _standardised_residuals(scores, spectrum)
        gains = (kept**2 - other**2) / 2
        gains[reversed_] = 0
        if gains.max() < 1 or len(reversed_) == MAX_FLIPS:
            break
        reversed_.append(int(gains.argmax()))
        scores[reversed_[-1]] *= -1
    log_ratios = (_FLIP_DF + 1) / 2 * np.log((_FLIP_DF + other**2) / (_FLIP_DF + kept**2))
    mismatched = reversed_ and estimate_mismatch(scores, spectrum, n).found
    least = MIN_FLIP_LOG_RATIO_IF_MISMATCHED if mismatched else MIN_FLIP_LOG_RATIO
    return [j for j in reversed_ if log_ratios[j] > least]


def _standardised_residuals(
    scores: np.ndarray, spectrum: Spectrum
) -> tuple[np.ndarray, np.ndarray]:
    """Of each score given all the others, and of its negative.

    With Ω the inverse of the fitted covariance, z̃ⱼ has the residual (Ωz̃)ⱼ/Ωⱼⱼ, of variance 1/Ωⱼⱼ.
    """
    coordinates = scores @ (vectors := spectrum.vectors)
    variances = _fit(coordinates**2, _clipped(spectrum)).variances
    root = np.sqrt(np.einsum("jk,jk,k->j", vectors, vectors, 1 / variances))
    residuals = vectors @ (coordinates / variances) / root
    return residuals, residuals - 2 * scores * root


def _clipped(spectrum: Spectrum) -> np.ndarray:
    """The eigenvalues, with those within rounding as 0."""
    noise = min(spectrum.noise, MAX_ROUNDED_EIGENVALUE)
    return np.where(spectrum.values > noise, spectrum.values, 0)


def _rounding(squares: np.ndarray, null: np.ndarray) -> float:
    """The variance in R's null space, as far as rounding can explain it."""
    return min(float(squares[null].mean()), MAX_ROUNDING) if null.any() else 0.0


def _rounding_floor(squares: np.ndarray, spectrum: Spectrum) -> float:
    return max(spectrum.noise, _rounding(squares, _clipped(spectrum) == 0))


def _fit(
    squares: np.ndarray, values: np.ndarray, most_c: float = 1e12, most_a: float = 1e12
) -> VarianceComponents:
    """By L-BFGS-B in the components' logarithms, from the best point of a grid."""
    powers, least = values[:, None] ** np.arange(3), 1e-14

    def deviance(logs: np.ndarray) -> tuple[float, np.ndarray]:
        variances = powers @ np.exp(logs)
        slopes = (1 - squares / variances) / variances @ powers * np.exp(logs)
        return float(np.log(variances).sum() + (squares / variances).sum()), slopes

    low, high = np.log([least, 0.1, least]), np.log([max(most_c, least), most_a, 1e12])
    grid = [np.log([10.0**c, 1, 10.0**b]) for c in range(-14, 2) for b in range(-3, 4, 2)]
    start = min(np.clip(grid, low, high), key=lambda logs: deviance(logs)[0])
    best = minimize(deviance, start, method="L-BFGS-B", jac=True, bounds=np.c_[low, high])
    return VarianceComponents(np.exp(best.x), powers @ np.exp(best.x), float(best.fun))
