"""Draws of the coefficients and of g within a model, by Hamiltonian Monte Carlo within Gibbs.

The target is the exact posterior, p(θ, g | y) ∝ exp ℓ(θ) · N(β; 0, gI) · h(g), for θ = (α, β) in
the model's basis. Each iteration updates θ given g by a leapfrog trajectory of random length, and g
given θ by slice sampling on the hyperprior's quadrature points.

The mass matrix, or metric, is the posterior's Hessian at its mode, H + I/g. It is a function of
g alone, rounded to a power of 16 times the model's typical g, so it keeps the target and still
follows the posterior's scale, which under separation grows with √g.

Under separation g ranges over many orders of magnitude. An iteration then also proposes another g
in the non-centred parametrisation: θ keeps its standard scores under the normal approximation.
And if the separation is complete, a flat prior on α leaves the posterior of g improper, as the
range of α that fits grows with √g. So in a separated model the flat prior has the height that the
Bayes factor gives it: √det H_αα, at the mode for that g.

With many events ℓ is quadratic over the posterior's range. Where probes show that, its Taylor
expansion takes its place, so that an iteration needs no pass over the rows.
"""

import math

import numpy as np

from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.lanes import WIDTH, compiled, inlined
from clusterbf.kernel.common.rng import splitmix64, uniform
from clusterbf.kernel.glm.arrays import (
    FAILED,
    FIXED_LOG_DET,
    LOG_U,
    METRICS,
    MIXTURE,
    RANK,
    SEPARATED,
    STATUS,
    G,
    HmcBatch,
    HyperpriorGrid,
    Observations,
    Workspace,
)
from clusterbf.kernel.glm.basis import to_columns
from clusterbf.kernel.glm.linear_algebra import basis_times, candidate_squares, factorise, solve
from clusterbf.kernel.glm.newton import differentiate, factorise_at_mode, find_mode, objective

_WARM_UP, _DRAWS_PER_EXTRA_WARM_UP = 12, 16
"""A chain of d draws first makes 12 + d/16 iterations, in which it adapts its step size."""
_TARGET_ACCEPTANCE, _LEAST_STEP_SIZE = 0.8, 0.04
_SHORTEST_DURATION, _LONGEST_DURATION = 1.0, 2.6
"""A trajectory's duration. A Gaussian target is crossed in π."""
_MOST_LEAPFROG_STEPS = 24
_DIVERGENT_ENERGY = 1e4
"""A kinetic energy at which a trajectory is given up."""
_PROBES, _QUADRATIC_ERROR = 8, 0.03
"""ℓ counts as quadratic if its expansion is within this at so many normal draws."""
_LOG_METRIC_SPACING, _TYPICAL = math.log(16), METRICS // 2
"""Mass matrices, or metrics, are numbered by their g. This one is for the typical g."""
_NON_CENTRED_STEPS, _LONGEST_JUMP = 3, 120
"""In an iteration; and the reach of one, in quadrature points, 60 of which multiply g by 16."""


@compiled
def _uniform(chains: HmcBatch) -> float:
    chains.random[1] += 1
    return uniform(splitmix64(chains.random[0], chains.random[1]))


@compiled
def _scale_momentum(work: Workspace, chains: HmcBatch, rank: int) -> None:
    """From standard scores z to LD^½z, for the mass matrix LDLᵀ."""
    compact()
    for j in range(rank - 1, -1, -1):
        inverse_pivot = work.factor[j, j]
        chains.momentum[j] *= 1 / math.sqrt(inverse_pivot) if inverse_pivot else 0.0
        for i in range(j + 1, rank):
            chains.momentum[i] += work.factor[i, j] * chains.momentum[j]


@compiled
def _draw_momentum(work: Workspace, chains: HmcBatch, rank: int) -> None:
    """From N(0, M), by the Box-Muller transform."""
    compact()
    for j in range(rank):
        radius = math.sqrt(-2 * math.log(_uniform(chains)))
        chains.momentum[j] = radius * math.cos(math.tau * _uniform(chains))
    _scale_momentum(work, chains, rank)


@compiled
def _kinetic_energy(work: Workspace, chains: HmcBatch, rank: int) -> float:
    """pᵀM⁻¹p/2. It leaves the velocity M⁻¹p in `work.step`."""
    compact()
    for j in range(rank):
        work.gradient[j] = chains.momentum[j]
    return solve(work, rank)[0] / 2


@compiled
def _quadratic_expansion(
    rows: Observations, work: Workspace, chains: HmcBatch, rank: int, ridge: float
) -> float:
    """ℓ at `work.theta`, less ℓ at the mode under this ridge, to second order; and its gradient."""
    compact()
    value, mode = 0.0, chains.modes[_TYPICAL]
    for i in range(rank):
        at_mode = slope = ridge * mode[i] * (i >= rows.k0)
        for j in range(rank):
            slope -= work.hessian[max(i, j), min(i, j)] * (work.theta[j] - mode[j])
        work.gradient[i] = slope
        value += (at_mode + slope) / 2 * (work.theta[i] - mode[i])
    return value


@compiled
def _log_likelihood(rows: Observations, work: Workspace, rank: int, with_value: bool) -> float:
    """Leaves the gradient at `work.theta` in `work.gradient`, and returns ℓ − ℓ₀ if asked."""
    compact()
    basis_times(rows, work, work.theta, rank, rows.length, work.eta)
    differentiate(rows, work, rank, unliteral(False))
    return objective(rows, work, rank, 0.0) if with_value else 0.0


@inlined
def _is_quadratic(
    rows: Observations, work: Workspace, chains: HmcBatch, rank: int, ridge: float
) -> bool:
    """Probes ℓ at draws from the normal approximation about the mode in `work.theta`."""
    at_mode = _log_likelihood(rows, work, rank, unliteral(True))
    for _ in range(_PROBES):
        _draw_momentum(work, chains, rank)
        _kinetic_energy(work, chains, rank)
        for j in range(rank):
            work.theta[j] = chains.modes[_TYPICAL, j] + work.step[j]
        exact = _log_likelihood(rows, work, rank, unliteral(True)) - at_mode
        if (
            not abs(exact - _quadratic_expansion(rows, work, chains, rank, ridge))
            < _QUADRATIC_ERROR
        ):
            return False
    return True


@compiled
def _use_metric(
    rows: Observations,
    work: Workspace,
    chains: HmcBatch,
    rank: int,
    metric: int,
    typical: float,
    refit: bool,
) -> None:
    """Puts this mass matrix in `work.factor`. With `refit`, H is that at the mode for its g."""
    compact()
    kept, known = chains.factors[metric], chains.factored[metric]
    ridge = math.exp((_TYPICAL - metric) * _LOG_METRIC_SPACING) / typical
    if refit and not known:
        for j in range(rank):
            work.theta[j] = chains.modes[_TYPICAL, j]
        if find_mode(rows, work, rank, ridge, 0.0)[1] == FAILED:
            work.fit[STATUS] = FAILED
        factorise_at_mode(rows, work, rank, ridge)
        for j in range(rank):
            chains.modes[metric, j] = work.theta[j]
    elif not known:
        factorise(rows, work, rank, ridge)
    for i in range(rank):
        for j in range(i + 1):
            kept[i, j] = work.factor[i, j] = kept[i, j] if known else work.factor[i, j]
    chains.factored[metric] = True


@compiled
def _trajectory(
    rows: Observations,
    work: Workspace,
    chains: HmcBatch,
    rank: int,
    ridge: float,
    step_size: float,
    expanded: float,
) -> tuple[float, float]:
    """Leapfrog steps of about this size from `chains.position` to `work.theta`.

    Returns ℓ there, and the rise in the kinetic energy and the prior's penalty. `expanded` is the
    ridge of the mode about which ℓ is expanded, or −1 for the exact ℓ.
    """
    compact()
    duration = _SHORTEST_DURATION + (_LONGEST_DURATION - _SHORTEST_DURATION) * _uniform(chains)
    steps = min(math.ceil(duration / step_size), _MOST_LEAPFROG_STEPS)
    step_size, value = min(step_size, duration / steps), 0.0
    _draw_momentum(work, chains, rank)
    energy = (
        _kinetic_energy(work, chains, rank)
        + ridge * candidate_squares(rows, chains.position, rank) / 2
    )
    for j in range(rank):
        work.theta[j], work.gradient[j] = chains.position[j], chains.score[j]
    for done in range(steps + 1):
        kick = step_size if 0 < done < steps else step_size / 2
        for j in range(rank):
            force = work.gradient[j] - ridge * work.theta[j] * (j >= rows.k0)
            chains.momentum[j] += kick * force
            chains.proposed_score[j] = work.gradient[j]
        kinetic = _kinetic_energy(work, chains, rank)
        if not kinetic < _DIVERGENT_ENERGY + rank:
            break
        if done == steps:
            return value, kinetic + ridge * candidate_squares(rows, work.theta, rank) / 2 - energy
        for j in range(rank):
            work.theta[j] += step_size * work.step[j]
        if expanded < 0:
            value = _log_likelihood(rows, work, rank, done == steps - 1)
        else:
            value = _quadratic_expansion(rows, work, chains, rank, expanded)
    return 0.0, math.inf


@compiled
def _log_conditional(
    work: Workspace, prior: HyperpriorGrid, point: int, squares: float, separated: bool
) -> float:
    """log p(g | β) at a quadrature point, up to a constant.

    Under separation it has ½ log det H_αα, interpolated between the Bayes factor's nodes.
    """
    compact()
    at, k = divmod(point, WIDTH), work.fit[RANK]
    value = prior.log_weight[at] - k / 2 * prior.log_g[at] - squares / 2 * prior.inverse_g[at]
    if not separated:
        return value
    node = work.end_nodes[0]
    while node + 1 < work.end_nodes[1] and prior.log_u[at] < work.nodes[node + 1, LOG_U]:
        node += 1
    own, other = work.nodes[node], work.nodes[node + 1]
    share = (prior.log_u[at] - own[LOG_U]) / (other[LOG_U] - own[LOG_U])
    return value + own[FIXED_LOG_DET] + share * (other[FIXED_LOG_DET] - own[FIXED_LOG_DET])


@inlined
def _slice_sample_g(
    work: Workspace,
    prior: HyperpriorGrid,
    chains: HmcBatch,
    point: int,
    squares: float,
    separated: bool,
) -> int:
    """Draws g given |β|², by slice sampling with shrinkage. Returns the new quadrature point."""
    level = _log_conditional(work, prior, point, squares, separated) + math.log(_uniform(chains))
    k = int(work.fit[RANK])
    low, high = prior.first[k] * WIDTH, prior.first[k + 1] * WIDTH
    while True:
        other = min(low + int((high - low) * _uniform(chains)), high - 1)
        if other == point or _log_conditional(work, prior, other, squares, separated) > level:
            return other
        low, high = (other + 1, high) if other < point else (low, other)


@inlined
def _nearest_point(prior: HyperpriorGrid, k: int, g: float) -> int:
    """The first quadrature point of rank k that is at or above g, or else the last."""
    point = prior.first[k] * WIDTH
    while point + 1 < prior.first[k + 1] * WIDTH and prior.inverse_g[divmod(point, WIDTH)] > 1 / g:
        point += 1
    return point


@inlined
def _metric_at(prior: HyperpriorGrid, point: int, typical: float) -> int:
    """The number of the mass matrix for the g of this quadrature point."""
    away = (prior.log_g[divmod(point, WIDTH)] - math.log(typical)) / _LOG_METRIC_SPACING
    return _TYPICAL + round(min(max(away, -_TYPICAL), _TYPICAL))


@inlined
def _log_determinant(work: Workspace, rank: int) -> float:
    """log det of the mass matrix in `work.factor`."""
    value = 0.0
    for j in range(rank):
        value -= math.log(work.factor[j, j])
    return value


@inlined
def _transport(
    rows: Observations,
    work: Workspace,
    chains: HmcBatch,
    rank: int,
    metric: int,
    other: int,
    typical: float,
) -> float:
    """Sets `work.theta` to the point that has the chain's standard scores under the `other` metric.

    Returns the log of that map's Jacobian.
    """
    before = _log_determinant(work, rank)
    for j in range(rank):
        score = chains.position[j] - chains.modes[metric, j]
        for i in range(j + 1, rank):
            score += work.factor[i, j] * (chains.position[i] - chains.modes[metric, i])
        chains.momentum[j] = score / math.sqrt(work.factor[j, j])
    _use_metric(rows, work, chains, rank, other, typical, unliteral(True))
    _scale_momentum(work, chains, rank)
    _kinetic_energy(work, chains, rank)
    for j in range(rank):
        work.theta[j] = chains.modes[other, j] + work.step[j]
    return (before - _log_determinant(work, rank)) / 2


@inlined
def _accept(work: Workspace, chains: HmcBatch, rank: int, score: np.ndarray) -> None:
    """Moves the chain to `work.theta`, where ℓ was last evaluated and has this gradient."""
    chains.nuisance[-1] = work.nuisance[0]
    for j in range(rank):
        chains.position[j], chains.score[j] = work.theta[j], score[j]


@compiled
def _non_centred_step(
    rows: Observations,
    work: Workspace,
    prior: HyperpriorGrid,
    chains: HmcBatch,
    point: int,
    value: float,
) -> tuple[int, float]:
    """The non-centred Metropolis step from this point of g, where ℓ has this value.

    Returns both after the step. `work.factor` must be the point's mass matrix, and is overwritten.
    """
    compact()
    k, typical = int(work.fit[RANK]), work.fit[G]
    rank, other = rows.k0 + k, point + round(_LONGEST_JUMP * (2 * _uniform(chains) - 1))
    if not prior.first[k] * WIDTH <= other < prior.first[k + 1] * WIDTH:
        return point, value
    metrics = _metric_at(prior, point, typical), _metric_at(prior, other, typical)
    log_ratio = _transport(rows, work, chains, rank, metrics[0], metrics[1], typical)
    proposed = _log_likelihood(rows, work, rank, unliteral(True))
    before = candidate_squares(rows, chains.position, rank)
    after = candidate_squares(rows, work.theta, rank)
    log_ratio += proposed + _log_conditional(work, prior, other, after, unliteral(True))
    log_ratio -= value + _log_conditional(work, prior, point, before, unliteral(True))
    if not math.log(_uniform(chains)) < log_ratio < math.inf:
        return point, value
    _accept(work, chains, rank, work.gradient)
    return other, proposed


@inlined
def _initialise(
    rows: Observations, work: Workspace, chains: HmcBatch, rank: int, width: int, typical: float
) -> tuple[float, float]:
    """Puts the chain at the mode. Returns ℓ there, and `expanded` as `_trajectory` takes it."""
    for j in range(METRICS):
        chains.factored[j] = False
    for j in range(work.ranks[width]):
        chains.modes[_TYPICAL, j] = work.theta[j] if work.fit[STATUS] != SEPARATED else 0.0
        chains.position[j] = 0.0
    _use_metric(rows, work, chains, rank, unliteral(_TYPICAL), typical, unliteral(True))
    quadratic = _is_quadratic(rows, work, chains, rank, 1 / typical)
    for j in range(rank):
        work.theta[j] = chains.modes[_TYPICAL, j]
    value = _log_likelihood(rows, work, rank, unliteral(True))
    _accept(work, chains, rank, work.gradient)
    return (0.0, 1 / typical) if quadratic else (value, -1.0)


@compiled
def run_chain(
    rows: Observations,
    work: Workspace,
    prior: HyperpriorGrid,
    chains: HmcBatch,
    model: int,
    width: int,
) -> None:
    """Makes a model's draws, just after `fit_model`. The chain starts at the posterior mode.

    The warm-up adapts the step size by the Robbins-Monro method. BIC stands for a flat prior on β.
    Under separation that has no posterior, so g = n instead. With g = 0, which empirical Bayes can
    choose, β is 0.
    """
    compact()
    g = prior.n if work.fit[STATUS] == SEPARATED else work.fit[G]
    k = int(work.fit[RANK]) if g else 0
    rank, typical, mixed = rows.k0 + k, g if k else 1.0, k > 0 and prior.kind == MIXTURE
    value, expanded = _initialise(rows, work, chains, rank, width, typical)
    point, ridge = _nearest_point(prior, k, g) if mixed else 0, 1 / typical
    first, count = chains.first_draw[model], chains.first_draw[model + 1] - chains.first_draw[model]
    step_size = min(1.3 / (rank + 1) ** 0.25, 1.0)
    warm_up = _WARM_UP + count // _DRAWS_PER_EXTRA_WARM_UP
    for draw in range(-warm_up, count):
        proposed, rise = _trajectory(rows, work, chains, rank, ridge, step_size, expanded)
        log_ratio = proposed - value - rise
        acceptance = math.exp(min(log_ratio, 0.0)) if log_ratio > -math.inf else 0.0
        if _uniform(chains) < acceptance:
            value = proposed
            _accept(work, chains, rank, chains.proposed_score)
        if draw < 0:
            step_size *= math.exp((acceptance - _TARGET_ACCEPTANCE) / math.sqrt(draw + warm_up + 1))
            step_size = min(max(step_size, _LEAST_STEP_SIZE), 1.0)
        if mixed:
            separated = chains.separated[model] > 0 and expanded < 0
            for _ in range(_NON_CENTRED_STEPS * separated):
                metric = _metric_at(prior, point, typical)
                _use_metric(rows, work, chains, rank, metric, typical, expanded < 0)
                point, value = _non_centred_step(rows, work, prior, chains, point, value)
            squares = candidate_squares(rows, chains.position, rank)
            point = _slice_sample_g(work, prior, chains, point, squares, separated)
            ridge, metric = prior.inverse_g[divmod(point, WIDTH)], _metric_at(prior, point, typical)
            _use_metric(rows, work, chains, rank, metric, typical, expanded < 0)
        if draw >= 0:
            chains.g[first + draw] = 1 / ridge if k else 0.0
            chains.nuisance[first + draw] = chains.nuisance[-1]
            to_columns(work, chains.position, width, chains.draws[first + draw])
