"""Add-one and drop-one least squares: many fitted models, each updated by every term at once.

Let a model have the columns V and the fit β̂, F and Q. For a term with the columns X, let

    A = FᵀVᵀX,    S = XᵀX − AᵀA,    s = Xᵀy − XᵀVβ̂.

S is the Schur complement. **Adding** the term gives it the estimate S⁻¹s and the block S⁻¹ of the
inverse cross-products, and lowers Q by sᵀS⁻¹s. **Dropping** a term with the estimate b and the
block C raises Q by bᵀC⁻¹b. It frees some directions of the model's span, which go back into S and
s, so that a **swap** is a drop and then an addition.

Cross-products lose digits in nearly singular models and close fits. Such updates are flagged as
`inaccurate`, for the caller to refit or to leave out.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clusterbf._util.slices import slices
from clusterbf.models import Models
from clusterbf.problem.least_squares import LeastSquaresFits, fit_models
from clusterbf.problem.problem import Problem

_ROUNDING = 4 * np.finfo(float).eps
_LOG_B_ERROR = 1e-6
_MIN_PIVOT = 1e-8
_MAX_INFLATION = 1e7
"""Of the trace of a term's block of the inverse, which is the same whether it comes or goes."""
_PRODUCTS_AT_ONCE, _NUMBERS_AT_ONCE = 1 << 22, 1 << 18


class Layout:
    """Flat arrays for t terms: by their c' columns, and by *cell* of their diagonal blocks."""

    def __init__(self, widths: np.ndarray) -> None:
        self.widths, self.starts = widths, widths.cumsum() - widths
        self._corners = (widths**2).cumsum() - widths**2
        term = np.repeat(np.arange(len(widths)), widths**2)
        self.cells, self.scalar = len(term), len(term) == len(widths)
        within = np.divmod(np.arange(self.cells) - self._corners[term], widths[term])
        self.first, self.second = self.starts[term] + within
        self.groups = list(self.by_width(np.arange(len(widths))))

    def by_width(self, terms: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each width: positions (e) among `terms`, their columns (e, w) and cells (e, w, w)."""
        for width in np.unique(self.widths[terms]).tolist():
            at = np.flatnonzero(self.widths[terms] == width)
            cells = self._corners[terms[at], None, None] + np.arange(width**2).reshape(width, width)
            yield at, self.starts[terms[at], None] + np.arange(width), cells

    def gram(self, rows: np.ndarray) -> np.ndarray:
        """From matrices (m, k, c') to the diagonal blocks of their cross-products, (m, cells)."""
        if self.scalar:
            return np.asarray(np.einsum("mkc,mkc->mc", rows, rows))
        blocks = np.zeros((len(rows), self.cells))
        for _, columns, cells in self.groups:
            own = rows[:, :, columns]
            blocks[:, cells] = own.transpose(0, 2, 3, 1) @ own.transpose(0, 2, 1, 3)
        return blocks


class Projections(NamedTuple):
    """The terms' columns, with each of m models projected out.

    rank, q     (m) the model's own k and Q
    schur       (m, cells) S
    cross       (m, c') s
    error       (m) the rounding error of S
    q_error     (m) the rounding error that s adds to Q
    min_pivot   (m) below this, a column depends on the model's
    """

    rank: np.ndarray
    q: np.ndarray
    schur: np.ndarray
    cross: np.ndarray
    error: np.ndarray
    q_error: np.ndarray
    min_pivot: np.ndarray


class TermFits(NamedTuple):
    """m models, each with every term in.

    rank, q, inaccurate  (m, t)
    estimate, inverse    (m, c') and (m, cells): the term's own part of β̂ and of (VᵀV)⁻¹
    pivots               (m, c') those of the Cholesky factorisation of S
    """

    rank: np.ndarray
    q: np.ndarray
    inaccurate: np.ndarray
    estimate: np.ndarray
    inverse: np.ndarray
    pivots: np.ndarray


class Drop(NamedTuple):
    """Terms of one width w, each dropped from a model of W columns.

    at          (e) positions among the drops that were asked for
    directions  (e, w, W) the freed part of the span, as orthonormal rows in the basis VF
    response    (e, w) the coordinates of y along those; Q rises by their squares
    log_det     (e) log det C
    """

    at: np.ndarray
    directions: np.ndarray
    response: np.ndarray
    log_det: np.ndarray
    inaccurate: np.ndarray


class Updates:
    """For some ascending `terms`. A `place` is a position among them.

    If `exact`, the models are fitted by QR, and an update that is not flagged has log B to 1e-6.
    Otherwise they are fitted by Cholesky, and a model with a term and the same without it are
    flagged together or not at all.
    """

    def __init__(self, problem: Problem, terms: np.ndarray, exact: bool) -> None:
        self.problem, self.terms, self.exact = problem, terms, exact
        self.layout, self.columns = (
            Layout(problem.widths[terms]),
            Models(terms[None]).columns(problem.widths),
        )
        self._factor = factor = problem.regression.factor
        self._own = factor[:, :-1] if len(terms) == problem.p else factor[:, self.columns]
        self._gram = np.ones(self.layout.cells)
        for _, columns, cells in self.layout.groups:
            if columns.shape[1] > 1:
                vectors = self._own.T[columns]
                self._gram[cells] = vectors @ vectors.swapaxes(1, 2)
        self._min_pivots = np.maximum((10 * problem.regression.thresholds) ** 2, _MIN_PIVOT)
        self._own_min_pivots = self._min_pivots[self.columns]

    def project(self, models: Models) -> Iterator[tuple[LeastSquaresFits, Projections, np.ndarray]]:
        """Batches of the models' fits, their projections, and A as (m, W, c')."""
        most = max(len(self._factor) // 4, _PRODUCTS_AT_ONCE // max(len(self.columns), 1))
        waiting = [np.arange(len(models))] * bool(len(models))
        while waiting:
            positions = waiting.pop()
            used = np.flatnonzero(np.bincount(models[positions].columns(self.problem.widths)))
            if len(used) > most and len(positions) > 1:
                waiting += np.array_split(positions, 2)
                continue
            # One pass over the columns serves all these models.
            products = self._factor.T[np.append(used, -1)] @ self._own
            for batch in fit_models(self.problem, models[positions], self.exact):
                batch.positions[:] = positions[batch.positions]
                each = len(self.columns) * (batch.width + 4) + self.layout.cells
                for part in slices(len(batch), _NUMBERS_AT_ONCE // max(each, 1)):
                    fits = batch[part]
                    own = products[used.searchsorted(fits.columns)]
                    yield fits, *self._projections(fits, own, products[-1])

    def _projections(
        self, fits: LeastSquaresFits, products: np.ndarray, with_response: np.ndarray
    ) -> tuple[Projections, np.ndarray]:
        root, df = fits.root, self.problem.residual_df
        along = root.swapaxes(1, 2) @ products
        cross = with_response - np.einsum("mk,mkc->mc", fits.estimate, products)
        error = _ROUNDING * (1 + np.sqrt(np.einsum("mij,mij->m", root, root)))
        q_error = _ROUNDING * (1 + (fits.estimate**2).sum(axis=1))
        poor = (error * max(df, 1000) > _LOG_B_ERROR / 100) | (
            df * q_error > _LOG_B_ERROR / 10 * fits.q
        )
        for m in np.flatnonzero(poor & self.exact).tolist():
            # An explicit orthonormal basis and residual take the place of the cross-products.
            rank, residual = fits.rank[m], self._factor[:, -1]
            basis, triangle = np.linalg.qr(self._factor[:, fits.columns[m]] @ root[m, :, :rank])
            for _ in range(2):
                residual = residual - basis @ (residual @ basis)
            rows = np.vstack([(basis * np.sign(triangle.diagonal())).T, residual]) @ self._own
            along[m, :rank], along[m, rank:], cross[m] = rows[:-1], 0, rows[-1]
            error[m], q_error[m] = _ROUNDING, 0
        min_pivot = self._min_pivots[fits.columns].max(axis=1, initial=0)
        schur = self._gram - self.layout.gram(along)
        return Projections(fits.rank, fits.q, schur, cross, error, q_error, min_pivot), along

    def add(self, base: Projections) -> TermFits:
        """Each term added to each model. The entries of a term that is in are meaningless."""
        layout, df, q = self.layout, self.problem.residual_df, base.q[:, None]

        def by_term(values: np.ndarray) -> np.ndarray:
            return values if layout.scalar else np.add.reduceat(values, layout.starts, axis=1)

        with np.errstate(all="ignore"):
            if layout.scalar:
                pivots, inverse = base.schur, 1 / np.maximum(base.schur, _MIN_PIVOT)
                estimate = base.cross * inverse
            else:
                (estimate, pivots), inverse = np.zeros((2, *base.cross.shape)), 0 * base.schur
                for _, columns, cells in layout.groups:
                    root, pivots[:, columns] = _inverse_cholesky(base.schur[:, cells])
                    inverse[:, cells] = blocks = root @ root.swapaxes(2, 3)
                    estimate[:, columns] = (blocks @ base.cross[:, columns, None])[..., 0]
            rank, new_q = base.rank[:, None] + layout.widths, q - by_term(estimate * base.cross)
            if self.exact:
                least = np.maximum(self._own_min_pivots, base.min_pivot[:, None])
                rounding = (by_term(estimate**2) + q) * base.error[:, None] + base.q_error[:, None]
                inaccurate = (by_term(~(pivots >= least)) > 0) | (rank > df)
                inaccurate |= (rounding * (df / _LOG_B_ERROR) > new_q) & (rank < df)
            else:
                trace = by_term(inverse[:, layout.first == layout.second])
                inaccurate = ~(trace < _MAX_INFLATION) | (rank >= df)
        new_q[rank >= df] = 0
        new_q[inaccurate] = 1
        return TermFits(np.minimum(rank, df), new_q, inaccurate, estimate, inverse, pivots)

    def drop(self, fits: LeastSquaresFits, model: np.ndarray, place: np.ndarray) -> Iterator[Drop]:
        """The term at `place[i]` dropped from the fit at `model[i]`, for each i."""
        for at, columns, _ in self.layout.by_width(place):
            estimate, rows = self._own_part(fits, model[at], columns)
            block = rows @ rows.swapaxes(1, 2)
            with np.errstate(all="ignore"):
                root, pivots = _inverse_cholesky(block)
                response = np.einsum("eab,ea->eb", root, estimate)
                directions, log_det = root.swapaxes(1, 2) @ rows, np.log(pivots).sum(axis=1)
            inaccurate = ~(np.einsum("eaa->e", block) < _MAX_INFLATION)
            inaccurate |= fits.rank[model[at]] < fits.width
            if not self.exact:
                inaccurate |= fits.width >= self.problem.residual_df
            yield Drop(at, directions, response, log_det, inaccurate)

    def without(self, base: Projections, along: np.ndarray, drop: Drop) -> Projections:
        """The projections of one model, whose A is `along`, less each of the dropped terms."""
        freed, count = drop.directions @ along, len(drop.at)
        return Projections(
            np.repeat(base.rank - freed.shape[1], count),
            np.minimum(base.q + (drop.response**2).sum(axis=1), 1),
            base.schur + self.layout.gram(freed),
            base.cross + np.einsum("ew,ewc->ec", drop.response, freed),
            *(np.repeat(each, count) for each in (base.error, base.q_error, base.min_pivot)),
        )

    def overwrite(
        self,
        into: TermFits,
        row: np.ndarray,
        place: np.ndarray,
        fits: LeastSquaresFits,
        model: np.ndarray,
    ) -> None:
        """Entry (row[i], place[i]) takes the fit at `model[i]`, which holds that term."""
        into.rank[row, place], into.q[row, place] = fits.rank[model], fits.q[model]
        for at, columns, cells in self.layout.by_width(place):
            into.estimate[row[at, None], columns], rows = self._own_part(fits, model[at], columns)
            into.inverse[row[at, None, None], cells] = rows @ rows.swapaxes(1, 2)

    def _own_part(
        self, fits: LeastSquaresFits, model: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A term's entries of β̂ (e, w) and its rows of F (e, w, W), in each of some models."""
        c = len(self.problem.columns)
        keys = (fits.columns + c * np.arange(len(fits))[:, None]).ravel()
        first = keys.searchsorted(self.columns[columns[:, 0]] + c * model)
        own = first[:, None] + np.arange(columns.shape[1])
        return fits.estimate.take(own), fits.root.reshape(-1, fits.width).take(own, axis=0)


def _inverse_cholesky(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Triangular F with FFᵀ = blocks⁻¹, and the pivots, by recursion on halves.

    Unlike LAPACK's, it goes on past a singular matrix in the stack, whose pivots then show it.
    """
    if blocks.shape[-1] == 1:
        return 1 / np.sqrt(np.maximum(blocks, _MIN_PIVOT)), blocks[..., 0]
    half, root = blocks.shape[-1] // 2, np.zeros_like(blocks)
    first, first_pivots = _inverse_cholesky(blocks[..., :half, :half])
    along = first.swapaxes(-1, -2) @ blocks[..., :half, half:]
    second, pivots = _inverse_cholesky(blocks[..., half:, half:] - along.swapaxes(-1, -2) @ along)
    root[..., :half, :half], root[..., half:, half:] = first, second
    root[..., :half, half:] = -first @ along @ second
    return root, np.concatenate([first_pivots, pivots], axis=-1)
