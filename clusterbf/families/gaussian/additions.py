"""Least squares for every way to add a term to a model, or to what a drop leaves of it.

The columns of many models are multiplied into all the others in one pass. Wherever those
cross-products would lose digits, the enlarged model is fitted on its own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clusterbf.models import Models
from clusterbf.problem.least_squares import Fits, fit_models
from clusterbf.problem.problem import Problem

_ROUNDING = 4 * np.finfo(float).eps
_LOG_B_ERROR = 1e-6
_LEAST_PIVOT = 1e-8
_PRODUCTS_AT_ONCE = 1 << 22


class Base(NamedTuple):
    """A model's terms and its fit, with every column's part in and out of its span.

    along     (w, c + 1) the coordinates of the columns and y in the basis VF
    left      (cells) the cross-products, within each term, of what the model leaves of it
    response  (c + 1) and those with what it leaves of y
    error     their rounding error
    """

    position: int
    terms: np.ndarray
    columns: np.ndarray
    estimate: np.ndarray
    root: np.ndarray
    rank: int
    q: float
    along: np.ndarray
    left: np.ndarray
    response: np.ndarray
    error: float


class Enlarged(NamedTuple):
    """A row for each of some models, with each term added in turn.

    rank, q   (m, p) k and Q
    estimate  (m, c) β̂ of the added term's own columns
    inverse   (m, cells) their part of (VᵀV)⁻¹
    """

    rank: np.ndarray
    q: np.ndarray
    estimate: np.ndarray
    inverse: np.ndarray


class Cells:
    """Each term's square of pairs of its own columns, one after another in a flat array."""

    def __init__(self, widths: np.ndarray) -> None:
        self.starts = widths.cumsum() - widths
        self.corners = (widths**2).cumsum() - widths**2
        self.owners = np.repeat(np.arange(len(widths)), widths**2)
        inner = np.divmod(
            np.arange(len(self.owners)) - self.corners[self.owners], widths[self.owners]
        )
        self.first, self.second = self.starts[self.owners] + inner
        self.plain = len(self.owners) == len(widths)
        self.alike = {
            width: np.flatnonzero(widths == width) for width in np.unique(widths).tolist()
        }

    def products(self, rows: np.ndarray) -> np.ndarray:
        """From values by column, along the last axis, to their products by cell."""
        if self.plain:
            return np.square(rows[..., : len(self.owners)])
        return np.asarray(rows[..., self.first] * rows[..., self.second])

    def within(self, columns: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, ...]:
        """For rows of models' columns: the row, the two places and the cell of each pair."""
        terms = owners[columns]
        row, a, b = (terms[:, :, None] == terms[:, None, :]).nonzero()
        term = terms[row, a]
        start, width = self.starts[term], np.searchsorted(owners, term, "right") - self.starts[term]
        return (
            row,
            a,
            b,
            self.corners[term] + (columns[row, a] - start) * width + columns[row, b] - start,
        )


class Additions:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.cells = problem, Cells(problem.widths)
        self._factor = problem.regression.factor
        self._gram = np.ones(len(self.cells.owners))
        for term in np.flatnonzero(problem.widths > 1).tolist():
            start, corner = self.cells.starts[term], self.cells.corners[term]
            own = self._factor[:, start : start + problem.widths[term]]
            self._gram[corner : corner + problem.widths[term] ** 2] = (own.T @ own).ravel()
        self._least = np.maximum((10 * problem.regression.thresholds) ** 2, _LEAST_PIVOT)

    def bases(self, models: Models) -> Iterator[Base]:
        most = max(len(self._factor) // 4, _PRODUCTS_AT_ONCE // self._factor.shape[1])
        waiting: list[Fits] = []
        union: set[int] = set()
        batches = fit_models(self.problem, models)
        single = (fits.take(row) for fits in batches for row in range(len(fits.q)))
        for fit in sorted(single, key=lambda fit: int(fit.positions)):
            if waiting and len(union.union(fit.columns.tolist())) + len(waiting) >= most:
                yield from self._one_pass(waiting, union)
                waiting, union = [], set()
            waiting.append(fit)
            union.update(fit.columns.tolist())
        if waiting:
            yield from self._one_pass(waiting, union)

    def _one_pass(self, fits: list[Fits], union: set[int]) -> Iterator[Base]:
        factor, used = self._factor, np.array(sorted(union), np.intp)
        residuals = [self._residual(fit) for fit in fits]
        products = np.vstack([factor.T[used], *residuals]) @ factor
        for fit, residual, response in zip(fits, residuals, products[len(used) :], strict=True):
            error = _ROUNDING * (1 + float(np.linalg.norm(fit.root)))
            if error * max(self.problem.residual_df, 1000) < _LOG_B_ERROR / 100:
                along = fit.root.T @ products[np.searchsorted(used, fit.columns)]
            else:
                basis, triangle = np.linalg.qr(factor[:, fit.columns] @ fit.root[:, : fit.rank])
                along, error = np.zeros((len(fit.columns), factor.shape[1])), _ROUNDING
                np.matmul((basis * np.sign(triangle.diagonal())).T, factor, out=along[: fit.rank])
            response[-1] = residual @ residual
            left = self._gram - self._summed_products(along)
            terms = np.unique(self.problem.owners[fit.columns])
            given = fit.columns, fit.estimate, fit.root, int(fit.rank), float(fit.q)
            yield Base(int(fit.positions), terms, *given, along, left, response, error)

    def _residual(self, fit: Fits) -> np.ndarray:
        columns, residual = self._factor[:, fit.columns], self._factor[:, -1]
        for _ in range(3):
            residual = residual - columns @ (fit.root @ (residual @ columns @ fit.root))
        return residual

    def _summed_products(self, rows: np.ndarray) -> np.ndarray:
        if self.cells.plain:
            return np.asarray(np.einsum("ij,ij->j", rows[:, :-1], rows[:, :-1]))
        return sum(map(self.cells.products, rows), np.zeros(len(self._gram)))

    def dropped(self, base: Base) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """For each of its terms: the directions that go with it, and k and Q without it."""
        owners, lost = self.problem.owners[base.columns], []
        unseen, leeway = np.zeros((0, len(owners))), 0.0
        if base.rank < len(owners):
            unseen = np.eye(len(owners)) - base.root @ base.along[:, base.columns]
            leeway = max(1e-10, 100 * _ROUNDING * float(np.linalg.norm(base.root)))
        for term in base.terms.tolist():
            own = owners == term
            rows = base.root[own]
            if len(unseen):
                _, sizes, combinations = np.linalg.svd(unseen[:, own], full_matrices=False)
                rows = combinations[sizes < leeway] @ rows
            lost.append(
                rows / np.linalg.norm(rows) if len(rows) == 1 else np.linalg.qr(rows.T)[0].T
            )
        rank = base.rank - np.array([len(rows) for rows in lost], int)
        q = base.q + np.array([np.square(rows @ base.along[:, -1]).sum() for rows in lost])
        return lost, rank, np.minimum(q, 1)

    def enlarged(
        self, base: Base, models: Models, lost: list[np.ndarray], wanted: np.ndarray
    ) -> Enlarged:
        """`models` are the base less the `lost` directions. Only what is `wanted` is right."""
        problem, cells = self.problem, self.cells
        left, response = np.tile(base.left, (len(lost), 1)), np.tile(base.response, (len(lost), 1))
        freed = np.vstack(lost) @ base.along
        for row, part in enumerate(
            np.split(freed, np.cumsum([len(rows) for rows in lost[:-1]], dtype=int))
        ):
            for direction in part:
                left[row] += cells.products(direction)
                response[row] += direction[-1] * direction
        before = response[:, -1:]
        rank = base.rank - np.array([len(rows) for rows in lost])[:, None] + problem.widths
        least = np.maximum(self._least, self._least[base.columns].max(initial=0))
        with np.errstate(all="ignore"):
            estimate, inverse, gain, length, low = self._solved(left, response[:, :-1], least)
            q = before - gain
            rough = (length + before) * (problem.residual_df * base.error / _LOG_B_ERROR) > q
        saturated = rank >= problem.residual_df
        doubtful = wanted & (low | (rank > problem.residual_df) | (rough & ~saturated))
        q[saturated], rank = 0, np.minimum(rank, problem.residual_df)
        q[low] = 1
        found = Enlarged(rank, q, estimate, inverse)
        if doubtful.any():
            self._refit(found, models, *doubtful.nonzero())
        return found

    def _solved(
        self, left: np.ndarray, response: np.ndarray, least: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """β̂ and the inverse; by term, the fall in Q, ‖β̂‖², and whether a pivot is too low."""
        if self.cells.plain:
            low = left < least
            inverse = 1 / np.maximum(left, least)
            estimate = response * inverse
            return estimate, inverse, estimate * response, estimate**2, low
        estimate, inverse = np.zeros_like(response), np.zeros_like(left)
        low = np.zeros((len(left), self.problem.p), bool)
        for width, terms in self.cells.alike.items():
            columns = self.cells.starts[terms, None] + np.arange(width)
            cells = self.cells.corners[terms, None] + np.arange(width**2)
            squares = left[:, cells].reshape(len(left), -1, width, width)
            inverted, low[:, terms] = _inverses(squares, least[columns].max(axis=1))
            inverse[:, cells] = inverted.reshape(len(left), -1, width**2)
            estimate[:, columns] = (inverted * response[:, columns][:, :, None]).sum(axis=3)
        gain, length = np.add.reduceat(
            [estimate * response, estimate**2], self.cells.starts, axis=2
        )
        return estimate, inverse, gain, length, low

    def _refit(self, found: Enlarged, models: Models, rows: np.ndarray, terms: np.ndarray) -> None:
        larger = Models(np.sort(np.column_stack([models.positions[rows], terms]), axis=1))
        for fits in fit_models(self.problem, larger):
            row, term = rows[fits.positions], terms[fits.positions]
            found.rank[row, term], found.q[row, term] = fits.rank, fits.q
            m, a, b, cell = self.cells.within(fits.columns, self.problem.owners)
            m, a, b, cell = (each[self.cells.owners[cell] == term[m]] for each in (m, a, b, cell))
            found.estimate[row[m], fits.columns[m, a]] = fits.estimate[m, a]
            found.inverse[row[m], cell] = (fits.root @ fits.root.swapaxes(1, 2))[m, a, b]


def _inverses(squares: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of symmetric matrices, but for those that are flagged as having a pivot below `least`."""
    swept, low = squares.copy(), np.zeros(squares.shape[:2], bool)
    for j in range(squares.shape[-1]):
        low |= swept[..., j, j] < least
        pivot = np.where(low, np.inf, swept[..., j, j])
        row = swept[..., j, :] / pivot[..., None]
        swept -= swept[..., :, j, None] * row[..., None, :]
        swept[..., j, :] = swept[..., :, j] = row
        swept[..., j, j] = -1 / pivot
    return -swept, low
