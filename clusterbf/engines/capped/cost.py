"""The cost of a capped enumeration, from counted operations at fixed nominal rates."""

import math

import numpy as np

from clusterbf.engines.common.channels import seconds_per_model
from clusterbf.problem.problem import Problem

# Nominal seconds on one core. For a model: its fit, its dilution, and its weight in each channel.
_FIT, _DILUTE, _WINDOW, _TABLE = 1.2e-9, 5e-9, 0.8e-9, 2.5e-9
# For each lane: a column of a wide term, a check of the constraints, and a row of a dot product.
_COLUMN, _CONSTRAINT_CHECK, _ROW = 3e-9, 1.2e-9, 5e-11
# For a model's averages under each pair, and for each two of its columns.
_AVERAGE, _PAIR_OF_COLUMNS = 120e-9, 2e-9


def nominal_seconds(problem: Problem) -> float:
    """The seconds on one core of the whole enumeration."""
    return sum(pass_seconds(problem))


def pass_seconds(problem: Problem) -> list[float]:
    """The seconds of each pass over the models. Exact averages take a second one.

    Beyond the Cholesky updates, it counts the dot products for models of up to two terms, and the
    Gram-Schmidt fits of saturated models.
    """
    space, passes = problem.space, 1 + problem.exact_averages
    if space.log_counts.max() > math.log(1e290):
        return [math.inf] * passes
    counts, width = np.exp(space.log_counts), float(problem.widths.mean())
    models, rows = counts.sum(), min(len(problem.regression.factor), problem.residual_df)
    columns = np.arange(len(counts)) * width
    fits = models * (_FIT + _DILUTE * bool(problem.dilution) + _COLUMN * (width**2 - 1))
    fits += counts[:3] @ columns[:3] * width * rows * _ROW
    fits += counts @ ((columns >= problem.residual_df) * columns) * 8 * rows * _ROW
    if any(space.needs) or space.binding_columns or _many_exclusive(problem):
        fits += counts[:-1].sum() * problem.p * _CONSTRAINT_CHECK
    sums = models * seconds_per_model(problem, _TABLE, _WINDOW)
    moments = len(problem.pairs) * counts @ (_AVERAGE + _PAIR_OF_COLUMNS * columns**2)
    return [float(fits + sums), float(fits + moments)][:passes]


def _many_exclusive(problem: Problem) -> bool:
    """Terms in exclusive sets go into the heads, so a few of them hardly slow the tails."""
    return 4 * sum(map(len, problem.space.exclusive)) > problem.p
