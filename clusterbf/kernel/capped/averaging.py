"""Exact model averaging: adds each model's posterior moments to sums about a common centre.

With t = g/(1 + g) and u = 1 − t, a model with the columns V and the least-squares estimate β̂ has

    E[β] = E[t] β̂,    Var[β] = Var[u] β̂β̂ᵀ + E[t (u + tQ)]/(n − k0 − 2) · (VᵀV)⁻¹.

The factorisation VᵀV = LDLᵀ is at hand from the fit. With r_l the rows of L⁻¹, which are kept in
`scratch.roots`, β̂ = Σ slope_l r_l and (VᵀV)⁻¹ = Σ r_l r_lᵀ/D_l. A dependent level's row is a null
vector, and projecting those out gives the Moore-Penrose solution.
"""

import math

import numpy as np

from clusterbf.kernel.capped.arrays import (
    INVERSE,
    LEVELS,
    MULTIPLES,
    NO_TERM,
    SLOPE,
    CappedScratch,
    CentredMoments,
    Heads,
    Strip,
    Terms,
)
from clusterbf.kernel.capped.gram_schmidt import dot
from clusterbf.kernel.capped.heaps import term_of
from clusterbf.kernel.capped.weights import exponentiate, log_weights
from clusterbf.kernel.common.arrays import Weights
from clusterbf.kernel.common.lanes import (
    WIDTH,
    add,
    broadcast,
    compiled,
    from_bits,
    inlined,
    lane_sum,
    load,
    maximum,
    minimum,
    out_of_line,
    store,
    where,
)


@inlined
def column_at(scratch: CappedScratch, level: int, lane: int) -> int:
    """The column of a level in one lane, or −1."""
    return scratch.column[level, lane if level < scratch.path[0, LEVELS] else 0]


@compiled
def project_out(scratch: CappedScratch, rows: np.ndarray, at: int, null: int, levels: int) -> None:
    """Makes a row orthogonal to one of the null vectors."""
    out_of_line()
    nulls, first = scratch.nulls, null * levels
    square = dot(nulls, first, nulls, first, levels)
    multiple = where(square > 0.0, dot(nulls, first, rows, at, levels) / square, 0.0)
    for j in range(levels):
        store(rows, at + j, load(rows, at + j) - multiple * load(nulls, first + j))


@compiled
def project_minimum_norm(terms: Terms, scratch: CappedScratch, levels: int) -> None:
    """Orthogonalises the null vectors, and projects them out of every row of `scratch.roots`.

    Only columns that can be in a dependency take part, or rounding would let the large coefficients
    of others leak into theirs.
    """
    out_of_line()
    found = 0
    for level in range(levels):
        lanes = 0
        for lane in range(WIDTH):
            lost = scratch.steps[level * scratch.step_rows + INVERSE, lane] == 0
            lost &= scratch.q[0, lane] < math.inf and column_at(scratch, level, lane) >= 0
            lanes |= lost << lane
        if not lanes:
            continue
        for j in range(levels):
            for lane in range(WIDTH):
                entry = scratch.roots[level * levels + j, lane] if lanes >> lane & 1 else 0.0
                tied = terms.tied[column_at(scratch, j, lane)]
                scratch.nulls[found * levels + j, lane] = entry * tied
        for turn in range(2 * found):
            project_out(scratch, scratch.nulls, found * levels, turn % found, levels)
        found += 1
    for level in range(levels):
        for null in range(found):
            project_out(scratch, scratch.roots, level * levels, null, levels)


@compiled
def solve(terms: Terms, scratch: CappedScratch, levels: int, dependent: bool) -> None:
    """Puts β̂ in `scratch.estimate`, and the lower half of (VᵀV)⁻¹ in `scratch.within`."""
    out_of_line()
    roots, steps, rows = scratch.roots, scratch.steps, scratch.step_rows
    for level in range(levels):
        for j in range(levels):
            entry = broadcast(1.0 if j == level else 0.0)
            for earlier in range(j, level):
                multiple = load(steps, level * rows + MULTIPLES + earlier)
                entry -= multiple * load(roots, earlier * levels + j)
            store(roots, level * levels + j, entry)
    if dependent:
        project_minimum_norm(terms, scratch, levels)
    for a in range(levels):
        first, estimate = 0 if dependent else a, broadcast(0.0)
        for level in range(first, levels):
            estimate += load(steps, level * rows + SLOPE) * load(roots, level * levels + a)
        store(scratch.estimate, a, estimate)
        for b in range(a + 1):
            entry = broadcast(0.0)
            for level in range(first, levels):
                both = load(roots, level * levels + a) * load(roots, level * levels + b)
                entry += load(steps, level * rows + INVERSE) * both
            store(scratch.within, a * levels + b, entry)


@compiled
def add_coefficients(
    terms: Terms, scratch: CappedScratch, moments: CentredMoments, pair: int, levels: int, lane: int
) -> None:
    """Adds one lane's model to the sums of δ and of δδᵀ + Var[β].

    δ is nonzero only on the model's own columns and the best model's.
    """
    out_of_line()
    weight, t = scratch.weight[0, lane], 1.0 - scratch.shrinkage[0, lane]
    variance, within = weight * scratch.shrinkage[1, lane], scratch.weight[1, lane]
    listed, shifts, centre = scratch.listed, scratch.shifts, moments.centre[pair]
    count = 0
    for level in range(levels):
        column = column_at(scratch, level, lane)
        if column < 0:
            continue
        column, estimate = terms.source[column], scratch.estimate[level, lane]
        listed[count], shifts[count] = column, t * estimate - centre[column]
        row, other, shift = moments.second[pair, column], 0, weight * shifts[count]
        for earlier in range(level + 1):
            if earlier < scratch.path[0, LEVELS] and scratch.column[earlier, lane] < 0:
                continue
            entry = within * scratch.within[level * levels + earlier, lane]
            entry += variance * estimate * scratch.estimate[earlier, lane]
            add(row, load(listed, other), entry + shift * load(shifts, other))
            other += 1
        moments.shift[pair, column] += shift
        count += 1
    for term in moments.best[pair]:
        if term == NO_TERM or scratch.holds[term] >> lane & 1:
            continue
        for column in terms.source[terms.edge[term] : terms.edge[term + 1]]:
            listed[count], shifts[count] = column, -centre[column]
            row, shift = moments.second[pair, column], weight * shifts[count]
            count += 1
            for other in range(count):
                add(row, load(listed, other), shift * load(shifts, other))
            moments.shift[pair, column] += shift


@compiled
def add_terms(
    terms: Terms,
    heads: Heads,
    scratch: CappedScratch,
    moments: CentredMoments,
    strip: Strip,
    pair: int,
    lane: int,
) -> None:
    """Adds one lane's model to the joint inclusion probabilities."""
    out_of_line()
    listed, count, weight = scratch.listed, strip.size, scratch.weight[0, lane]
    for at in range(count):
        listed[at] = terms.user[term_of(heads, scratch, strip, 0, lane, at)]
    for at in range(moments.best.shape[1]):
        term = moments.best[pair, at]
        if term != NO_TERM and not scratch.holds[term] >> lane & 1:
            listed[count] = len(terms.user) + at
            count += 1
    for at in range(count):
        row = moments.joint[pair, load(listed, at)]
        for other in range(at + 1):
            add(row, load(listed, other), weight)


@compiled
def average(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    scratch: CappedScratch,
    moments: CentredMoments,
    strip: Strip,
    depth: int,
) -> None:
    """Adds the node at `depth`, as a strip of one position, to every pair's moments."""
    out_of_line()
    levels = scratch.path[depth, LEVELS]
    solve(terms, scratch, levels, strip.least_rank < levels)
    for pair in range(len(weights.channel)):
        channel, by_size = weights.channel[pair], weights.by_size[pair, strip.size]
        if not pair or channel != weights.channel[pair - 1]:
            log_weights(terms, weights, scratch, strip, channel)
        if by_size == -math.inf:
            continue
        exponentiate(scratch, strip.positions, moments.log_normalizer[pair] - by_size)
        weight, q = load(scratch.weight, 0), minimum(load(scratch.q, 0), 1.0)
        u, variance = load(scratch.shrinkage, 0), load(scratch.shrinkage, 1)
        noise = u + (1.0 - u) * q
        within = maximum((1.0 - u) * noise - (1.0 - q) * variance, 0.0)
        store(scratch.weight, 1, weight * within / max(terms.residual_df - 2, 1))
        moments.mass[pair] += lane_sum(weight)
        moments.noise[pair] += lane_sum(where(weight > 0.0, weight * noise, 0.0))
        for at in range(len(moments.first_member) - 1):
            lanes = 0
            for member in range(moments.first_member[at], moments.first_member[at + 1]):
                lanes |= scratch.holds[moments.members[member]]
            moments.sets[pair, at, 0] += lane_sum(where(from_bits(lanes), weight, 0.0))
            moments.sets[pair, at, 1] += lane_sum(where(from_bits(lanes), 0.0, weight))
        for lane in range(WIDTH):
            if scratch.weight[0, lane] > 0:
                add_coefficients(terms, scratch, moments, pair, levels, lane)
                add_terms(terms, heads, scratch, moments, strip, pair, lane)
