"""A strip's arrivals, as in `kernel.draws`. Its random numbers come from its place in the tree."""

import math

from clusterbf.kernel.capped.arrays import Heads, Heaps, Scratch, Strip, Terms
from clusterbf.kernel.capped.heaps import push, spell
from clusterbf.kernel.common.compiling import variable
from clusterbf.kernel.common.lanes import WIDTH, out_of_line, step
from clusterbf.kernel.common.rng import mix, uniform


@step
def arrive(
    terms: Terms,
    heads: Heads,
    scratch: Scratch,
    draws: Heaps,
    strip: Strip,
    stream: tuple[int, int, float, float, float],
) -> None:
    """Offers a weighed strip's arrivals, until they are too late.

    `stream` is the pair, the key, the strip's weight, the log of the unit of the batch's sums
    under that pair, and the weight's unit in that one.
    """
    out_of_line()
    (pair, key, whole, scale, unit), time = stream, 0.0
    level = math.log(unit * whole) + scale
    while True:
        time -= math.log1p(-uniform(key))
        score = level - math.log(time)
        if not score > draws.floor[pair]:
            break
        rest, place, lane = uniform(mix(key, 0)) * whole, variable(0), variable(0)
        for each in range(strip.places):
            if scratch.totals[each] > 0:
                place = each
                if rest < scratch.totals[each]:
                    break
                rest -= scratch.totals[each]
        for each in range(WIDTH):
            if rest >= 0 and scratch.weight[place, each] > 0:
                lane = each
                rest -= scratch.weight[place, each]
        spell(terms, heads, scratch, strip, place, lane)
        push(draws, scratch, pair, score, (0.0, 0.0))
        key = mix(key, 1)
    scratch.rate[pair, strip.size] = math.exp(min(scale - draws.floor[pair], 700.0))
