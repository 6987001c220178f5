"""Draws within the pass.

Each model sends Poisson arrivals at a rate equal to its weight. The M earliest are M independent
draws from the posterior, and with the score −log(time) they are kept and merged as a top K is. A
group's random numbers come from its place in the tree, so they don't depend on who walks it.
"""

import math

from clusterbf.kernel.common.arrays import LANE_TOTAL, Group, Real, Run
from clusterbf.kernel.common.compiling import compact, variable
from clusterbf.kernel.common.elementary import exp
from clusterbf.kernel.common.lanes import WIDTH, inlined, load, step, store, total
from clusterbf.kernel.common.rng import mix, uniform
from clusterbf.kernel.common.weights import leaf_at, log_weights_at
from clusterbf.kernel.full.top import push

_BELOW_ONE = 1 - 2.0**-50


@inlined
def run_up(run: Run, group: Group) -> float:
    """Fills `scratch.running` for a weighed group, and returns its last."""
    whole = 0.0
    for place in range(group.first, group.last):
        whole += run.scratch.totals[place]
        run.scratch.running[place] = whole
    return whole


@step
def model_at(run: Run, group: Group, weight: float) -> int:
    """The model at which a group's running weight passes this one, which is below its last."""
    compact()
    scratch, place, span = run.scratch, group.first, group.last - group.first
    while span > 1:
        half = span >> 1
        place += half * (load(scratch.running, place + half - 1) <= weight)
        span -= half
    row, peak = log_weights_at(run, group, place)
    shares = exp(load(scratch.weight, row) - peak)
    store(scratch.weight, row, shares)
    rest = (1 - (scratch.running[place] - weight) / scratch.totals[place]) * total(shares)
    rest, chosen = max(rest, 0.0), 0
    for lane in range(WIDTH):
        share = scratch.weight[row, lane]
        chosen = lane if (rest >= 0) & (share > 0) else chosen
        rest -= share
    return run.queue.model[group.slot, chosen] | run.blocks.model[leaf_at(run, group, place)]


@inlined
def arrive(run: Run, group: Group, level: float, whole: float) -> None:
    """Offers the arrivals of a group that weighs `whole` exp(`level`), until they are too late."""
    weights, heaps, last = run.weights, run.arrivals, 0.0
    for pair in range(len(heaps.floor)):
        if weights.channel[pair] != group.channel:
            continue
        key = mix(mix(run.queue.model[group.slot, 0], group.first), group.rank << 32 | pair)
        unit, time = level + weights.by_size[pair, group.size], 0.0
        if not uniform(key) < whole * math.exp(unit - heaps.floor[pair]):
            continue
        last, rate = last or run_up(run, group), unit + math.log(whole)
        while True:
            time -= math.log1p(-uniform(key))
            score = rate - math.log(time)
            if not score > heaps.floor[pair]:
                break
            model = model_at(run, group, uniform(mix(key, variable(0))) * last * _BELOW_ONE)
            push(heaps, pair, score, model, (group.rank, 0.0, 0.0))
            key = mix(key, variable(1))


def locate(run: Run, group: Group, level: Real) -> float:
    """The stage that moves the running weight past a group, and resolves the targets within it."""
    compact()
    draws, whole = run.targets, total(load(run.scratch.by_lane, LANE_TOTAL))
    if run.weights.channel[draws.pair] != group.channel:
        return 0.0
    unit = math.exp(level + run.weights.by_size[draws.pair, group.size] - draws.level)
    before, last = draws.running[0], 0.0
    draws.running[0] += unit * whole
    while draws.done[0] < len(draws.targets) and draws.targets[draws.done[0]] < draws.running[0]:
        last = last or run_up(run, group)
        weight = min((draws.targets[draws.done[0]] - before) / unit, last * _BELOW_ONE)
        draws.models[draws.done[0]] = model_at(run, group, weight)
        draws.done[0] += 1
    return 0.0
