"""The entry points. `clusterbf.kernel.common.loading` compiles them for these annotations."""

from clusterbf.kernel.capped.arrays import (
    BASE,
    BATCH,
    Chunk,
    Heads,
    Heaps,
    Moments,
    Scratch,
    Sums,
    Terms,
)
from clusterbf.kernel.capped.tree import walk_batch
from clusterbf.kernel.common.arrays import Weights
from clusterbf.kernel.common.references import refer


def walk(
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
        walk_batch(terms, heads, weights, chunk, scratch, sums, top, draws, moments)


ENTRIES = (walk,)
