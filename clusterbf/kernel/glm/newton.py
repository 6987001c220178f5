"""The maximum of ℓ(α, β) − ridge · |β|²/2, by Newton's method with a backtracking line search.

With a ridge of 1/g that is the posterior mode, and with none the maximum likelihood estimate.

For each likelihood here, a change Δη in the linear predictor multiplies the information by no more
than exp(2 max |Δη|). So max |Δη| says when a full step is safe, and when an old Hessian is still
good: it is reused, as in the chord method, for as long as the steps shrink quickly.

From the mode under one ridge, that under another is found by predictor-corrector continuation, and
to fewer digits. As the first mode has them all, no result depends on where the search began.

Under separation and with no ridge, η diverges while ℓ converges. The fit then goes on until it has
the supremum of ℓ to rounding error, and ends as SEPARATED.
"""

import math

from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.lanes import (
    add,
    broadcast,
    compiled,
    inlined,
    lane_max,
    load,
    maximum,
    out_of_line,
    store,
)
from clusterbf.kernel.glm.arrays import FAILED, FINITE, SEPARATED, Observations, Workspace
from clusterbf.kernel.glm.likelihood import (
    ADVANCE,
    GRADIENT,
    HESSIAN,
    LONGEST_STEP,
    NEWTON_MATRIX,
    VALUE,
    ask,
)
from clusterbf.kernel.glm.linear_algebra import (
    basis_times,
    candidate_squares,
    factorise,
    inner_products,
    solve,
)

_MOST_STEPS = 1000
_STALE_HESSIAN, _SAFE_STEP, _CONVERGED_STEP = 0.3, 0.8, 1e-3
"""Of max |Δη|: since the last Hessian, in a step that needs no line search, and in a last step."""
_TOLERANCE = 1.5e-7
"""The error that is left in the estimate, in standard errors."""
_PATH_STEP, _PATH_TOLERANCE = 0.1, 2e-4
"""Along the path of modes: max |Δη| in a last step, and the error that is left in the maximum."""
_SLOW_CONTRACTION = 0.02
"""If a step is longer than this times the one before, the Hessian is recomputed."""
_NO_GAIN = 1e-13
"""A squared Newton decrement below which ℓ has reached its supremum."""
_UNRESOLVED_GRADIENT, _DAMPING = 1e-5, 1e-11
"""The gradient along a direction with no pivot that calls for damping; and the relative damping."""


@compiled
def differentiate(rows: Observations, work: Workspace, rank: int, has_residuals: bool) -> None:
    """Sets `work.gradient` to the gradient of ℓ at `work.eta`."""
    out_of_line()
    if not has_residuals:
        ask(work, GRADIENT, rank)
    inner_products(work.basis, rows.stride, rank, work.residual, rows.length, work.gradient)


@compiled
def objective(rows: Observations, work: Workspace, rank: int, ridge: float) -> float:
    """ℓ − ℓ₀ − ridge · |β|²/2, at the point of the last call of `differentiate`."""
    out_of_line()
    penalty = ridge / 2 * candidate_squares(rows, work.theta, rank) if ridge else 0.0
    return ask(work, VALUE, rank) - rows.null_log_likelihood - penalty


@compiled
def _take_step(rows: Observations, work: Workspace, rank: int, share: float) -> None:
    """Moves θ and η by this share of Newton's step."""
    out_of_line()
    for at in range(rows.length):
        add(work.eta, at, load(work.change, at) * share)
    for j in range(rank):
        add(work.theta, j, load(work.step, j) * share)


@inlined
def _line_search(
    rows: Observations,
    work: Workspace,
    rank: int,
    ridge: float,
    change: float,
    gain: float,
    before: float,
) -> float:
    """Halves the step until it meets Armijo's condition, or is short enough to be safe.

    `change` is the full step's max |Δη|, `gain` its squared Newton decrement, and `before` the
    objective. Returns the new objective, with the residuals set; or NaN if neither was computed.
    """
    share = ask(work, LONGEST_STEP, rank)
    _take_step(rows, work, rank, share)
    while share * change > _SAFE_STEP:
        ask(work, GRADIENT, rank)
        rounding = 1e-14 * (1e3 + abs(before) + abs(rows.null_log_likelihood))
        after = objective(rows, work, rank, ridge)
        if after - before >= 0.1 * share * gain - rounding:
            return after
        share /= 2
        _take_step(rows, work, rank, -share)
    return math.nan


@inlined
def _damp(rows: Observations, work: Workspace, rank: int, ridge: float) -> None:
    """Levenberg's damping: adds a small multiple of the identity to H, and factorises it again."""
    largest = 1.0
    for j in range(rank):
        largest = max(largest, work.hessian[j, j])
    for j in range(rank):
        work.hessian[j, j] += _DAMPING * largest
    factorise(rows, work, rank, ridge)


@inlined
def _set_change(rows: Observations, work: Workspace, rank: int) -> float:
    """Sets `work.change` from `work.step`, and returns its max |Δη|."""
    basis_times(rows, work, work.step, rank, rows.length, work.change)
    most = broadcast(0.0)
    for at in range(rows.length):
        change = load(work.change, at)
        most = maximum(most, maximum(change, 0.0 - change))
    return lane_max(most)


@inlined
def _predict(
    rows: Observations, work: Workspace, rank: int, ridge: float, former: float
) -> tuple[float, float]:
    """Newton's step from the mode under the `former` ridge, where the gradient is known.

    Returns its max |Δη| and its squared decrement, or zeros if it is too long to take. Near
    separation the rows that move most have no weight, so a small decrement is enough.
    """
    for j in range(rank):
        work.gradient[j] = (former - ridge) * work.theta[j] * (j >= rows.k0)
    decrement, change = solve(work, rank)[0], _set_change(rows, work, rank)
    if not (change <= _SAFE_STEP or (decrement < rank and ask(work, LONGEST_STEP, rank) == 1)):
        return 0.0, 0.0
    _take_step(rows, work, rank, 1.0)
    return change, decrement


@compiled
def _maximise(
    rows: Observations, work: Workspace, rank: int, ridge: float, former: float, may_damp: bool
) -> tuple[float, int]:
    """One attempt at `find_mode`.

    Where a direction has a gradient and no pivot, it fails, unless it `may_damp` the step. `drift`
    is a bound on max |Δη| since the Hessian was computed, and `value` the objective, if known.
    """
    compact()
    basis_times(rows, work, work.theta, rank, rows.length, work.eta)
    drift, singular, last_decrement, slow = math.inf, False, 0.0, False
    value = math.nan
    if former:
        singular = factorise(rows, work, rank, ridge)
        drift, last_decrement = _predict(rows, work, rank, ridge, former)
    for _ in range(_MOST_STEPS):
        fresh = slow or drift > (_SAFE_STEP if former else _STALE_HESSIAN)
        differentiate(rows, work, rank, not math.isnan(value))
        for j in range(rows.k0, rank if ridge else 0):
            work.gradient[j] -= ridge * work.theta[j]
        if fresh:
            ask(work, NEWTON_MATRIX, rank)
            drift, singular = 0.0, factorise(rows, work, rank, ridge)
        decrement, unresolved = solve(work, rank)
        damped = may_damp and unresolved >= _UNRESOLVED_GRADIENT
        if damped:
            _damp(rows, work, rank, ridge)
            decrement, unresolved = solve(work, rank)
        if not (unresolved < _UNRESOLVED_GRADIENT and decrement < math.inf):
            break
        change = _set_change(rows, work, rank)
        drift += change
        # The rate of contraction: estimated from the last two steps, or else bounded by the drift.
        ratio = drift + rows.newton_error
        if last_decrement and not fresh:
            ratio = min(ratio, 2.5 * math.sqrt(decrement / last_decrement))
        converged = change < _CONVERGED_STEP and decrement * ratio * ratio < _TOLERANCE**2
        converged |= former > 0 and change < _PATH_STEP and decrement * ratio < 2 * _PATH_TOLERANCE
        last_decrement, slow = decrement, damped or (not fresh and ratio > 2.5 * _SLOW_CONTRACTION)
        done = not damped and (converged or (decrement < _NO_GAIN and change >= _CONVERGED_STEP))
        if math.isnan(value) and (done or change > _SAFE_STEP):
            value = objective(rows, work, rank, ridge)
        if done:
            if converged:
                _take_step(rows, work, rank, 1.0)
                ask(work, ADVANCE, rank)
            return value + decrement / 2, FINITE if converged and not singular else SEPARATED
        if change > _SAFE_STEP:
            value = _line_search(rows, work, rank, ridge, change, decrement, value)
        else:
            value = math.nan
            _take_step(rows, work, rank, 1.0)
    return 0.0, FAILED


@compiled
def find_mode(
    rows: Observations, work: Workspace, rank: int, ridge: float, former: float
) -> tuple[float, int]:
    """Maximises the objective from `work.theta` or, if that fails, from the null model.

    Unless `former` is 0, `work.theta` is the mode under that ridge, and `work.hessian` is that
    there. Returns the maximum less ℓ₀, and FINITE, SEPARATED or FAILED. It leaves θ, η and the
    likelihood's state at the maximum.
    """
    compact()
    gain, status = _maximise(rows, work, rank, ridge, former, unliteral(False))
    if status == FAILED:
        for j in range(rank):
            store(work.theta, j, 0.0)
        gain, status = _maximise(rows, work, rank, ridge, 0.0, unliteral(True))
    return gain, status


@compiled
def factorise_at_mode(rows: Observations, work: Workspace, rank: int, ridge: float) -> None:
    """Computes and factorises the Hessian where `find_mode` ended."""
    compact()
    ask(work, HESSIAN, rank)
    factorise(rows, work, rank, ridge)
