"""Depth-first search through the tails of one batch of heads, from the highest terms down.

Heredity, exclusive sets, the limit on columns and heads that end at different terms are all masks
on the lanes. At the last level but one, the elimination of a node's column from the others is
*deferred*, so that `cholesky.fit_last` can fuse it with the fits of the node's children.
"""

import math

from clusterbf.kernel.capped.arrays import (
    BASE,
    BATCH,
    CHILD,
    COLUMNS,
    HEAD_COLUMNS,
    KEY,
    LANES,
    LEAST_RANK,
    LEVELS,
    LOG_ODDS,
    LOWEST,
    MOST_RANK,
    NO_TERM,
    NODE,
    NODE_ROWS,
    RANK,
    SIZE,
    STRIP_LENGTH,
    TERM,
    CappedScratch,
    CappedSums,
    CentredMoments,
    Heads,
    ModelHeaps,
    Q,
    Strip,
    TailRange,
    Terms,
)
from clusterbf.kernel.capped.averaging import average
from clusterbf.kernel.capped.cholesky import (
    INNER_ERROR_SHARE,
    Elimination,
    cholesky_step,
    enter,
    extend,
    fit_heads,
    fit_last,
    fit_one,
    list_heads,
    open_node,
    residual_products,
)
from clusterbf.kernel.capped.heaps import write_model
from clusterbf.kernel.capped.sums import accumulate, close_batch
from clusterbf.kernel.common.arrays import Weights
from clusterbf.kernel.common.compiling import call, spliced, unliteral
from clusterbf.kernel.common.lanes import (
    ALL_LANES,
    WIDTH,
    compiled,
    from_bits,
    inlined,
    lane_max,
    load,
    out_of_line,
    store,
    to_bits,
    where,
)
from clusterbf.kernel.common.rng import splitmix64


@inlined
def popcount(lanes: int) -> int:
    """The number of lanes in a mask."""
    lanes -= lanes >> 1 & 0x5555
    lanes = (lanes & 0x3333) + (lanes >> 2 & 0x3333)
    lanes = lanes + (lanes >> 4) & 0x0F0F
    return lanes + (lanes >> 8) & 0x1F


@inlined
def admitted(terms: Terms, scratch: CappedScratch, depth: int, term: int) -> int:
    """The lanes in which the node at `depth` may take a term."""
    lanes = scratch.path[depth, LANES]
    if not depth:
        lanes &= to_bits(load(scratch.head, LOWEST) > term)
    if terms.max_columns:
        columns = scratch.path[depth, COLUMNS] + terms.edge[term + 1] - terms.edge[term]
        lanes &= to_bits(load(scratch.head, HEAD_COLUMNS) <= terms.max_columns - columns)
    for rival in range(terms.first_rival[term], terms.first_rival[term + 1]):
        lanes &= ~scratch.holds[terms.rivals[rival]]
    first, last = terms.first_need[term], terms.first_need[term + 1]
    every, some = ALL_LANES, 0
    for need in range(first, last):
        every &= scratch.holds[terms.needs[need]]
        some |= scratch.holds[terms.needs[need]]
    return lanes & (every if terms.strong or first == last else some)


@inlined
def dilute(terms: Terms, scratch: CappedScratch, depth: int, position: int, column: int) -> None:
    """Calls the stage `dilution.dilute`, if the run has one."""
    if terms.dilute:
        call(terms.dilute, (scratch, terms.dilution, depth, position, column))


@compiled
def take_node(
    terms: Terms,
    heads: Heads,
    scratch: CappedScratch,
    sums: CappedSums,
    strip: Strip,
    position: int,
    depth: int,
) -> None:
    """Copies the node at `depth` to a position of the strip, and records an exact fit."""
    out_of_line()
    q, rank = (
        load(scratch.nodes, depth * NODE_ROWS + Q),
        load(scratch.nodes, depth * NODE_ROWS + RANK),
    )
    store(scratch.q, position, q)
    store(scratch.rank, position, rank)
    exact = to_bits(q < terms.exact_fit) & to_bits(rank < terms.residual_df)
    for lane in range(WIDTH if exact else 0):
        if exact >> lane & 1:
            write_model(terms, heads, scratch, strip, position, lane)
            for j in range(len(sums.exact)):
                sums.exact[j] = scratch.model[j] if j else 1


@compiled
def fit_strip(
    terms: Terms,
    heads: Heads,
    chunk: TailRange,
    scratch: CappedScratch,
    sums: CappedSums,
    strip: Strip,
    deferred: bool,
    whole: bool,
) -> Strip:
    """Fits a strip's models one position at a time, and returns it with their range of ranks.

    If `deferred`, the node's last level has yet to be eliminated from the columns. If `whole`, each
    model gets its whole factorisation, as averaging needs.
    """
    out_of_line()
    depth, path = strip.depth, scratch.path[strip.depth]
    least_rank, most_rank = terms.residual_df + 1, 0
    dilute(terms, scratch, depth, unliteral(STRIP_LENGTH), unliteral(NODE))
    for position in range(strip.positions):
        term = strip.first + position
        lanes = admitted(terms, scratch, depth, term)
        if not lanes:
            store(scratch.q, position, math.inf)
            continue
        sums.evaluated[strip.size] += popcount(lanes)
        first, last = terms.edge[term], terms.edge[term + 1]
        if deferred:
            extend(
                terms,
                chunk,
                scratch,
                Elimination(path[LEVELS] - 1, depth - 1, depth, not deferred),
                first,
                last,
            )
        if last - first == 1 and not whole:
            q, _, _, margin = fit_one(
                terms, scratch, depth, residual_products(scratch, depth, first), 1.0
            )
            if not lanes & ~to_bits(margin > 0.0):
                store(scratch.q, position, where(from_bits(lanes), q, math.inf))
                store(scratch.rank, position, load(scratch.nodes, depth * NODE_ROWS + RANK) + 1.0)
                least_rank = min(least_rank, path[LEAST_RANK] + 1)
                most_rank = max(most_rank, min(path[MOST_RANK] + 1, terms.residual_df))
                dilute(terms, scratch, depth, position, first)
                continue
        enter(terms, chunk, scratch, depth, term, lanes, first)
        take_node(terms, heads, scratch, sums, strip, position, depth + 1)
        dilute(terms, scratch, depth, position, unliteral(CHILD))
        least_rank = min(least_rank, scratch.path[depth + 1, LEAST_RANK])
        most_rank = max(most_rank, min(scratch.path[depth + 1, MOST_RANK], terms.residual_df))
    return Strip(depth, strip.first, strip.positions, strip.size, least_rank, most_rank)


@spliced
def next_strip(
    terms: Terms,
    heads: Heads,
    chunk: TailRange,
    scratch: CappedScratch,
    sums: CappedSums,
    span: tuple[int, int, int],
    deferred: bool,
    averaging: bool,
) -> Strip:
    """Fits the first strip of those that add a term from `first` to `last` − 1 to a node."""
    depth, first, last = span
    path, size = scratch.path[depth], scratch.state[SIZE] + depth + 1
    if first == NO_TERM:
        strip = Strip(depth, first, unliteral(1), size - 1, path[LEAST_RANK], path[MOST_RANK])
        sums.evaluated[strip.size] += popcount(path[LANES])
        take_node(terms, heads, scratch, sums, strip, depth, depth)
        dilute(terms, scratch, depth, depth, unliteral(NODE))
        return strip
    positions = 1 if averaging else min(min(last, terms.run_end[first]) - first, STRIP_LENGTH)
    rank, column = path[LEAST_RANK] + 1, terms.edge[first]
    strip = Strip(depth, first, positions, size, rank, path[MOST_RANK] + 1)
    free = terms.first_need[first] == terms.first_need[first + positions] and not terms.max_columns
    free &= terms.first_rival[first] == terms.first_rival[first + positions]
    single = terms.edge[first + 1] == column + 1 and strip.most_rank < terms.residual_df
    if (
        deferred
        and free
        and single
        and fit_last(terms, chunk, scratch, depth, column, column + positions)
    ):
        sums.evaluated[size] += positions * popcount(path[LANES])
        for position in range(positions if rank < strip.most_rank else 0):
            store(scratch.rank, position, load(scratch.nodes, depth * NODE_ROWS + RANK) + 1.0)
        return strip
    return fit_strip(terms, heads, chunk, scratch, sums, strip, deferred, averaging)


@spliced
def open_batch(
    terms: Terms, heads: Heads, weights: Weights, chunk: TailRange, scratch: CappedScratch
) -> int:
    """Fits the heads. Returns the term below which the tails start."""
    batch, path = scratch.state[BATCH], scratch.path[0]
    size = scratch.state[SIZE] = heads.size[batch]
    path[LANES], path[KEY] = (1 << heads.filled[batch]) - 1, splitmix64(chunk.seed, batch)
    levels, high = list_heads(terms, heads, scratch), chunk.low
    for channel in range(len(weights.plain)):
        store(scratch.head, LOG_ODDS + channel, 0.0)
        for lane in range(heads.filled[batch]):
            for position in range(size):
                term = heads.terms[batch, lane, position]
                scratch.head[LOG_ODDS + channel, lane] += weights.log_odds[channel, term + 1]
    if size == heads.longest < terms.max_size:
        high = min(chunk.high, int(lane_max(load(scratch.head, LOWEST))))
    fit_heads(terms, chunk, scratch, levels, terms.edge[high])
    return high


@spliced
def enumerate_batch(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    chunk: TailRange,
    scratch: CappedScratch,
    sums: CappedSums,
    top: ModelHeaps,
    draws: ModelHeaps,
    moments: CentredMoments,
) -> None:
    """Evaluates all the children of a node, strip by strip, and then descends into each in turn."""
    path, holds = scratch.path, scratch.holds
    high = open_batch(terms, heads, weights, chunk, scratch)
    deepest, averaging = terms.max_size - heads.longest - 1, len(moments.mass) > 0
    lowest = 0 if deepest > 0 else chunk.low
    depth, deferred = unliteral(0), unliteral(False)
    first, term = chunk.low if chunk.low else NO_TERM, high
    while not sums.exact[0] and not sums.stop[0]:
        while first < term:
            span = depth, first, term
            strip = next_strip(terms, heads, chunk, scratch, sums, span, deferred, averaging)
            first += strip.positions
            if strip.least_rank > strip.most_rank or sums.exact[0]:
                continue
            if not averaging:
                accumulate(terms, heads, weights, scratch, top, draws, strip, lowest)
            elif strip.first == NO_TERM:
                average(terms, heads, weights, scratch, moments, strip, depth)
            else:
                held = holds[strip.first]
                holds[strip.first] |= path[depth + 1, LANES]
                average(terms, heads, weights, scratch, moments, strip, depth + 1)
                holds[strip.first] = held
        lanes = unliteral(0)
        while not lanes and depth >= 0:
            term -= 1
            if depth < deepest and term >= max(1, 0 if depth else chunk.low):
                lanes = admitted(terms, scratch, depth, term)
                continue
            if depth:
                term = path[depth, TERM]
                holds[term] &= ~path[depth, LANES]
            depth -= 1
        if not lanes:
            break
        column = terms.edge[term]
        deferred = depth + 1 == deepest and terms.edge[term + 1] == column + 1 and not averaging
        deferred &= not terms.dilute
        if deferred:
            open_node(terms, scratch, depth, term, lanes)
            deferred = cholesky_step(terms, scratch, depth, depth + 1, column, INNER_ERROR_SHARE)
        if not deferred:
            enter(terms, chunk, scratch, depth, term, lanes, scratch.state[BASE])
        holds[term] |= lanes
        depth, first = depth + 1, 0
    close_batch(heads, scratch, sums, lowest, high)
    for lane in range(heads.filled[scratch.state[BATCH]]):
        for position in range(scratch.state[SIZE]):
            holds[heads.terms[scratch.state[BATCH], lane, position]] = 0
