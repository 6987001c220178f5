"""The rank and Q of any model, by modified Gram-Schmidt with reorthogonalisation.

It works on the columns themselves, so unlike `cholesky` it doesn't square the condition number. It
is the fallback for ill-conditioned models, and decides which columns are linearly dependent. A fit
costs O(k² × length) at rank k, but the basis is reused for the columns with which both this model
and the last one begin.
"""

import math

from clusterbf.kernel.common.lanes import compiled
from clusterbf.kernel.mcmc.arrays import (
    BASIS_COLUMNS,
    NANOSECONDS,
    SIZE,
    ChainState,
    ModelData,
    is_flipped,
)
from clusterbf.kernel.mcmc.vectors import dot, subtract


@compiled
def _orthogonalise(data: ModelData, chain: ChainState, column: int, rank: int) -> float:
    """Stores a column's residual after the first `rank` basis vectors, and returns its square.

    A second pass is made if the first has cancelled over half of the column's square.
    """
    length, basis = data.length, chain.basis
    new = rank * length
    for i in range(length):
        basis[new + i] = data.factor[column * length + i]
    square = 1.0
    for _ in range(2):
        for at in range(0, new, length):
            subtract(basis, new, at, dot(basis, new, basis, at, length), length)
        square = dot(basis, new, basis, new, length)
        if square > 0.5:
            break
    chain.values[NANOSECONDS] += (rank + 2) * (30 + 0.25 * length)
    return square


@compiled
def _append_term(data: ModelData, chain: ChainState, term: int, done: int) -> int:
    """Extends the basis of the first `done` columns by a term's. Returns the new count."""
    for column in range(data.first_column[term], data.first_column[term + 1]):
        if done >= chain.counts[BASIS_COLUMNS] or chain.basis_columns[done] != column:
            rank = chain.ranks[done]
            norm = math.sqrt(_orthogonalise(data, chain, column, rank))
            chain.pivots[done] = 1.0
            if norm > data.rank_thresholds[column] and rank < data.residual_df:
                chain.pivots[done] = norm * norm
                for i in range(rank * data.length, (rank + 1) * data.length):
                    chain.basis[i] *= 1 / norm
                rank += 1
            chain.basis_columns[done] = column
            chain.ranks[done + 1] = rank
            chain.counts[BASIS_COLUMNS] = done + 1
        done += 1
    return done


@compiled
def fit_by_gram_schmidt(
    data: ModelData, chain: ChainState, first: int, last: int
) -> tuple[int, float]:
    """The rank and Q of the chain's model after the move (first, last), which may be empty."""
    done = 0
    for i in range(chain.counts[SIZE]):
        if not is_flipped(chain, chain.terms[i], first, last):
            done = _append_term(data, chain, chain.terms[i], done)
    for j in range(first, last):
        if not chain.included[chain.move_terms[j]]:
            done = _append_term(data, chain, chain.move_terms[j], done)
    chain.counts[BASIS_COLUMNS], rank = done, chain.ranks[done]
    return rank, _orthogonalise(data, chain, data.first_column[len(data.first_column) - 1], rank)
