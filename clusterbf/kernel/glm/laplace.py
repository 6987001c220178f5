"""A model's Bayes factor, by Laplace's approximation at each g and quadrature over g.

The g-prior is scaled by the null model's information (Sabanés Bové and Held, 2011). The basis is
orthonormal under that information, so β | g ~ N(0, gI), and g has the hyperprior h. With (α̃,
β̃) the posterior mode at g, and S the information on β there given α, Laplace's method gives

    L(g) = ℓ(α̃, β̃) − ℓ₀ − |β̃|²/(2g) + D(g),      D(g) = −½ log det(I + gS),

and B = ∫ exp L(g) h(g) dg. L is evaluated at nodes a factor of 4 apart, from max(n, U)/(k + 1),
where U is the score statistic. With u = 1/(1 + g) and T = |β̃|²(1 + 1/g)², the envelope theorem
gives d(L − D)/du = −T/2. So between two nodes L is interpolated by

    a + b log u + c log² u − u √(T T′)/2,

where c follows the change in that slope. Beyond the last node, T stays as it is there and D goes on
linearly in log u. All that is exact for a Gaussian likelihood, which has one T. Nodes are added
until little of the integral lies far beyond them.
"""

import math

import numpy as np

from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.elementary import exp
from clusterbf.kernel.common.lanes import (
    Lanes,
    broadcast,
    compiled,
    inlined,
    lane_max,
    lane_sum,
    load,
    maximum,
    where,
)
from clusterbf.kernel.glm.arrays import (
    BIC,
    CONSTANT,
    EMPIRICAL_BAYES,
    FAILED,
    FINITE,
    FIXED_G,
    FIXED_LOG_DET,
    LINEAR,
    LOG_B,
    LOG_DET,
    LOG_MARGINAL,
    LOG_U,
    NODES_BELOW,
    QUADRATIC,
    RANK,
    RATE,
    STATISTIC,
    STATUS,
    G,
    HyperpriorGrid,
    Observations,
    U,
    Workspace,
)
from clusterbf.kernel.glm.basis import orthonormalise, start_in_basis, to_columns
from clusterbf.kernel.glm.linear_algebra import candidate_squares
from clusterbf.kernel.glm.newton import factorise_at_mode, find_mode

_SPACING = 4.0
"""The ratio of neighbouring nodes of g."""
_MOST_EXTRAPOLATED = 0.1
"""The share of the integral that may lie over half a spacing beyond the first or the last node."""
_MISFIT_WEIGHT = 20.0
"""That share is divided by 1 + this × |log T′/T| for the outermost two nodes."""
_LEAST_G = 1e-3
"""No node is added below this, where L(g) is as good as linear in g."""


@compiled
def _laplace(
    rows: Observations, work: Workspace, rank: int, node: int, g: float, former: float
) -> float:
    """Returns L(g), fills this node, and leaves the mode in `work.theta`.

    `former` is the g whose mode is there now, or infinity to fit to every digit from any start.
    """
    compact()
    gain, status = find_mode(rows, work, rank, 1 / g, 1 / former)
    if status == FAILED:
        work.fit[STATUS] = FAILED
    factorise_at_mode(rows, work, rank, 1 / g)
    own, log_det, squares = work.nodes[node], 0.0, candidate_squares(rows, work.theta, rank)
    for j in range(rows.k0, rank):
        if work.factor[j, j] > 0:
            log_det -= math.log(g / work.factor[j, j]) / 2
    own[LOG_U], own[U], own[STATISTIC] = -math.log1p(g), 1 / (1 + g), squares * (1 + 1 / g) ** 2
    own[LOG_MARGINAL], own[LOG_DET], own[FIXED_LOG_DET] = gain + log_det, log_det, 0.0
    for j in range(rows.k0):
        own[FIXED_LOG_DET] -= math.log(work.factor[j, j]) / 2
    return gain + log_det


@inlined
def _interpolate(own: np.ndarray, other: np.ndarray) -> None:
    """Sets the coefficients of the interpolant from this node to the next."""
    rate, span = math.sqrt(own[STATISTIC] * other[STATISTIC]) / 2, other[LOG_U] - own[LOG_U]
    here, there = own[LOG_MARGINAL] + rate * own[U], other[LOG_MARGINAL] + rate * other[U]
    bend = (rate - other[STATISTIC] / 2) * other[U] - (rate - own[STATISTIC] / 2) * own[U]
    own[RATE], own[QUADRATIC] = rate, bend / (2 * span)
    own[LINEAR] = (there - here) / span - own[QUADRATIC] * (own[LOG_U] + other[LOG_U])
    own[CONSTANT] = here - (own[LINEAR] + own[QUADRATIC] * own[LOG_U]) * own[LOG_U]


@inlined
def _extrapolate(end: np.ndarray, inner: np.ndarray, piece: np.ndarray) -> None:
    """Sets the coefficients, in `piece`, of the interpolant beyond an end node."""
    piece[RATE], piece[QUADRATIC] = end[STATISTIC] / 2, 0.0
    piece[LINEAR] = (end[LOG_DET] - inner[LOG_DET]) / (end[LOG_U] - inner[LOG_U])
    piece[CONSTANT] = end[LOG_MARGINAL] + piece[RATE] * end[U] - piece[LINEAR] * end[LOG_U]


@inlined
def _log_integrand(work: Workspace, prior: HyperpriorGrid, at: int, low: int, high: int) -> Lanes:
    """L + log prior mass at a row of quadrature points, from the nodes `low` to `high`."""
    log_u, u, value = load(prior.log_u, at), load(prior.u, at), broadcast(0.0)
    for node in range(low - 1, high + 1):
        own = work.nodes[node]
        piece = (log_u * own[QUADRATIC] + own[LINEAR]) * log_u + own[CONSTANT] - u * own[RATE]
        value = where(log_u < (own[LOG_U] if node >= low else math.inf), piece, value)
    return value + load(prior.log_weight, at)


@compiled
def _integrate(
    work: Workspace, prior: HyperpriorGrid, k: int, low: int, high: int, bottom: float, top: float
) -> tuple[float, float]:
    """Sets LOG_B and G. Returns the shares of the integral below g = `bottom` and above `top`.

    Under EMPIRICAL_BAYES the greatest value stands for the integral, and has all the share.
    """
    compact()
    points, peaks = range(prior.first[k], prior.first[k + 1]), broadcast(-math.inf)
    for at in points:
        peaks = maximum(peaks, _log_integrand(work, prior, at, low, high))
    peak, least, most = lane_max(peaks), math.log(bottom), math.log(top)
    maximised = prior.kind == EMPIRICAL_BAYES
    whole = below = above = moment = broadcast(0.0)
    for at in points:
        apart, log_g = _log_integrand(work, prior, at, low, high) - peak, load(prior.log_g, at)
        weight = where(apart >= -1e-12 * abs(peak), 1.0, 0.0) if maximised else exp(apart)
        whole, moment = whole + weight, moment + weight * log_g
        below += where(log_g < least, weight, 0.0)
        above += where(log_g > most, weight, 0.0)
    mass = lane_sum(whole)
    work.fit[LOG_B] = peak if maximised else peak + math.log(mass)
    work.fit[G] = math.exp(min(max(lane_sum(moment) / mass, least), most))
    return lane_sum(below) / mass, lane_sum(above) / mass


@inlined
def _misfit(work: Workspace, node: int) -> float:
    """At least 1: how far the likelihood is from Gaussian, between this node and the next."""
    ratio = work.nodes[node + 1, STATISTIC] / work.nodes[node, STATISTIC]
    return 1 + _MISFIT_WEIGHT * abs(math.log(ratio)) if ratio > 0 else 1.0


@inlined
def _first_node(rows: Observations, work: Workspace, prior: HyperpriorGrid, rank: int) -> float:
    """max(n, U)/(k + 1), which is near the posterior mode of g."""
    score_statistic = candidate_squares(rows, work.null_score, rank)
    return max(prior.n, score_statistic) / (rank - rows.k0 + 1)


@inlined
def _integrate_over_g(
    rows: Observations, work: Workspace, prior: HyperpriorGrid, rank: int
) -> None:
    """Adds nodes outwards from the first, whose g is `work.fit[G]`, and sets LOG_B and G.

    Empirical Bayes adds nodes until they bracket the maximum, and ends with a fit there.
    """
    fit, nodes, k = work.fit, work.nodes, rank - rows.k0
    low = high = unliteral(NODES_BELOW)
    bottom = top = former = fit[G]
    upwards, reach = True, 1.0 if prior.kind == EMPIRICAL_BAYES else math.sqrt(_SPACING)
    while True:
        if upwards:
            high, top = high + 1, top * _SPACING
        else:
            low, bottom = low - 1, bottom / _SPACING
        node, g = (high, top) if upwards else (low, bottom)
        _laplace(rows, work, rank, node, g, former)
        former = g
        _interpolate(nodes[node - upwards], nodes[node - upwards + 1])
        _extrapolate(nodes[low], nodes[low + 1], nodes[low - 1])
        _extrapolate(nodes[high], nodes[high - 1], nodes[high])
        below, above = _integrate(work, prior, k, low, high, bottom / reach, top * reach)
        upwards = above * _misfit(work, high - 1) > _MOST_EXTRAPOLATED and high + 1 < len(nodes)
        downwards = below * _misfit(work, low) > _MOST_EXTRAPOLATED and low > 1
        if fit[STATUS] == FAILED or not (upwards or (downwards and bottom > _LEAST_G)):
            break
    work.end_nodes[0], work.end_nodes[1] = low, high
    if prior.kind == EMPIRICAL_BAYES:
        fit[LOG_B] = _laplace(rows, work, rank, low, fit[G], math.inf)
        if fit[LOG_B] <= 0:
            fit[LOG_B] = fit[G] = 0.0


@compiled
def fit_model(
    rows: Observations, work: Workspace, prior: HyperpriorGrid, width: int, mode: np.ndarray
) -> None:
    """Fills `work.fit` for the first `width` of `work.columns`, starting from `work.start`.

    `mode` gets the coefficients of the first fit, from which a neighbouring model can start. Under
    BIC that is the maximum likelihood fit, and log B = ℓ − ℓ₀ − (k/2) log n.
    """
    compact()
    rank, fit = orthonormalise(rows, work, width), work.fit
    k = rank - rows.k0
    start_in_basis(work, width)
    fit[RANK], fit[STATUS], work.nuisance[0] = k, FINITE, rows.null_nuisance
    if prior.kind == BIC or not k:
        gain, fit[STATUS] = find_mode(rows, work, rank, 0.0, 0.0)
        fit[LOG_B], fit[G] = (gain - k / 2 * math.log(prior.n), math.inf) if k else (0.0, 0.0)
    else:
        fit[G] = prior.g if prior.kind == FIXED_G else _first_node(rows, work, prior, rank)
        fit[LOG_B] = _laplace(rows, work, rank, unliteral(NODES_BELOW), fit[G], math.inf)
    to_columns(work, work.theta, width, mode)
    if k and prior.kind != BIC and prior.kind != FIXED_G and fit[STATUS] != FAILED:
        _integrate_over_g(rows, work, prior, rank)
