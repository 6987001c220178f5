"""What the capped walk costs, by counted work at fixed nominal costs, and when to take it."""

import math

import numpy as np

from clusterbf.enumeration.channels import channels_of
from clusterbf.models import TERMS_IN_A_WORD
from clusterbf.problem.problem import Problem

# Nominal seconds on one core. For a model: its fit, its dilution, and its weight in each channel.
_FIT, _DILUTE, _WINDOW, _TABLE = 1.2e-9, 5e-9, 0.8e-9, 2.5e-9
# For each lane: a column of a wide term, a term that is looked at, and a row of a product.
_COLUMN, _LOOK, _ROW = 3e-9, 1.2e-9, 5e-11
# For a model's averages under each pair, and for each two of its columns.
_AVERAGE, _PAIR_OF_COLUMNS = 120e-9, 2e-9
_FULL_WALK_MODEL, _FULL_WALK_NODE, _FULL_WALK_AVERAGE = 1.5e-9, 1.5e-7, 1e-10
_CLEARLY = 3
_WORTH_COMPILING = 2.0
"""The seconds that must be saved, as this walk has a kernel of its own."""


def most_columns(problem: Problem, terms: int) -> int:
    """That so many terms of an allowed model can have."""
    widest = int(np.sort(problem.widths)[::-1][:terms].sum())
    return min(widest, problem.space.binding_columns or widest)


def nominal_seconds(problem: Problem) -> float:
    return sum(pass_seconds(problem))


def pass_seconds(problem: Problem) -> list[float]:
    """Of each pass over the models. Exact averages take a second one."""
    space, passes = problem.space, 1 + problem.exact_averages
    if space.log_counts.max() > math.log(1e290):
        return [math.inf] * passes
    counts, width = np.exp(space.log_counts), float(problem.widths.mean())
    models, rows = counts.sum(), min(len(problem.regression.factor), problem.freedom)
    columns = np.arange(len(counts)) * width
    fits = models * (_FIT + _DILUTE * bool(problem.dilution) + _COLUMN * (width**2 - 1))
    fits += counts[:3] @ columns[:3] * width * rows * _ROW
    fits += counts @ ((columns >= problem.freedom) * columns) * 8 * rows * _ROW
    if any(space.needs) or space.binding_columns or _mostly_rivals(problem):
        fits += counts[:-1].sum() * problem.p * _LOOK
    priors, tilts, _ = channels_of(problem)
    tables = sum(
        problem.exact_averages or tilt.any() or prior.uses_effective_size or bool(problem.dilution)
        for prior, tilt in zip(priors, tilts, strict=True)
    )
    sums = models * (_TABLE * tables + _WINDOW * (len(priors) - tables))
    moments = len(problem.pairs) * counts @ (_AVERAGE + _PAIR_OF_COLUMNS * columns**2)
    return [float(fits + sums), float(fits + moments)][:passes]


def _mostly_rivals(problem: Problem) -> bool:
    """Terms with rivals go to the top, where a few hardly slow the walk."""
    return 4 * sum(map(len, problem.space.exclusive)) > problem.p


def suits(problem: Problem) -> bool:
    """Whether to take this walk, and not the full one.

    The full walk keeps what it alone does: skipping, and averages of dependent columns that keep
    their digits in nearly singular models.
    """
    if problem.p > TERMS_IN_A_WORD or problem.regression.large:
        return True
    if problem.tolerance or (problem.exact_averages and problem.regression.unidentified.any()):
        return False
    own = nominal_seconds(problem)
    return _full_walk_seconds(problem) > max(_CLEARLY * own, own + _WORTH_COMPILING)


def _full_walk_seconds(problem: Problem) -> float:
    """A cap makes its blocks small. Heredity leaves fewer terms to choose from."""
    space = problem.space
    most = space.max_size
    choices = next(p for p in range(most, problem.p + 1) if math.comb(p, most) >= space.counts[-1])
    block = 2 ** (12 * min(1.5 * most / choices, 1) ** 2)
    climb = (
        problem.exact_averages * len(problem.pairs) * _FULL_WALK_AVERAGE * len(problem.columns) ** 3
    )
    each = _FULL_WALK_MODEL + 2 * _DILUTE * bool(problem.dilution)
    return float(space.count * (each + (_FULL_WALK_NODE + climb) / block))
