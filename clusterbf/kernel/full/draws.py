"""Independent draws from the posterior over models, by an exponential race within the enumeration.

Each model sends Poisson arrivals at a rate equal to its weight, so the M earliest are M independent
draws. With the score −log(time) they are kept and merged as a top K is. A group's arrivals are
generated as one process with its total weight, and each is then given to a model by inverting the
group's cumulative weights. The random numbers are a hash of the group's place in the tree, so they
don't depend on which worker has it.

`locate` makes further draws after the run, by inverse-CDF sampling in a second enumeration.
"""

import math

from clusterbf.kernel.common.arrays import Real
from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.elementary import exp
from clusterbf.kernel.common.lanes import WIDTH, compiled, inlined, lane_sum, load, store
from clusterbf.kernel.common.rng import splitmix64, uniform
from clusterbf.kernel.full.arrays import LANE_TOTAL, Group, TreeRun
from clusterbf.kernel.full.top import push
from clusterbf.kernel.full.weights import leaf_at, log_weights_at

_BELOW_ONE = 1 - 2.0**-50


@inlined
def cumulate(run: TreeRun, group: Group) -> float:
    """Fills `scratch.running` with a group's cumulative weights, and returns their total."""
    whole = 0.0
    for position in range(group.first, group.last):
        whole += run.scratch.totals[position]
        run.scratch.running[position] = whole
    return whole


@compiled
def model_at(run: TreeRun, group: Group, weight: float) -> int:
    """The model at which a group's cumulative weight passes `weight`, by bisection."""
    compact()
    scratch, position, span = run.scratch, group.first, group.last - group.first
    while span > 1:
        half = span >> 1
        position += half * (load(scratch.running, position + half - 1) <= weight)
        span -= half
    row, peak = log_weights_at(run, group, position)
    shares = exp(load(scratch.weight, row) - peak)
    store(scratch.weight, row, shares)
    rest = (1 - (scratch.running[position] - weight) / scratch.totals[position]) * lane_sum(shares)
    rest, chosen = max(rest, 0.0), 0
    for lane in range(WIDTH):
        share = scratch.weight[row, lane]
        chosen = lane if (rest >= 0) & (share > 0) else chosen
        rest -= share
    return run.queue.model[group.slot, chosen] | run.blocks.model[leaf_at(run, group, position)]


@inlined
def add_arrivals(run: TreeRun, group: Group, level: float, whole: float) -> None:
    """Adds the arrivals of a group that weighs `whole`·exp(`level`), until one is too late."""
    weights, heaps, last = run.weights, run.arrivals, 0.0
    for pair in range(len(heaps.threshold)):
        if weights.channel[pair] != group.channel:
            continue
        key = splitmix64(
            splitmix64(run.queue.model[group.slot, 0], group.first), group.rank << 32 | pair
        )
        unit, time = level + weights.by_size[pair, group.size], 0.0
        if not uniform(key) < whole * math.exp(unit - heaps.threshold[pair]):
            continue
        last, rate = last or cumulate(run, group), unit + math.log(whole)
        while True:
            time -= math.log1p(-uniform(key))
            score = rate - math.log(time)
            if not score > heaps.threshold[pair]:
                break
            model = model_at(run, group, uniform(splitmix64(key, unliteral(0))) * last * _BELOW_ONE)
            push(heaps, pair, score, model, (group.rank, 0.0, 0.0))
            key = splitmix64(key, unliteral(1))


def locate(run: TreeRun, group: Group, level: Real) -> float:
    """The stage that adds a group to the cumulative weight, and resolves the targets within it."""
    compact()
    draws, whole = run.targets, lane_sum(load(run.scratch.by_lane, LANE_TOTAL))
    if run.weights.channel[draws.pair] != group.channel:
        return 0.0
    unit = math.exp(level + run.weights.by_size[draws.pair, group.size] - draws.level)
    before, last = draws.running[0], 0.0
    draws.running[0] += unit * whole
    while draws.done[0] < len(draws.targets) and draws.targets[draws.done[0]] < draws.running[0]:
        last = last or cumulate(run, group)
        weight = min((draws.targets[draws.done[0]] - before) / unit, last * _BELOW_ONE)
        draws.models[draws.done[0]] = model_at(run, group, weight)
        draws.done[0] += 1
    return 0.0
