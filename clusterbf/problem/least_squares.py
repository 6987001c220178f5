"""Least squares for given models, from the problem's triangle."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from clusterbf.models import ABSENT, Models
from clusterbf.problem.minimum_norm import least_length, triangle_of
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import Regression

_NUMBERS_AT_ONCE = 1 << 20
_MOST_KEPT = 1 << 24
"""Numbers in the factors F of one set of models."""
_NEARLY_SINGULAR = 1e4
"""An entry of F beyond which a dependent model needs more care than its singular values give."""


class Fits(NamedTuple):
    """m models of w columns each, for unit-length columns and response.

    positions  (m) where each stands among the models that were asked for
    columns    (m, w) its columns
    estimate   (m, w) β̂
    root       (m, w, w) F, with FFᵀ = (VᵀV)⁻¹, or its Moore-Penrose inverse
    rank, q    (m) k and Q
    """

    positions: np.ndarray
    columns: np.ndarray
    estimate: np.ndarray
    root: np.ndarray
    rank: np.ndarray
    q: np.ndarray

    def take(self, rows: np.ndarray | slice | int) -> "Fits":
        """Some of the models, or one without the first axis."""
        return Fits(*(field[rows] for field in self))


Solver = Callable[[np.ndarray], tuple[np.ndarray, ...]]
"""From rows of columns to β̂, F, k and Q."""


class RecomputedFits(Fits):
    """Fits that trade time for memory: in place of F they hold a function that computes it."""

    @property
    def root(self) -> np.ndarray:  # type: ignore[override]
        return np.asarray(cast(Callable, super().root)())

    def take(self, rows: np.ndarray | slice | int) -> Fits:
        positions, columns, estimate, _, rank, q = self
        before = positions[rows], columns[rows], estimate[rows]
        return RecomputedFits._make([*before, lambda: self.root[rows], rank[rows], q[rows]])


def fit_models(problem: Problem, models: Models) -> Iterator[Fits]:
    """The models' fits, in batches of one width."""
    regression = problem.regression
    return solve_batches(
        partial(solve, regression), batches(problem, models, len(regression.factor))
    )


def solve_batches(solver: Solver, each: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[Fits]:
    """Fits for the positions and columns of each batch, which a caller may keep all of.

    F has w² numbers, so thousands of models with a factor of hundreds of levels would take
    gigabytes. Beyond `_MOST_KEPT` numbers only the F last used is cached, and the others are
    recomputed when they are read. One pass over the batches recomputes nothing.
    """
    numbers, cache = 0, (np.zeros(0), np.zeros(0))

    def root_of(columns: np.ndarray) -> np.ndarray:
        nonlocal cache
        latest = cache
        if latest[0] is not columns:
            latest = cache = columns, solver(columns)[1]
        return latest[1]

    for positions, columns in each:
        estimate, root, rank, q = solver(columns)
        numbers += root.size
        if numbers <= _MOST_KEPT:
            yield Fits(positions, columns, estimate, root, rank, q)
        else:
            cache = columns, root
            yield RecomputedFits._make(
                [positions, columns, estimate, partial(root_of, columns), rank, q]
            )


def batches(problem: Problem, models: Models, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The positions and columns of models of one width, few enough to hold so many rows of."""
    widths, every = models.sum(problem.widths), columns_of(problem, models)
    ends, held = widths.cumsum(), problem.regression.held
    if held is not None and not np.isin(every, held).all():
        raise ValueError("a model has a column that the regression no longer holds")
    for width in np.unique(widths).tolist():
        alike = np.flatnonzero(widths == width)
        step = max(_NUMBERS_AT_ONCE // ((width + 1) * max(rows, 4 * (width + 1))), 1)
        for positions in np.split(alike, range(step, len(alike), step)):
            yield positions, every[ends[positions, None] + np.arange(-width, 0)]


def columns_of(problem: Problem, models: Models) -> np.ndarray:
    """The columns of the first model, then those of the second, and so on."""
    terms = models.positions[models.positions != ABSENT]
    widths = problem.widths[terms]
    shift = problem.widths.cumsum()[terms] - widths.cumsum()
    return np.asarray(np.repeat(shift, widths) + np.arange(widths.sum()))


def ranks_and_ratios(batches: Sequence[Fits]) -> tuple[np.ndarray, np.ndarray]:
    """k and Q, in the order in which the models were asked for."""
    order = np.argsort(np.concatenate([fits.positions for fits in batches]))
    rank = np.concatenate([fits.rank for fits in batches])
    return rank[order], np.concatenate([fits.q for fits in batches])[order]


def solve(regression: Regression, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """β̂, F, k and Q for rows of columns."""
    count, width = columns.shape
    residual_df = regression.n - regression.k0
    with_response = np.pad(columns, ((0, 0), (0, 1)), constant_values=-1)
    triangle = triangle_of(regression.factor.T[with_response].swapaxes(1, 2))
    triangle = np.pad(triangle, ((0, 0), (0, width + 1 - triangle.shape[1]), (0, 0)))
    left = np.abs(np.diagonal(triangle, axis1=1, axis2=2))
    thresholds = regression.thresholds[columns]
    full = (left[:, :-1] > thresholds).all(axis=1) & (width <= residual_df)
    estimate, root = np.zeros((count, width)), np.zeros((count, width, width))
    rank, q = np.full(count, width), left[:, -1] ** 2
    root[full] = np.linalg.inv(triangle[full, :-1, :-1])
    estimate[full] = (root[full] @ triangle[full, :-1, -1:])[..., 0]
    if not full.all():
        rank[~full] = np.minimum(_rank(triangle[~full, :, :-1], thresholds[~full]), residual_df)
        estimate[~full], root[~full], q[~full] = _by_svd(triangle[~full], rank[~full])
    tied = regression.unidentified[-len(regression.thresholds) :][columns]
    for m in np.flatnonzero(~full & (np.abs(root) > _NEARLY_SINGULAR).any(axis=(1, 2))):
        given = triangle[m, :, :-1], rank[m], triangle[m, :, -1:], tied[m]
        estimate[m, :, None], root[m, :, : rank[m]] = least_length(*given)
    q = np.where(rank == residual_df, 0, np.where(rank == 0, 1, np.minimum(q, 1)))
    return estimate, root, rank, q


def _rank(matrices: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """How many columns have more than their threshold left after the independent ones before."""
    count, rows, width = matrices.shape
    basis, rank = np.zeros((count, width, rows)), np.zeros(count, int)
    for j in range(width):
        left, known = matrices[:, None, :, j], basis[:, : rank.max()]
        for _ in range(2):
            left = left - (left @ known.swapaxes(1, 2)) @ known
        length = np.linalg.norm(left[:, 0], axis=1)
        new = length > thresholds[:, j]
        basis[new, rank[new]] = left[new, 0] / length[new, None]
        rank += new
    return rank


def _by_svd(triangle: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, ...]:
    """β̂, F and Q from the `rank` largest singular values. The response is the last column."""
    left, values, right = np.linalg.svd(triangle[:, :, :-1])
    kept = np.arange(triangle.shape[1]) < rank[:, None]
    response = (left.swapaxes(1, 2) @ triangle[:, :, -1:])[..., 0]
    root = right.swapaxes(1, 2) / np.where(kept[:, :-1], values, np.inf)[:, None, :]
    return (root @ response[:, :-1, None])[..., 0], root, (response**2 * ~kept).sum(axis=1)
