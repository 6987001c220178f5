"""Least squares for given models, from the problem's triangle."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from clusterbf.engine.problem import Problem, Regression
from clusterbf.priors.models import members

_NUMBERS_AT_ONCE = 1 << 20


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


def fit_models(problem: Problem, models: np.ndarray) -> Iterator[Fits]:
    """The models' fits, in batches of one width."""
    held = members(models, problem.p)[:, problem.owners]
    widths = held.sum(axis=1)
    for width in np.unique(widths).tolist():
        alike = np.flatnonzero(widths == width)
        step = max(_NUMBERS_AT_ONCE // ((width + 1) * (len(problem.columns) + 1)), 1)
        for positions in np.split(alike, range(step, len(alike), step)):
            columns = held[positions].nonzero()[1].reshape(len(positions), width)
            yield Fits(positions, columns, *_solve(problem.regression, columns))


def ranks_and_ratios(batches: Sequence[Fits]) -> tuple[np.ndarray, np.ndarray]:
    """k and Q, in the order in which the models were asked for."""
    order = np.argsort(np.concatenate([fits.positions for fits in batches]))
    rank = np.concatenate([fits.rank for fits in batches])
    return rank[order], np.concatenate([fits.q for fits in batches])[order]


def triangle_of(matrices: np.ndarray) -> np.ndarray:
    """The R of a QR factorisation."""
    return cast(np.ndarray, np.linalg.qr(matrices, mode="r"))


def _solve(regression: Regression, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    count, width = columns.shape
    freedom = regression.n - regression.k0
    with_response = np.pad(columns, ((0, 0), (0, 1)), constant_values=-1)
    triangle = triangle_of(regression.triangle.T[with_response].swapaxes(1, 2))
    left = np.abs(np.diagonal(triangle, axis1=1, axis2=2))
    thresholds = regression.thresholds[columns]
    full = (left[:, :-1] > thresholds).all(axis=1) & (width <= freedom)
    estimate, root = np.zeros((count, width)), np.zeros((count, width, width))
    rank, q = np.full(count, width), left[:, -1] ** 2
    root[full] = np.linalg.inv(triangle[full, :-1, :-1])
    estimate[full] = (root[full] @ triangle[full, :-1, -1:])[..., 0]
    if not full.all():
        rank[~full] = np.minimum(_rank(triangle[~full, :, :-1], thresholds[~full]), freedom)
        estimate[~full], root[~full], q[~full] = _least_length(triangle[~full], rank[~full])
    q = np.where(rank == freedom, 0, np.where(rank == 0, 1, np.minimum(q, 1)))
    return estimate, root, rank, q


def _rank(matrices: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """How many columns have more than their threshold left after the independent ones before."""
    basis = np.zeros_like(matrices)
    for j in range(matrices.shape[2]):
        left = matrices[:, :, j, None]
        for _ in range(2):
            left = left - basis @ (basis.swapaxes(1, 2) @ left)
        length = np.linalg.norm(left, axis=1)
        basis[:, :, j] = left[..., 0] / np.where(length > thresholds[:, j, None], length, np.inf)
    return basis.any(axis=1).sum(axis=1)


def _least_length(triangle: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, ...]:
    """β̂, F and Q from the `rank` largest singular values. The response is the last column."""
    left, values, right = np.linalg.svd(triangle[:, :, :-1])
    kept = np.arange(triangle.shape[1]) < rank[:, None]
    response = (left.swapaxes(1, 2) @ triangle[:, :, -1:])[..., 0]
    root = right.swapaxes(1, 2) / np.where(kept[:, :-1], values, np.inf)[:, None, :]
    return (root @ response[:, :-1, None])[..., 0], root, (response**2 * ~kept).sum(axis=1)
