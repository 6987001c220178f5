"""Binary heaps of the best models or the earliest draws, with the worst at the root.

Equal scores go to the model that is lower when term j counts 2^j.
"""

from clusterbf.kernel.capped.arrays import (
    BATCH,
    NO_TERM,
    SIZE,
    TERM,
    CappedScratch,
    Heads,
    ModelHeaps,
    Strip,
    Terms,
)
from clusterbf.kernel.common.compiling import unliteral
from clusterbf.kernel.common.lanes import compiled, inlined, out_of_line


@inlined
def term_of(
    heads: Heads, scratch: CappedScratch, strip: Strip, position: int, lane: int, at: int
) -> int:
    """The `at`-th highest term of the model at a position and lane of a strip."""
    depth = at + 1 - scratch.state[SIZE]
    if depth <= 0:
        return heads.terms[scratch.state[BATCH], lane, at]
    return scratch.path[depth, TERM] if depth <= strip.depth else strip.first + position


@compiled
def write_model(
    terms: Terms, heads: Heads, scratch: CappedScratch, strip: Strip, position: int, lane: int
) -> None:
    """Writes a model's rank and its terms, ascending in the user's order, to `scratch.model`."""
    out_of_line()
    model, mixed = scratch.model, strip.least_rank < strip.most_rank
    model[0] = int(scratch.rank[position, lane]) if mixed else strip.least_rank
    start = len(model) - strip.size
    for at in range(1, start):
        model[at] = NO_TERM
    for at in range(strip.size):
        term, hole = terms.user[term_of(heads, scratch, strip, position, lane, at)], start + at
        while hole > start and model[hole - 1] > term:
            model[hole] = model[hole - 1]
            hole -= 1
        model[hole] = term


@inlined
def worse(heaps: ModelHeaps, pair: int, at: int, score: float, slot: int) -> bool:
    """Whether the heap's entry at `at` ranks below the one with this score and slot."""
    if heaps.score[pair, at] != score:
        return bool(heaps.score[pair, at] < score)
    one, other = heaps.models[pair, heaps.slot[pair, at]], heaps.models[pair, slot]
    j = len(one) - 1
    while j > 1 and one[j] == other[j]:
        j -= 1
    return one[j] > other[j]


@compiled
def push(
    heaps: ModelHeaps, scratch: CappedScratch, pair: int, score: float, fit: tuple[float, float]
) -> None:
    """Inserts `scratch.model` if it ranks high enough. The slot after the heap's last is spare."""
    out_of_line()
    scores, slots, count = heaps.score[pair], heaps.slot[pair], heaps.filled[pair]
    slot = slots[count]
    heaps.fits[pair, slot, 0], heaps.fits[pair, slot, 1] = fit
    for j in range(len(scratch.model)):
        heaps.models[pair, slot, j] = scratch.model[j]
    if count < len(scores):
        heaps.filled[pair] += 1
        hole = count
        while hole and not worse(heaps, pair, (hole - 1) >> 1, score, slot):
            scores[hole], slots[hole] = scores[(hole - 1) >> 1], slots[(hole - 1) >> 1]
            hole = (hole - 1) >> 1
    else:
        hole, child = count, unliteral(0)
        while child < count and worse(heaps, pair, child, score, slot):
            slots[hole] = slots[child]
            if hole < count:
                scores[hole] = scores[child]
            hole, child = child, 2 * child + 1
            if child + 1 < count:
                child += worse(heaps, pair, child + 1, scores[child], slots[child])
        if hole == count:
            return
    scores[hole], slots[hole] = score, slot
    if heaps.filled[pair] == len(scores):
        heaps.threshold[pair] = scores[0]
