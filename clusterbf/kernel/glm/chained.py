"""Weighs the moves of `kernel.chain`, each by a fit that starts from the chain's own model."""

import math
from typing import Annotated, NamedTuple

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Reals, Reals2
from clusterbf.kernel.common.compiling import compact, copy_into, variable
from clusterbf.kernel.common.lanes import inlined, step
from clusterbf.kernel.common.references import Reference
from clusterbf.kernel.glm.arrays import FAILED, FINITE, LOG_B, STATE, Hyperprior, Rows, Work
from clusterbf.kernel.glm.basis import want
from clusterbf.kernel.glm.marginal import weigh_wanted
from clusterbf.kernel.mcmc.records import FAULT, KEY, NANOSECONDS, NO_FIT, SIZE, Chain

OWN, OTHER = range(2)
ITS_KEY, ITS_WIDTH, ITS_STATE = range(3)
_LOOK_UP = 20.0


class Chained(NamedTuple):
    """The last fits of the chain's OWN model and of an OTHER are kept, and many a log B."""

    rows: Rows
    work: Work
    prior: Hyperprior
    term_keys: Ints
    nanoseconds: Reals  # by width: a fit's nominal cost
    keys: Ints  # a cache, whose length is a power of two
    log_b: Reals
    fitted: Ints2  # by OWN and OTHER: ITS_KEY, ITS_WIDTH and ITS_STATE
    columns: Ints2
    estimates: Reals2


@step
def _fit(own: Chained, chain: Chain, first: int, last: int, key: int, into: int) -> float:
    """The chain's model with moved[first:last] flipped."""
    compact()
    rows, work, width, grows = own.rows, own.work, own.rows.first[0], into == OTHER
    for i in range(chain.counts[SIZE]):
        stays = True
        for j in range(first, last):
            stays &= chain.moved[j] != chain.terms[i]
        grows &= stays
        if stays:
            width = want(rows, work, width, chain.terms[i])
    for j in range(first, last):
        if not chain.held[chain.moved[j]]:
            width = want(rows, work, width, chain.moved[j])
    known = own.fitted[OWN, ITS_WIDTH] * (grows or own.fitted[OWN, ITS_STATE] == FINITE)
    for place in range(known):
        work.by_column[own.columns[OWN, place]] = own.estimates[OWN, place]
    weigh_wanted(rows, work, own.prior, width, own.estimates[into])
    for place in range(known):
        work.by_column[own.columns[OWN, place]] = 0
    for place in range(width):
        own.columns[into, place] = work.wanted[place]
    fit, fitted = work.fit, own.fitted[into]
    fitted[ITS_KEY], fitted[ITS_WIDTH], fitted[ITS_STATE] = key, width, int(fit[STATE])
    chain.value[NANOSECONDS] += own.nanoseconds[width]
    if fit[STATE] == FAILED:
        chain.counts[FAULT] = NO_FIT
        return -math.inf
    return fit[LOG_B]


@inlined
def _follow(own: Chained, chain: Chain) -> None:
    """Makes the OWN fit that of the chain's model."""
    key = chain.counts[KEY]
    if own.fitted[OTHER, ITS_KEY] != key:
        _fit(own, chain, variable(0), variable(0), key, variable(OWN))
        return
    for j in range(3):
        own.fitted[OWN, j] = own.fitted[OTHER, j]
    for place in range(own.fitted[OWN, ITS_WIDTH]):
        own.columns[OWN, place] = own.columns[OTHER, place]
        own.estimates[OWN, place] = own.estimates[OTHER, place]


def weigh_move(own: Chained, chain: Annotated[Chain, Reference], first: Int, last: Int) -> float:
    """The stage that gives log B after a move."""
    compact()
    key = chain.counts[KEY]
    for j in range(first, last):
        key ^= own.term_keys[chain.moved[j]]
    at = key >> 20 & len(own.keys) - 1
    chain.value[NANOSECONDS] += _LOOK_UP
    if own.keys[at] != key:
        if own.fitted[OWN, ITS_KEY] != chain.counts[KEY]:
            _follow(own, chain)
        own.keys[at], own.log_b[at] = key, _fit(own, chain, first, last, key, variable(OTHER))
    return own.log_b[at]


def lay_out(own: Chained, room: Ints) -> None:
    """Copies the record to where the stage can find it. Its arrays must outlive that copy."""
    copy_into(own, room)


ENTRIES = (lay_out,)
