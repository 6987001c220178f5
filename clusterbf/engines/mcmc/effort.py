"""How much work each stage gets, and its division into chunks.

It all follows from the precision ε and from counted work, and never from a clock or the workers.
Sampling takes work in proportion to 1/ε². The search and the warm-up grow more slowly, so that they
neither dominate a rough run nor fail a careful one.
"""

import math

from clusterbf.engines.mcmc.state import CHAINS
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.problem.problem import Problem

MOST_SUBCHAINS = 2**13
LONGEST_CHUNK_SECONDS = 300.0
"""That is the most that a killed run loses of a worker's time."""
_SHORTEST_CHUNK_SECONDS = 0.1
_TYPICAL_COLUMNS, _TYPICAL_MOVES = 8, 256
"""Of a model, and of a scan, for forecasts that are made before any chain has run."""


def thoroughness(problem: Problem) -> float:
    """The factor on the search's effort: √(0.02/ε), kept between 1 and 4."""
    return min(max(math.sqrt(0.02 / problem.precision), 1), 4)


def searches(problem: Problem) -> int:
    return round(4 * thoroughness(problem))


def warm_up_scans(problem: Problem) -> int:
    """For each chain."""
    return int(min(max(0.2 / problem.precision, 12), 512))


def required_scans(problem: Problem) -> float:
    """For each chain, whatever the errors are: 1/(2ε), to meet any models of probability ε."""
    return max(0.5 / problem.precision, 24)


def fewest_scans(problem: Problem, scan_seconds: float) -> float:
    """For each chain, as planned. The draws also serve for coefficients and predictions.

    So cheap scans go on for 0.2 (0.005/ε)³ seconds in all, but to no more than 16/ε each.
    """
    cheap = 2.5e-8 / problem.precision**3 / CHAINS / scan_seconds
    return max(required_scans(problem), min(cheap, 16 / problem.precision))


def typical_scans(problem: Problem, scan_seconds: float) -> float:
    """For each chain, if a term has the probability 1/2 and each scan is an independent draw."""
    return max(0.25 / problem.precision**2 / CHAINS, fewest_scans(problem, scan_seconds))


def typical_scan_seconds(problem: Problem) -> float:
    if problem.weighed_by_least_squares:
        return 2e-6 + 2e-8 * min(problem.p, 8 * _TYPICAL_MOVES)
    fit = marginal_likelihood_of(problem).fit_seconds(min(problem.p / 2, _TYPICAL_COLUMNS))
    return float(fit) * min(problem.p, _TYPICAL_MOVES)


def chunks(seconds: float) -> int:
    """For so much work. Both their number and their length grow as its square root.

    So a short round has little overhead, and 1,000 core-hours make about 100,000 chunks.
    """
    each = min(max(0.02 * math.sqrt(seconds), _SHORTEST_CHUNK_SECONDS), LONGEST_CHUNK_SECONDS)
    return max(math.ceil(seconds / each), 1)


def share_of(chunk: int, chunks: int, count: int) -> range:
    """Those of `count` searches or subchains that belong to one of so many chunks."""
    return range(chunk * count // chunks, (chunk + 1) * count // chunks)
