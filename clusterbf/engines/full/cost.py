"""The nominal cost of a full enumeration."""

import math

from clusterbf.problem.problem import Problem

_FULL_WALK_MODEL, _FULL_WALK_NODE, _FULL_WALK_AVERAGE = 1.5e-9, 1.5e-7, 1e-10

_DILUTION = 1e-8


def nominal_seconds(problem: Problem) -> float:
    """A cap makes its blocks small. Heredity leaves fewer terms to choose from."""
    space = problem.space
    most = space.max_size
    choices = next(p for p in range(most, problem.p + 1) if math.comb(p, most) >= space.counts[-1])
    block = 2 ** (12 * min(1.5 * most / choices, 1) ** 2)
    climb = (
        problem.exact_averages * len(problem.pairs) * _FULL_WALK_AVERAGE * len(problem.columns) ** 3
    )
    each = _FULL_WALK_MODEL + _DILUTION * bool(problem.dilution)
    return float(space.count * (each + (_FULL_WALK_NODE + climb) / block))
