"""The rank and Q of any model, by Gram-Schmidt done twice on the columns themselves.

It has the walk's accuracy, and decides which columns are dependent. The basis is kept from one call
to the next, as far as their models begin alike.
"""

import math

from clusterbf.kernel.common.lanes import step
from clusterbf.kernel.mcmc.records import LISTED, NANOSECONDS, SIZE, Chain, Data
from clusterbf.kernel.mcmc.vectors import dot, subtract


@step
def _residual(data: Data, chain: Chain, column: int, rank: int) -> float:
    """Puts what the basis leaves of a column behind the basis, and returns its squared length."""
    length, basis = data.length, chain.basis
    new = rank * length
    for i in range(length):
        basis[new + i] = data.factor[column * length + i]
    left = 1.0
    for _ in range(2):
        for at in range(0, new, length):
            subtract(basis, new, at, dot(basis, new, basis, at, length), length)
        left = dot(basis, new, basis, new, length)
        if left > 0.5:
            break
    chain.value[NANOSECONDS] += (rank + 2) * (30 + 0.25 * length)
    return left


@step
def _extend(data: Data, chain: Chain, term: int, done: int) -> int:
    """Lists a term's columns after the first `done`, and returns how many there are then."""
    for column in range(data.first[term], data.first[term + 1]):
        if done >= chain.counts[LISTED] or chain.listed[done] != column:
            rank = chain.ranks[done]
            left = math.sqrt(_residual(data, chain, column, rank))
            chain.pivots[done] = 1.0
            if left > data.floors[column] and rank < data.residual_df:
                chain.pivots[done] = left * left
                for i in range(rank * data.length, (rank + 1) * data.length):
                    chain.basis[i] *= 1 / left
                rank += 1
            chain.listed[done], chain.ranks[done + 1], chain.counts[LISTED] = column, rank, done + 1
        done += 1
    return done


@step
def fit_carefully(data: Data, chain: Chain, first: int, last: int) -> tuple[int, float]:
    """Of the current model, with the terms moved[first:last] flipped."""
    done = 0
    for i in range(chain.counts[SIZE]):
        stays = True
        for j in range(first, last):
            stays &= chain.moved[j] != chain.terms[i]
        if stays:
            done = _extend(data, chain, chain.terms[i], done)
    for j in range(first, last):
        if not chain.held[chain.moved[j]]:
            done = _extend(data, chain, chain.moved[j], done)
    chain.counts[LISTED], rank = done, chain.ranks[done]
    return rank, _residual(data, chain, data.first[len(data.first) - 1], rank)
