"""The linear map from the coefficients β of unit-length columns to those that users see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from clusterbf._util.caching import weak_cache
from clusterbf.models import Models
from clusterbf.posterior.model_sets import indicators
from clusterbf.problem.problem import Problem


class Rescaling(NamedTuple):
    """The reported coefficients are offset + slope @ β + σ root @ z, in the data's units.

    β and σ are for the unit-length columns and response. z is standard normal, and gives the fixed
    coefficients their uncertainty given β. `slope` is (coefficients, c) and `root` is
    (coefficients, k0).
    """

    offset: np.ndarray
    slope: csr_array
    root: csr_array

    @property
    def fixed_leverage(self) -> np.ndarray:
        """Each coefficient's variance given β, in units of σ². It is 0 for a candidate's."""
        return np.asarray((self.root**2).sum(axis=1))


@weak_cache
def rescaling(problem: Problem) -> Rescaling:
    """It is shared, so its matrices are in canonical form, which no later use rearranges."""
    regression, c0 = problem.regression, len(problem.fixed_names)
    fit, lengths, matrix = regression.fixed_fit, regression.lengths, _recoding(problem)
    fixed = matrix[:, :c0]
    slope = (matrix[:, c0:] - fixed @ csr_array(fit[:, :-1])).tocsr()
    slope.data *= (lengths[-1] / lengths[:-1])[slope.indices]
    root = fixed @ csr_array(regression.fixed_root * lengths[-1])
    slope.sum_duplicates()
    root.sum_duplicates()
    return Rescaling(fixed @ fit[:, -1], slope, root)


def _recoding(problem: Problem) -> csr_array:
    """From sum-to-zero contrasts, which are fitted, to contrasts with a reference level."""
    reported = problem.reported
    shape = len(reported.names), len(problem.fixed_names) + len(problem.columns)
    return csr_array((reported.values, (reported.rows, reported.columns)), shape)


def coefficients_of(problem: Problem, terms: np.ndarray) -> np.ndarray:
    """The candidates' coefficients that these terms add to, in the terms' order."""
    reported, c0 = problem.reported, len(problem.fixed_names)
    place = np.full(problem.p, problem.p)
    place[terms] = np.arange(len(terms))
    own = (reported.rows >= len(problem.fixed)) & (reported.columns >= c0)
    first = np.full(len(reported.names), problem.p)
    np.minimum.at(first, reported.rows[own], place[problem.owners[reported.columns[own] - c0]])
    return np.argsort(first, kind="stable")[: np.count_nonzero(first < problem.p)]


def standard_units(problem: Problem, chosen: np.ndarray) -> np.ndarray:
    """sd(column)/sd(y) for some of the candidates' coefficients, once X0 is projected out.

    Log odds and log rates have no unit to divide by, so those get sd(column) alone.
    """
    from scipy.sparse.csgraph import connected_components

    regression, c0 = problem.likelihood.of_rows(problem.regression), len(problem.fixed_names)
    recoding, chosen = _recoding(problem)[len(problem.fixed) :, c0:], chosen - len(problem.fixed)
    _, block = connected_components(sparse.block_array([[None, recoding], [recoding.T, None]]))
    by_row, by_column = np.split(block, [recoding.shape[0]])
    units = np.zeros(len(by_row))
    for each in np.unique(by_row[chosen]).tolist():
        rows, columns = np.flatnonzero(by_row == each), np.flatnonzero(by_column == each)
        # A column that the Regression no longer holds counts as orthogonal to the others.
        unit = regression.factor[:, columns]
        unit = np.vstack([unit, np.diag(~unit.any(axis=0))]) * regression.lengths[columns]
        inverse = np.linalg.pinv(recoding[rows][:, columns].toarray())
        units[rows] = np.linalg.norm(unit @ inverse, axis=0)
    unit_of_y = problem.likelihood.response_scale(regression)
    return np.asarray(units[chosen] / unit_of_y)


def holding(problem: Problem, models: Models, sources: np.ndarray) -> csr_array:
    """(models, sources) flags. A source is a term, a set of terms or ALWAYS."""
    terms = indicators(models, problem.p)
    sets = terms @ indicators(problem.reported.sets, problem.p).T
    every = sparse.hstack([terms, sets, csr_array(np.ones((len(models), 1), np.int32))], "csc")
    return (every[:, sources % every.shape[1]] > 0).tocsr()


def contributing_terms(problem: Problem) -> Models:
    """By coefficient, the terms of its source. One that is in every model has the term p."""
    single, always = Models(np.arange(problem.p)[:, None]), Models(np.array([[problem.p]]))
    return Models.joined([single, problem.reported.sets, always])[problem.reported.source]


def scattered(values: np.ndarray, columns: np.ndarray, c: int) -> csr_array:
    """Sparse rows of c numbers, which have the `values` along the last axis at these `columns`."""
    count, width = int(np.prod(values.shape[:-1])), values.shape[-1]
    places = np.broadcast_to(columns.astype(np.int32), values.shape).flatten()
    starts = np.arange(count + 1, dtype=np.int32) * width
    return csr_array((values.ravel(), places, starts), (count, c))


def in_order(parts: Sequence[csr_array], positions: Sequence[np.ndarray]) -> csr_array:
    """The rows of some batches as one matrix, each at its own position."""
    return sparse.vstack(parts, "csr")[np.argsort(np.concatenate(positions))]
