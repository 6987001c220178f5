"""The capped enumeration's entry point, which `loading` compiles for these annotations."""

from clusterbf.kernel.capped.arrays import (
    BASE,
    BATCH,
    CappedScratch,
    CappedSums,
    CentredMoments,
    Heads,
    ModelHeaps,
    TailRange,
    Terms,
)
from clusterbf.kernel.capped.traversal import enumerate_batch
from clusterbf.kernel.common.arrays import Weights
from clusterbf.kernel.common.references import refer


def enumerate_tails(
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
    """Adds up every model of a chunk, unless it is stopped or meets an exact fit.

    It adds to `moments` if they have rows, and else to the sums, the top K and the draws.
    """
    terms, heads, weights, chunk = refer(terms), refer(heads), refer(weights), refer(chunk)
    scratch, sums, moments = refer(scratch), refer(sums), refer(moments)
    top, draws = refer(top), refer(draws)
    scratch.state[BASE] = terms.edge[chunk.low] if terms.max_size - heads.longest < 2 else 0
    for batch in range(chunk.first, chunk.last):
        if sums.exact[0] or sums.stop[0]:
            return
        scratch.state[BATCH] = batch
        enumerate_batch(terms, heads, weights, chunk, scratch, sums, top, draws, moments)


ENTRIES = (enumerate_tails,)
