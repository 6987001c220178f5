"""Independent draws from the posterior over models, by an exponential race.

Each model sends Poisson arrivals at a rate equal to its weight, and the earliest are kept, with the
score −log(time). A strip's arrivals are generated as one process, from random numbers that are a
hash of its place in the tree, so they don't depend on which worker has it.
"""

import math

from clusterbf.kernel.capped.arrays import CappedScratch, Heads, ModelHeaps, Strip, Terms
from clusterbf.kernel.capped.heaps import push, write_model
from clusterbf.kernel.common.compiling import unliteral
from clusterbf.kernel.common.lanes import WIDTH, compiled, out_of_line
from clusterbf.kernel.common.rng import splitmix64, uniform


@compiled
def add_arrivals(
    terms: Terms,
    heads: Heads,
    scratch: CappedScratch,
    draws: ModelHeaps,
    strip: Strip,
    stream: tuple[int, int, float, float, float],
) -> None:
    """Adds a strip's arrivals to the heap, until one is too late.

    `stream` is the pair, the random key, the strip's total weight, the log of the unit of the
    batch's sums under that pair, and the strip's unit in that one.
    """
    out_of_line()
    (pair, key, whole, scale, unit), time = stream, 0.0
    level = math.log(unit * whole) + scale
    while True:
        time -= math.log1p(-uniform(key))
        score = level - math.log(time)
        if not score > draws.threshold[pair]:
            break
        rest, position, lane = uniform(splitmix64(key, 0)) * whole, unliteral(0), unliteral(0)
        for each in range(strip.positions):
            if scratch.totals[each] > 0:
                position = each
                if rest < scratch.totals[each]:
                    break
                rest -= scratch.totals[each]
        for each in range(WIDTH):
            if rest >= 0 and scratch.weight[position, each] > 0:
                lane = each
                rest -= scratch.weight[position, each]
        write_model(terms, heads, scratch, strip, position, lane)
        push(draws, scratch, pair, score, (0.0, 0.0))
        key = splitmix64(key, 1)
    scratch.rate[pair, strip.size] = math.exp(min(scale - draws.threshold[pair], 700.0))
