"""Efron's log partial likelihood, compiled as the stage of `kernel.glm.likelihood`.

At an event time with d events, let b be the sum of exp η over the risk set, and a that sum without
the events. Then

    ℓ = Σ η over the events − Σ over the times, Σ over l = 1 … d, of log((1 − l/d) a + (l/d) b).

The sums S run along the forest of `risk_sets`. Each is kept relative to the largest η on its path,
as in a streaming log-sum-exp, so that separation overflows nothing. Entry j has the share
p = exp(η)/S of its sum. Going back up the forest, U = Q + Σ (1 − p)U over the children, where Q
counts the events whose risk sets end at j. The entry then expects pU events, and ∂ℓ/∂η is the
martingale residual: a row's events less those that its entries expect.

The information is the sum of the risk sets' covariance matrices. Welford's recurrence gives it
without cancellation, as Σ U p(1 − p) DDᵀ, where the *deviation* D is an entry's columns less
their mean over the path above it. A tie adds one deviation: the mean in b less that in a.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Reals2, Reals3
from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    WIDTH,
    add,
    broadcast,
    compiled,
    flat,
    inlined,
    lane_sum,
    load,
    minimum,
    out_of_line,
    store,
    where,
)
from clusterbf.kernel.common.memory import in_lanes
from clusterbf.kernel.common.references import Reference, refer
from clusterbf.kernel.glm.arrays import Workspace, as_vector, vector_length
from clusterbf.kernel.glm.likelihood import ADVANCE, GRADIENT, LONGEST_STEP, VALUE
from clusterbf.kernel.glm.linear_algebra import cross_products

_NO_PEAK = -1e300
"""The largest η on an empty path."""


class Forest(NamedTuple):
    """The stage's record. Its vectors from `ending` on are by entry, and then by tie."""

    row: Ints  # these three as in `RiskSets`
    runs: Ints2
    ties: Ints2
    event: Reals2  # by row
    offset: Reals2  # by row: the null model's linear predictor
    ending: Reals2  # the events at the time whose risk set ends here
    peak: Reals2  # the largest η on the path
    share: Reals2  # p, and before that exp(η − peak)
    rest: Reals2  # 1 − p, and before that exp(the parent's peak − peak)
    total: Reals2  # S/exp(peak), and before that the parent's
    expected: Reals2  # U, and before that Q; for a tie, its deviation's weight
    efron: Reals2  # where a risk set ends, Σ over l of b/((1 − l/d) a + (l/d) b)
    weight: Reals2  # of the deviation
    deviations: Reals2  # a vector every `len(weight)` + 1 rows


def new_record(rows: Any, room: int) -> Forest:
    """For one thread, from `CoxRows`."""
    sets = rows.sets
    ending = np.zeros(len(sets.row) + len(sets.ties))
    ending[sets.last] = sets.events
    length = vector_length(len(ending))
    return Forest(
        row=sets.row,
        runs=sets.runs,
        ties=sets.ties,
        event=as_vector(rows.event),
        offset=as_vector(rows.offset),
        ending=as_vector(ending),
        peak=in_lanes(length),
        share=in_lanes(length),
        rest=in_lanes(length),
        total=in_lanes(length),
        expected=in_lanes(length),
        efron=np.ones((length, WIDTH)),
        weight=in_lanes(length),
        deviations=in_lanes(room * (length + 1)),
    )


@inlined
def _accumulate_hazards(forest: Forest, eta: np.ndarray) -> None:
    """Sets `peak`, `total`, `share` and `rest`."""
    peaks, shares, rests = flat(forest.peak), flat(forest.share), flat(forest.rest)
    etas, offsets, totals = flat(eta), flat(forest.offset), flat(forest.total)
    for run in forest.runs:
        peak = load(peaks, run[2]) if run[2] >= 0 else _NO_PEAK
        for j in range(run[0], run[1]):
            own = load(etas, load(forest.row, j)) + load(offsets, load(forest.row, j))
            store(shares, j, own - peak)
            peak = where(own > peak, own, peak)
            store(peaks, j, peak)
    for j in range(len(forest.row), forest.total.size):
        store(totals, j, 0.0)
    for at in range(len(forest.share)):
        rise = load(forest.share, at)
        smaller = exp(minimum(rise, 0.0 - rise))
        store(forest.share, at, where(rise > 0.0, 1.0, smaller))
        store(forest.rest, at, where(rise > 0.0, smaller, 1.0))
    for run in forest.runs:
        total, j = 0.0, run[2]
        if j >= 0:
            total = load(rests, j) * load(totals, j) + load(shares, j)
        for j in range(run[0], run[1]):
            store(totals, j, total)
            total = load(rests, j) * total + load(shares, j)
    for at in range(len(forest.share)):
        own, carried = load(forest.share, at), load(forest.rest, at) * load(forest.total, at)
        inverse = 1.0 / (own + carried)
        store(forest.total, at, own + carried)
        store(forest.share, at, own * inverse)
        store(forest.rest, at, carried * inverse)


@inlined
def _survivors_share(forest: Forest, tie: np.ndarray) -> float:
    """a/b."""
    share = 1.0
    for j in range(tie[1], tie[2] + 1):
        share *= load(flat(forest.rest), j)
    return share


@inlined
def _count_events(forest: Forest) -> None:
    """Sets `expected` to Q. Each of a tie's denominators is a mixture of two risk sets."""
    for at in range(len(forest.ending)):
        store(forest.expected, at, load(forest.ending, at))
    counts = flat(forest.expected)
    for place in range(len(forest.ties)):
        tie = forest.ties[place]
        survivors, events = _survivors_share(forest, tie), tie[2] + 1 - tie[1]
        moved, between, inverses = 0.0, 0.0, 1.0
        for failed in range(1, events):
            inverse = 1 / ((events - failed) * survivors + failed)
            of_survivors = (events - failed) * survivors * inverse
            moved, inverses = moved + of_survivors, inverses + events * inverse
            between += of_survivors * failed * inverse
        add(counts, tie[2], -moved)
        if tie[0] >= 0:
            add(counts, tie[0], moved)
        store(counts, len(forest.row) + place, between)
        store(flat(forest.efron), tie[2], inverses)


@compiled
def _gradient(forest: Forest, eta: np.ndarray, residual: np.ndarray) -> None:
    """Sets the vector of martingale residuals."""
    out_of_line()
    _accumulate_hazards(forest, eta)
    _count_events(forest)
    for at in range(len(forest.event)):
        store(residual, at, load(forest.event, at))
    counts, shares, rests = flat(forest.expected), flat(forest.share), flat(forest.rest)
    for place in range(len(forest.runs) - 1, -1, -1):
        run, expected, rest = forest.runs[place], 0.0, 0.0
        for j in range(run[1] - 1, run[0] - 1, -1):
            expected, rest = load(counts, j) + rest * expected, load(rests, j)
            store(counts, j, expected)
            add(flat(residual), load(forest.row, j), -load(shares, j) * expected)
        if run[2] >= 0:
            add(counts, run[2], rest * expected)


@compiled
def _value(forest: Forest, eta: np.ndarray) -> float:
    """ℓ. The factors of ties are multiplied up, so that they take few logarithms."""
    sums = broadcast(0.0)
    for at in range(len(forest.event)):
        sums += load(forest.event, at) * (load(eta, at) + load(forest.offset, at))
    for at in range(len(forest.ending)):
        sums -= load(forest.ending, at) * (load(forest.peak, at) + log(load(forest.total, at)))
    value, product = lane_sum(sums), 1.0
    for tie in forest.ties:
        survivors, events = _survivors_share(forest, tie), tie[2] + 1 - tie[1]
        for failed in range(1, events):
            product *= ((events - failed) * survivors + failed) / events
            if product < 1e-200:
                value, product = value - math.log(product), 1.0
    return value - math.log(product)


@inlined
def _mean_at(forest: Forest, column: np.ndarray, deviations: np.ndarray, j: int) -> float:
    """The column's mean over the path to entry j, whose deviation is known; 0 for no entry."""
    if j < 0:
        return 0.0
    return load(column, load(forest.row, j)) - load(flat(forest.rest), j) * load(deviations, j)


@inlined
def _set_deviation(
    forest: Forest, column: np.ndarray, deviations: np.ndarray, j: int, mean: float
) -> float:
    """Sets entry j's deviation, from the mean above it. Returns the mean with it."""
    own = load(column, load(forest.row, j))
    store(deviations, j, own - mean)
    return load(flat(forest.rest), j) * mean + load(flat(forest.share), j) * own


@compiled
def _set_deviations(forest: Forest, vectors: np.ndarray, stride: int, count: int) -> None:
    """Sets `deviations` and `weight` for so many vectors, four at a time to hide the latency."""
    out_of_line()
    step, entries = len(forest.weight) + 1, len(forest.row)
    for i in range(0, count, 4):
        given, found = vectors[i * stride :], forest.deviations[i * step :]
        x = given[0], given[stride], given[2 * stride], given[3 * stride]
        d = found[0], found[step], found[2 * step], found[3 * step]
        for run in forest.runs:
            m0, m1 = _mean_at(forest, x[0], d[0], run[2]), _mean_at(forest, x[1], d[1], run[2])
            m2, m3 = _mean_at(forest, x[2], d[2], run[2]), _mean_at(forest, x[3], d[3], run[2])
            for j in range(run[0], run[1]):
                m0 = _set_deviation(forest, x[0], d[0], j, m0)
                m1 = _set_deviation(forest, x[1], d[1], j, m1)
                m2 = _set_deviation(forest, x[2], d[2], j, m2)
                m3 = _set_deviation(forest, x[3], d[3], j, m3)
    for at in range(len(forest.weight)):
        variance = load(forest.share, at) * load(forest.rest, at)
        store(forest.weight, at, load(forest.expected, at) * variance)
    for place in range(len(forest.ties)):
        store(flat(forest.weight), entries + place, load(flat(forest.expected), entries + place))
        for i in range(count):
            found, difference = forest.deviations[i * step], 0.0
            for j in range(forest.ties[place, 1], forest.ties[place, 2] + 1):
                difference += load(flat(forest.share), j) * load(found, j)
            store(found, entries + place, difference)


def likelihood(
    forest: Forest, work: Annotated[Workspace, Reference], task: Int, rank: Int
) -> float:
    """The stage."""
    if task in (GRADIENT, ADVANCE):
        _gradient(forest, work.eta, work.residual)
    elif task == VALUE:
        return _value(forest, work.eta)
    elif task == LONGEST_STEP:
        return 1.0
    else:
        _set_deviations(forest, work.basis, work.stride, rank)
        length = len(forest.weight)
        cross_products(forest.deviations, length + 1, rank, forest.weight, length, work.hessian)
    return 0.0


def evaluate(forest: Forest, eta: Reals2, residual: Reals2) -> float:
    """ℓ and the residuals at this η, to which the offset is added."""
    forest = refer(forest)
    _gradient(forest, eta, residual)
    return _value(forest, eta)


def set_deviations(forest: Forest, vectors: Reals2, stride: Int, count: Int) -> None:
    """`_set_deviations`, at the η of the last call of `evaluate`."""
    _set_deviations(refer(forest), vectors, stride, count)


def log_hazard_jumps(
    forest: Forest, etas: Reals3, residual: Reals2, last: Ints, out: Reals2
) -> None:
    """(etas, event times) the log of Σ over l of 1/((1 − l/d) a + (l/d) b): Efron's baseline."""
    forest = refer(forest)
    for draw in range(len(etas)):
        _gradient(forest, etas[draw], residual)
        for time, j in enumerate(last):
            ratio = load(flat(forest.efron), j) / load(flat(forest.total), j)
            out[draw, time] = math.log(ratio) - load(flat(forest.peak), j)


ENTRIES = evaluate, set_deviations, log_hazard_jumps
