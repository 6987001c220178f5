"""The negative binomial's profile log likelihood, as the stage of `kernel.glm.likelihood`.

A count y with the mean μ has the residual s = ∂ℓ/∂η = (y − μ)/(1 + κμ), and the weight
−∂²ℓ/∂η² = μ(1 + κy)/(1 + κμ)². Its log likelihood is that of the saturated model less half the
deviance, a form in which nothing large cancels, however large y or small κ. With t = κs and
φ(t) = (t − log(1 + t))/t², and up to a constant,

    −deviance/2 = s (1 − tφ(t)) − y log(1 + (y − μ)/(μ(1 + κy))),    whose slope in κ is s²φ(t);
    saturated   = Σ over x < y of u ((1 + u)φ(u) − 1),               with u = κ/(1 + κx).

From x = 16 on, that sum is E(y) − E(16), where E(x) = −½ log(1 + κx) + u/12 − u³/360 + … is
Stirling's series. At κ = 0 all this is the Poisson's.

Each gradient first maximises over κ ≥ 0. Off the bound, the profile's information is the Schur
complement ZᵀWZ − vvᵀ/h, for v = −∂²ℓ/∂θ∂κ and h = −∂²ℓ/∂κ². Far from the mode that can be
indefinite, so Newton's method takes ZᵀWZ, which is close as θ and κ are orthogonal.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from clusterbf.kernel.common.arrays import Int, Real, Reals, Reals2
from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    compiled,
    inlined,
    lane_sum,
    load,
    maximum,
    minimum,
    store,
    where,
)
from clusterbf.kernel.common.references import Reference, refer
from clusterbf.kernel.glm.arrays import Workspace, as_vector
from clusterbf.kernel.glm.likelihood import (
    ADVANCE,
    GRADIENT,
    HESSIAN,
    LONGEST_STEP,
    VALUE,
    longest_log_link_step,
)
from clusterbf.kernel.glm.linear_algebra import cross_products, inner_products

_LARGEST_ETA, _LEAST_MEAN = 100.0, 1e-140
"""Bounds that keep the cube of a residual, and y/μ squared, from overflowing."""
_SERIES_BELOW = 0.03
_SERIES = tuple((-1.0) ** (j + 1) / (j + 3) for j in range(9, -1, -1))
"""(φ(t) − ½)/t, from its highest power down. It serves where |t| is below the limit above."""
_MOST_STEPS, _LAST_STEP, _NO_STEP = 200, 1e-4, 1e-9
"""Of the search for κ; and the sizes, in standard errors, of a last step and of a needless one."""


class Counts(NamedTuple):
    """The stage's record."""

    y: Reals2  # this and the next five are vectors
    frequency: Reals2
    null_mean: Reals2
    mean: Reals2
    weight: Reals2
    cross: Reals2  # −∂²ℓ/∂η∂κ
    small: Reals2  # x = 0 to 15
    above: Reals2  # how many counts exceed each
    large: Reals2  # 16, and the distinct counts above it
    large_frequency: Reals2  # theirs. That of 16 is minus their sum
    inverse_mean: Real  # 1/ȳ
    curvature: Reals  # (1) h, or 0 at the bound
    products: Reals  # v


def new_record(rows: Any, room: int) -> Counts:
    """For one thread, from `CountRows`."""
    y, frequency, small = rows.count, rows.frequency, np.arange(WIDTH)
    large, which = np.unique(y[y > WIDTH], return_inverse=True)
    often = np.bincount(which, frequency[y > WIDTH])
    return Counts(
        y=as_vector(y),
        frequency=as_vector(frequency),
        null_mean=as_vector(rows.mean),
        mean=as_vector(0 * y),
        weight=as_vector(0 * y),
        cross=as_vector(0 * y),
        small=as_vector(small),
        above=as_vector(np.array([frequency @ (y > x) for x in small])),
        large=as_vector(np.append(WIDTH, large)),
        large_frequency=as_vector(np.append(-often.sum(), often)),
        inverse_mean=float(frequency.sum() / (frequency @ y)),
        curvature=np.zeros(1),
        products=np.zeros(room),
    )


@inlined
def _phi(t: Lanes, one_plus_t: Lanes) -> tuple[Lanes, Lanes]:
    """φ(t) and φ′(t). 1 + t is given apart, to keep its digits where it is small."""
    series = broadcast(0.0)
    for coefficient in _SERIES:
        series = series * t + coefficient
    inverse, reciprocal, near = 1.0 / t, 1.0 / one_plus_t, t * t < _SERIES_BELOW**2
    phi = where(near, series * t + 0.5, (t - log(one_plus_t)) * inverse * inverse)
    return phi, where(near, -2.0 * series - reciprocal, (reciprocal - 2.0 * phi) * inverse)


@compiled
def _saturated(counts: Counts, kappa: float) -> tuple[float, float, float]:
    """The saturated model's ℓ, and its first two derivatives in κ. du/dκ is e² = 1/(1 + κx)²."""
    x, often = load(counts.small, 0), load(counts.above, 0)
    e = 1.0 / (1.0 + kappa * x)
    u = kappa * e
    phi, slope = _phi(u, 1.0 + u)
    value, first = often * u * ((1.0 + u) * phi - 1.0), often * (0.0 - phi) * e * e
    second = often * (2.0 * x * phi - slope * e) * e * e * e
    for at in range(len(counts.large)):
        x, often = load(counts.large, at), load(counts.large_frequency, at)
        e = 1.0 / (1.0 + kappa * x)
        u, v = kappa * e, kappa * e * kappa * e
        stirling = u * (1 / 12 + v * (-1 / 360 + v * (1 / 1260 + v * (-1 / 1680 + v / 1188))))
        slope = 1 / 12 + v * (-1 / 120 + v * (1 / 252 + v * (-1 / 240 + v / 132)))
        bend = u * (-1 / 60 + v * (1 / 63 + v * (-1 / 40 + v * (2 / 33))))
        value += often * (stirling - 0.5 * log(1.0 + kappa * x))
        first += often * (slope * e - 0.5 * x) * e
        second += often * (0.5 * x * x + (bend * e - 2.0 * x * slope) * e) * e * e
    return lane_sum(value), lane_sum(first), lane_sum(second)


@compiled
def _differentiate(counts: Counts, kappa: float, residual: np.ndarray) -> tuple[float, float]:
    """Sets the residuals, `weight` and `cross` at this κ. Returns ∂ℓ/∂κ and h."""
    first = second = broadcast(0.0)
    for at in range(len(counts.y)):
        y, mean = load(counts.y, at), load(counts.mean, at)
        damping = 1.0 / (1.0 + kappa * mean)
        s, ratio = (y - mean) * damping, (1.0 + kappa * y) * damping
        phi, slope = _phi(kappa * s, ratio)
        often = load(counts.frequency, at)
        first += often * s * s * phi
        second += often * s * s * damping * (slope * s - 2.0 * mean * phi)
        store(residual, at, often * s)
        store(counts.weight, at, often * mean * damping * ratio)
        store(counts.cross, at, often * mean * damping * s)
    _, own_first, own_second = _saturated(counts, kappa)
    return lane_sum(first) + own_first, -(lane_sum(second) + own_second)


@compiled
def _gradient(counts: Counts, eta: np.ndarray, residual: np.ndarray, kappa: float) -> float:
    """Maximises over κ from this value, by Newton's method within a bracket, and returns it.

    The method is applied to (κ + 1/ȳ)² ∂ℓ/∂κ, which is linear in κ for normal counts of one mean.
    """
    for at in range(len(counts.y)):
        mean = load(counts.null_mean, at) * exp(minimum(load(eta, at), _LARGEST_ETA))
        store(counts.mean, at, maximum(mean, _LEAST_MEAN))
    low, high, last, shift = -1.0, math.inf, False, counts.inverse_mean
    for _ in range(_MOST_STEPS):
        slope, curvature = _differentiate(counts, kappa, residual)
        counts.curvature[0] = curvature if kappa else 0.0
        if last or slope * slope <= _NO_STEP**2 * curvature or (not kappa and slope <= 0):
            break
        if slope * slope < _LAST_STEP**2 * curvature:
            kappa, last = max(kappa + slope / curvature, 0.0), True
            continue
        low, high = (kappa, high) if slope > 0 else (low, kappa)
        divisor, most = curvature - 2 * slope / (kappa + shift), 8 * (kappa + shift)
        kappa = min(kappa + slope / divisor, most) if divisor > 0 else most * (slope > 0)
        if kappa <= 0 and low < 0:
            kappa = 0.0
        elif not low < kappa < high:
            kappa = math.sqrt((max(low, 0.0) + shift) * (high + shift)) - shift
    return kappa


@compiled
def _value(counts: Counts, kappa: float) -> float:
    sums = broadcast(0.0)
    for at in range(len(counts.y)):
        y, mean = load(counts.y, at), load(counts.mean, at)
        s, ratio = (y - mean) / (1.0 + kappa * mean), (1.0 + kappa * y) / (1.0 + kappa * mean)
        excess, scaled = s / (mean * ratio), y / (mean * ratio)
        near = excess * excess < _SERIES_BELOW**2
        logged = where(near, excess * (1.0 - excess * _phi(excess, scaled)[0]), log(scaled))
        own = s * (1.0 - kappa * s * _phi(kappa * s, ratio)[0]) - y * logged
        sums += load(counts.frequency, at) * own
    return lane_sum(sums) + _saturated(counts, kappa)[0]


def likelihood(
    counts: Counts, work: Annotated[Workspace, Reference], task: Int, rank: Int
) -> float:
    """The stage."""
    if task in (GRADIENT, ADVANCE):
        work.nuisance[0] = _gradient(counts, work.eta, work.residual, work.nuisance[0])
        return 0.0
    if task == VALUE:
        return _value(counts, work.nuisance[0])
    if task == LONGEST_STEP:
        return longest_log_link_step(work)
    length, products = len(counts.y), counts.products
    cross_products(work.basis, work.stride, rank, counts.weight, length, work.hessian)
    if task == HESSIAN and counts.curvature[0] > 0:
        inner_products(work.basis, work.stride, rank, counts.cross, length, products)
        for i in range(rank):
            for j in range(i + 1):
                work.hessian[i, j] -= products[i] * products[j] / counts.curvature[0]
    return 0.0


def evaluate(counts: Counts, eta: Reals2, residual: Reals2, kappa: Real) -> tuple[float, float]:
    """The profile ℓ and its κ, from this one. It sets the residuals and the weights."""
    counts = refer(counts)
    kappa = _gradient(counts, eta, residual, kappa)
    return _value(counts, kappa), kappa


ENTRIES = (evaluate,)
