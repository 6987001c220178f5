"""The walk through the tails of one batch, depth first, from the highest terms down."""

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
    LOWEST,
    MOST_RANK,
    NO_TERM,
    NODE,
    NODE_ROWS,
    PLACES,
    RANK,
    SIZE,
    TERM,
    TILT,
    Chunk,
    Heads,
    Heaps,
    Moments,
    Q,
    Scratch,
    Strip,
    Sums,
    Terms,
)
from clusterbf.kernel.capped.averaging import average
from clusterbf.kernel.capped.fits import (
    INNER,
    Move,
    enter,
    extend,
    fit_heads,
    fit_last,
    fit_one,
    left_of,
    list_heads,
    open_node,
    quick_step,
)
from clusterbf.kernel.capped.heaps import spell
from clusterbf.kernel.capped.tally import close_batch, tally
from clusterbf.kernel.common.arrays import Weights
from clusterbf.kernel.common.compiling import call, spliced, variable
from clusterbf.kernel.common.lanes import (
    ALL_LANES,
    WIDTH,
    from_bits,
    greatest,
    inlined,
    load,
    out_of_line,
    step,
    store,
    to_bits,
    where,
)
from clusterbf.kernel.common.rng import mix


@inlined
def count_of(lanes: int) -> int:
    lanes -= lanes >> 1 & 0x5555
    lanes = (lanes & 0x3333) + (lanes >> 2 & 0x3333)
    lanes = lanes + (lanes >> 4) & 0x0F0F
    return lanes + (lanes >> 8) & 0x1F


@inlined
def admitted(terms: Terms, scratch: Scratch, depth: int, term: int) -> int:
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
def dilute(terms: Terms, scratch: Scratch, depth: int, place: int, column: int) -> None:
    if terms.dilute:
        call(terms.dilute, (scratch, terms.dilution, depth, place, column))


@step
def take_node(
    terms: Terms, heads: Heads, scratch: Scratch, sums: Sums, strip: Strip, place: int, depth: int
) -> None:
    """Puts the node at `depth` at a place of the strip, and notes an exact fit."""
    out_of_line()
    q, rank = (
        load(scratch.nodes, depth * NODE_ROWS + Q),
        load(scratch.nodes, depth * NODE_ROWS + RANK),
    )
    store(scratch.q, place, q)
    store(scratch.rank, place, rank)
    exact = to_bits(q < terms.exact_fit) & to_bits(rank < terms.residual_df)
    for lane in range(WIDTH if exact else 0):
        if exact >> lane & 1:
            spell(terms, heads, scratch, strip, place, lane)
            for j in range(len(sums.exact)):
                sums.exact[j] = scratch.model[j] if j else 1


@step
def fit_strip(
    terms: Terms,
    heads: Heads,
    chunk: Chunk,
    scratch: Scratch,
    sums: Sums,
    strip: Strip,
    behind: bool,
    whole: bool,
) -> Strip:
    """Fits a strip's models place by place, and returns it with their ranks.

    The node's last level is still to be taken out of the columns if they are `behind`. If `whole`,
    each model is made as a node.
    """
    out_of_line()
    depth, path = strip.depth, scratch.path[strip.depth]
    least_rank, most_rank = terms.residual_df + 1, 0
    dilute(terms, scratch, depth, variable(PLACES), variable(NODE))
    for place in range(strip.places):
        term = strip.first + place
        lanes = admitted(terms, scratch, depth, term)
        if not lanes:
            store(scratch.q, place, math.inf)
            continue
        sums.walked[strip.size] += count_of(lanes)
        first, last = terms.edge[term], terms.edge[term + 1]
        if behind:
            extend(
                terms,
                chunk,
                scratch,
                Move(path[LEVELS] - 1, depth - 1, depth, not behind),
                first,
                last,
            )
        if last - first == 1 and not whole:
            q, _, _, margin = fit_one(terms, scratch, depth, left_of(scratch, depth, first), 1.0)
            if not lanes & ~to_bits(margin > 0.0):
                store(scratch.q, place, where(from_bits(lanes), q, math.inf))
                store(scratch.rank, place, load(scratch.nodes, depth * NODE_ROWS + RANK) + 1.0)
                least_rank = min(least_rank, path[LEAST_RANK] + 1)
                most_rank = max(most_rank, min(path[MOST_RANK] + 1, terms.residual_df))
                dilute(terms, scratch, depth, place, first)
                continue
        enter(terms, chunk, scratch, depth, term, lanes, first)
        take_node(terms, heads, scratch, sums, strip, place, depth + 1)
        dilute(terms, scratch, depth, place, variable(CHILD))
        least_rank = min(least_rank, scratch.path[depth + 1, LEAST_RANK])
        most_rank = max(most_rank, min(scratch.path[depth + 1, MOST_RANK], terms.residual_df))
    return Strip(depth, strip.first, strip.places, strip.size, least_rank, most_rank)


@spliced
def next_strip(
    terms: Terms,
    heads: Heads,
    chunk: Chunk,
    scratch: Scratch,
    sums: Sums,
    span: tuple[int, int, int],
    behind: bool,
    averaging: bool,
) -> Strip:
    """Fits the first strip of those that add a term from `first` to `last` − 1 to a node."""
    depth, first, last = span
    path, size = scratch.path[depth], scratch.state[SIZE] + depth + 1
    if first == NO_TERM:
        strip = Strip(depth, first, variable(1), size - 1, path[LEAST_RANK], path[MOST_RANK])
        sums.walked[strip.size] += count_of(path[LANES])
        take_node(terms, heads, scratch, sums, strip, depth, depth)
        dilute(terms, scratch, depth, depth, variable(NODE))
        return strip
    places = 1 if averaging else min(min(last, terms.run_end[first]) - first, PLACES)
    rank, column = path[LEAST_RANK] + 1, terms.edge[first]
    strip = Strip(depth, first, places, size, rank, path[MOST_RANK] + 1)
    free = terms.first_need[first] == terms.first_need[first + places] and not terms.max_columns
    free &= terms.first_rival[first] == terms.first_rival[first + places]
    single = terms.edge[first + 1] == column + 1 and strip.most_rank < terms.residual_df
    if (
        behind
        and free
        and single
        and fit_last(terms, chunk, scratch, depth, column, column + places)
    ):
        sums.walked[size] += places * count_of(path[LANES])
        for place in range(places if rank < strip.most_rank else 0):
            store(scratch.rank, place, load(scratch.nodes, depth * NODE_ROWS + RANK) + 1.0)
        return strip
    return fit_strip(terms, heads, chunk, scratch, sums, strip, behind, averaging)


@spliced
def open_batch(terms: Terms, heads: Heads, weights: Weights, chunk: Chunk, scratch: Scratch) -> int:
    """Fits the heads. Returns the term below which the tails start."""
    batch, path = scratch.state[BATCH], scratch.path[0]
    size = scratch.state[SIZE] = heads.size[batch]
    path[LANES], path[KEY] = (1 << heads.filled[batch]) - 1, mix(chunk.seed, batch)
    levels, high = list_heads(terms, heads, scratch), chunk.low
    for channel in range(len(weights.plain)):
        store(scratch.head, TILT + channel, 0.0)
        for lane in range(heads.filled[batch]):
            for place in range(size):
                term = heads.terms[batch, lane, place]
                scratch.head[TILT + channel, lane] += weights.tilt[channel, term + 1]
    if size == heads.longest < terms.max_size:
        high = min(chunk.high, int(greatest(load(scratch.head, LOWEST))))
    fit_heads(terms, chunk, scratch, levels, terms.edge[high])
    return high


@spliced
def walk_batch(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    chunk: Chunk,
    scratch: Scratch,
    sums: Sums,
    top: Heaps,
    draws: Heaps,
    moments: Moments,
) -> None:
    """Weighs all the children of a node, and then goes into each in turn."""
    path, holds = scratch.path, scratch.holds
    high = open_batch(terms, heads, weights, chunk, scratch)
    deepest, averaging = terms.max_size - heads.longest - 1, len(moments.mass) > 0
    lowest = 0 if deepest > 0 else chunk.low
    depth, behind = variable(0), variable(False)
    first, term = chunk.low if chunk.low else NO_TERM, high
    while not sums.exact[0] and not sums.stop[0]:
        while first < term:
            span = depth, first, term
            strip = next_strip(terms, heads, chunk, scratch, sums, span, behind, averaging)
            first += strip.places
            if strip.least_rank > strip.most_rank or sums.exact[0]:
                continue
            if not averaging:
                tally(terms, heads, weights, scratch, top, draws, strip, lowest)
            elif strip.first == NO_TERM:
                average(terms, heads, weights, scratch, moments, strip, depth)
            else:
                held = holds[strip.first]
                holds[strip.first] |= path[depth + 1, LANES]
                average(terms, heads, weights, scratch, moments, strip, depth + 1)
                holds[strip.first] = held
        lanes = variable(0)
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
        behind = depth + 1 == deepest and terms.edge[term + 1] == column + 1 and not averaging
        behind &= not terms.dilute
        if behind:
            open_node(terms, scratch, depth, term, lanes)
            behind = quick_step(terms, scratch, depth, depth + 1, column, INNER)
        if not behind:
            enter(terms, chunk, scratch, depth, term, lanes, scratch.state[BASE])
        holds[term] |= lanes
        depth, first = depth + 1, 0
    close_batch(heads, scratch, sums, lowest, high)
    for lane in range(heads.filled[scratch.state[BATCH]]):
        for place in range(scratch.state[SIZE]):
            holds[heads.terms[scratch.state[BATCH], lane, place]] = 0
