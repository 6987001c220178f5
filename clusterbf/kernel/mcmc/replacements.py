"""An informed proposal (Zanella, 2020) for replacing one of the model's terms by any active one.

Without its term j, the model is a base S. Each active term i of one column then has the weight

    wᵢ = Q(S + i)^(−(ν − k)/2) × its prior odds,

for ν residual degrees of freedom at the null model and the rank k. That is nearly proportional to
the posterior probability of S + i under every usual prior. One vectorised pass over the Cholesky
factor gives all the weights, with no downdate: if b is the coefficient of column j in the
regression of a column on the model, and π is the pivot of column j, then dropping j takes that
column's d to d + πb², and its s to s + πbβ̂ⱼ.
"""

from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    WIDTH,
    broadcast,
    compiled,
    lane_max,
    lane_sum,
    load,
    maximum,
    where,
)
from clusterbf.kernel.mcmc.arrays import (
    NANOSECONDS,
    RANK,
    ChainState,
    ModelData,
    MoveTable,
    Q,
    ScanTally,
    ScanTask,
)
from clusterbf.kernel.mcmc.cholesky import LEAST_PIVOT, LEAST_Q
from clusterbf.kernel.mcmc.vectors import load_lanes, store_lanes

NO_CANDIDATE = -1e30
"""The log weight of a column that can't be proposed."""
_LEAST_CANDIDATE = -1e11
"""Lower log weights are those of no candidate, or of a banned term."""
_LOG_RANGE = 60.0
"""Weights are kept within exp(±this) of the best candidate's, clear of slow subnormal numbers."""


@compiled
def weigh_replacements(
    data: ModelData, moves: MoveTable, task: ScanTask, chain: ChainState, column: int
) -> tuple[float, float]:
    """Fills `chain.weights` for the replacement of this active column. The largest is 1.

    Returns the column's own log weight, and the sum of the others, which is 0 if there are none.
    """
    rank, slot, place = chain.counts[RANK], chain.position[column], moves.active_index[column]
    own_pivot, estimate = -1 / chain.sweep_diagonal[slot], -chain.sweep_y[slot]
    base_q, power = chain.values[Q] + own_pivot * estimate**2, (data.residual_df - rank) / 2
    own_log_odds, best = chain.column_log_odds[place], broadcast(NO_CANDIDATE)
    chain.column_log_odds[place] = NO_CANDIDATE
    for at in range(0, moves.span, WIDTH):
        slope = broadcast(0.0)
        for row in range(0, rank * chain.stride, chain.stride):
            slope += load_lanes(chain.rows, row + at) * load(chain.rows, row + slot)
        pivot = load_lanes(chain.sweep_diagonal, at) + slope * slope * own_pivot
        cross = load_lanes(chain.sweep_y, at) + slope * (own_pivot * estimate)
        q = maximum(base_q - cross * cross / maximum(pivot, LEAST_PIVOT), LEAST_Q)
        logs = load_lanes(chain.column_log_odds, at) - log(q) * power
        logs = where(pivot >= LEAST_PIVOT, logs, NO_CANDIDATE)
        store_lanes(chain.weights, at, logs)
        best = maximum(best, logs)
    chain.column_log_odds[place] = own_log_odds
    chain.values[NANOSECONDS] += 100 + moves.span * (3 + 0.1 * rank)
    top, total = lane_max(best), broadcast(0.0)
    if top < _LEAST_CANDIDATE:
        return 0.0, 0.0
    for at in range(0, moves.span, WIDTH):
        logs = (load_lanes(chain.weights, at) - top) * task.inverse_temperature
        weights = exp(maximum(logs, -_LOG_RANGE))
        store_lanes(chain.weights, at, weights)
        total += weights
    own = own_log_odds - power * log(maximum(chain.values[Q], LEAST_Q))
    return (own - top) * task.inverse_temperature, lane_sum(total)


@compiled
def tally_replacements(
    moves: MoveTable,
    chain: ChainState,
    tally: ScanTally,
    place: int,
    own: float,
    base: float,
    others: float,
) -> None:
    """Adds each column's chance of replacing the one at `place`, and their sum for that one.

    A chance counts by the square of P(its term is in | the base), which is how far the replacement
    shifts that term's estimate. `own` and `base` are the log weights of the model and of the base.
    """
    scale, total = 1 / (others + exp(min(own, _LOG_RANGE))), broadcast(0.0)
    without = exp(min(base, _LOG_RANGE))
    for at in range(0, moves.span, WIDTH):
        weights = load_lanes(chain.weights, at)
        inside = weights / (weights + without)
        chances = weights * inside * inside * scale
        store_lanes(tally.replacements, at, load_lanes(tally.replacements, at) + chances)
        total += chances
    tally.replacements[place] += lane_sum(total)


@compiled
def place_at(moves: MoveTable, chain: ChainState, target: float) -> int:
    """The first active column at which the running sum of the weights passes the target."""
    before = 0.0
    for at in range(0, moves.span, WIDTH):
        through = before + lane_sum(load_lanes(chain.weights, at))
        if through > target:
            for place in range(at, at + WIDTH):
                before += chain.weights[place]
                if before > target:
                    return place
        before = through
    return moves.span - 1
