"""The stage by which a Markov chain over the models gets a GLM's Bayes factors.

`kernel.mcmc` calls `log_b_after_move` by its address. Each fit is warm-started from that of the
chain's current model, and Bayes factors are cached by the model's key.
"""

import math
from typing import Annotated, NamedTuple

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Reals, Reals2
from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.lanes import compiled, inlined
from clusterbf.kernel.common.references import Reference
from clusterbf.kernel.glm.arrays import (
    FAILED,
    FINITE,
    LOG_B,
    STATUS,
    HyperpriorGrid,
    Observations,
    Workspace,
)
from clusterbf.kernel.glm.basis import append_term
from clusterbf.kernel.glm.laplace import fit_model
from clusterbf.kernel.mcmc.arrays import (
    FAULT,
    FIT_FAILED,
    KEY,
    NANOSECONDS,
    SIZE,
    ChainState,
    is_flipped,
)

CURRENT, PROPOSED = range(2)
FIT_KEY, FIT_WIDTH, FIT_STATUS = range(3)
_LOOK_UP_NANOSECONDS = 20.0


class MoveFitter(NamedTuple):
    """The stage's own record, for one chain."""

    rows: Observations
    work: Workspace
    prior: HyperpriorGrid
    term_keys: Ints  # as the chain's
    nanoseconds: Reals  # by width: a fit's nominal cost, if it takes two nodes of g
    keys: Ints  # a direct-mapped cache of models, whose length is a power of two
    log_b: Reals  # theirs
    fitted: Ints2  # by CURRENT and PROPOSED: FIT_KEY, FIT_WIDTH and FIT_STATUS of its last fit
    columns: Ints2  # the columns of those two fits
    estimates: Reals2  # and their coefficients


@compiled
def _fit(
    fitter: MoveFitter, chain: ChainState, first: int, last: int, key: int, into: int
) -> float:
    """log B after the move. The fit is kept in the row `into`: CURRENT or PROPOSED."""
    compact()
    rows, work, width, grows = fitter.rows, fitter.work, fitter.rows.k0, into == PROPOSED
    for i in range(chain.counts[SIZE]):
        stays = not is_flipped(chain, chain.terms[i], first, last)
        grows &= stays
        if stays:
            width = append_term(rows, work, width, chain.terms[i])
    for j in range(first, last):
        if not chain.included[chain.move_terms[j]]:
            width = append_term(rows, work, width, chain.move_terms[j])
    # A separated model's estimate is far out, so it serves as a start only for a larger model.
    usable = grows or fitter.fitted[CURRENT, FIT_STATUS] == FINITE
    inherited = fitter.fitted[CURRENT, FIT_WIDTH] * usable
    for place in range(inherited):
        work.start[fitter.columns[CURRENT, place]] = fitter.estimates[CURRENT, place]
    fit_model(rows, work, fitter.prior, width, fitter.estimates[into])
    for place in range(inherited):
        work.start[fitter.columns[CURRENT, place]] = 0
    for place in range(width):
        fitter.columns[into, place] = work.columns[place]
    fit, fitted = work.fit, fitter.fitted[into]
    fitted[FIT_KEY], fitted[FIT_WIDTH], fitted[FIT_STATUS] = key, width, int(fit[STATUS])
    nodes = max(work.end_nodes[1] - work.end_nodes[0] + 1, 2)
    chain.values[NANOSECONDS] += fitter.nanoseconds[width] * nodes / 2
    if fit[STATUS] == FAILED:
        chain.counts[FAULT] = FIT_FAILED
        return -math.inf
    return fit[LOG_B]


@inlined
def _fit_current(fitter: MoveFitter, chain: ChainState) -> None:
    """Makes the CURRENT fit that of the chain's model, by a copy if it was the last PROPOSED."""
    key = chain.counts[KEY]
    if fitter.fitted[PROPOSED, FIT_KEY] != key:
        _fit(fitter, chain, unliteral(0), unliteral(0), key, unliteral(CURRENT))
        return
    for j in range(3):
        fitter.fitted[CURRENT, j] = fitter.fitted[PROPOSED, j]
    for place in range(fitter.fitted[CURRENT, FIT_WIDTH]):
        fitter.columns[CURRENT, place] = fitter.columns[PROPOSED, place]
        fitter.estimates[CURRENT, place] = fitter.estimates[PROPOSED, place]


def log_b_after_move(
    fitter: MoveFitter, chain: Annotated[ChainState, Reference], first: Int, last: Int
) -> float:
    """log B of the chain's model with the terms `chain.move_terms[first:last]` flipped."""
    compact()
    key = chain.counts[KEY]
    for j in range(first, last):
        key ^= fitter.term_keys[chain.move_terms[j]]
    at = key >> 20 & len(fitter.keys) - 1
    chain.values[NANOSECONDS] += _LOOK_UP_NANOSECONDS
    if fitter.keys[at] != key:
        if fitter.fitted[CURRENT, FIT_KEY] != chain.counts[KEY]:
            _fit_current(fitter, chain)
        fitter.keys[at] = key
        fitter.log_b[at] = _fit(fitter, chain, first, last, key, unliteral(PROPOSED))
    return fitter.log_b[at]
