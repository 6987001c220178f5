"""Bayes factors under a quadratic expansion of the log likelihood, with no pass over the rows.

With the fixed coefficients profiled out, let the expansion be ℓ − ℓ₀ ≈ c + sᵀβ − βᵀSβ/2. Under the
prior β ~ N(0, P⁻¹), and with M = S + P, a model γ has

    log B ≈ c + ½ s_γᵀ M_γ⁻¹ s_γ − ½ log det M_γ + ½ log det P_γ.

Both Cholesky factors are reused for the columns with which this model and the last one begin.
"""

import math
from typing import NamedTuple

import numpy as np

from clusterbf.kernel.common.arrays import Ints, Ints2, Reals, Reals2
from clusterbf.kernel.common.lanes import inlined, load, store
from clusterbf.kernel.common.references import refer

_LEAST_PIVOT = 1e-8
"""Relative to the diagonal. Below it, a column is as good as dependent."""


class Quadratic(NamedTuple):
    """The expansion, and one thread's memory."""

    posterior: Reals2  # M
    prior: Reals2  # P
    score: Reals  # s
    first_column: Ints  # (p + 1) by term
    columns: Ints  # those of the last model, and then −1
    posterior_factor: Reals2  # L, with its diagonal inverted
    prior_factor: Reals2
    solved: Reals  # L⁻¹s
    log_b: Reals  # of the first so many columns. The first entry is c


@inlined
def _append(matrix: np.ndarray, factor: np.ndarray, columns: np.ndarray, place: int) -> float:
    """Adds a row to the Cholesky factor. Returns its pivot, or NaN if that is too small."""
    given, row = matrix[columns[place]], factor[place]
    pivot = whole = load(given, columns[place])
    for j in range(place):
        value, other = load(given, load(columns, j)), factor[j]
        for i in range(j):
            value -= load(row, i) * load(other, i)
        store(row, j, value * load(other, j))
        pivot -= load(row, j) ** 2
    pivot = pivot if pivot > _LEAST_PIVOT * whole else math.nan
    store(row, place, 1 / math.sqrt(pivot))
    return pivot


@inlined
def _add_column(q: Quadratic, place: int, column: int) -> None:
    q.columns[place], q.columns[place + 1] = column, -1
    ratio = _append(q.prior, q.prior_factor, q.columns, place)
    ratio /= _append(q.posterior, q.posterior_factor, q.columns, place)
    value, row = q.score[column], q.posterior_factor[place]
    for j in range(place):
        value -= load(row, j) * load(q.solved, j)
    q.solved[place] = value * row[place]
    q.log_b[place + 1] = q.log_b[place] + (q.solved[place] ** 2 + math.log(ratio)) / 2


def approximate(q: Quadratic, terms: Ints2, order: Ints, out: Reals) -> None:
    """log B of each row of `terms`, taken in this order. It is NaN for dependent columns."""
    q = refer(q)
    for model in order:
        place = 0
        for term in terms[model]:
            for column in range(q.first_column[term], q.first_column[term + 1] if term >= 0 else 0):
                if q.columns[place] != column:
                    _add_column(q, place, column)
                place += 1
        out[model] = q.log_b[place]


ENTRIES = (approximate,)
