"""Least-squares fits of given models: Cholesky factorisation, with a QR fallback.

The Regression holds the candidate columns V and the response y, scaled to unit length after the
fixed columns are projected out. For a model with columns V_γ, a fit gives

    β̂ = argmin ‖y − V_γ β‖,    F with FFᵀ = (V_γᵀV_γ)⁻¹,    k = rank V_γ,    Q = ‖y − V_γ β̂‖².

So Q = SSE/SSE0 = 1 − R². Where the columns are dependent, β̂ is the solution of minimum norm and
FFᵀ is the Moore-Penrose inverse. Models of one width are fitted together, as a batch.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.problem.minimum_norm import minimum_norm_solution, triangle_of
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import Regression

BATCH_NUMBERS = 1 << 20
"""The size of the largest array that is made for one batch."""
MAX_STORED_ROOT_NUMBERS = 1 << 24
"""The factors F of one call are kept up to this total size. Later ones are recomputed on use."""
MAX_GRAM_COLUMNS = 500
"""Up to so many columns, all the models of a call share one matrix of cross-products."""

_SHARED_PRODUCTS_PER_COLUMN, _MAX_SHARED_PRODUCTS = 40, 1 << 21
"""With more they still do, if it has at most so many entries for each column of each model."""
_MAX_CHOLESKY_WIDTH = 100
_MAX_CHOLESKY_AMPLIFICATION = 1e-6 / np.finfo(float).eps
"""By this factor rounding errors may grow, so that log B and (VᵀV)⁻¹ keep six digits."""
_NEARLY_SINGULAR = 1e4
"""An entry of F beyond which a rank-deficient model loses digits in the SVD."""


@dataclass(frozen=True, eq=False)
class LeastSquaresFits:
    """A batch of m models with w columns each.

    positions    (m) where each stands among the models that were asked for
    columns      (m, w) its columns, ascending
    estimate     (m, w) β̂
    root_source  (m, w, w) F, or a function that computes it: read it as `root`
    rank, q      (m) k and Q
    """

    positions: np.ndarray
    columns: np.ndarray
    estimate: np.ndarray
    root_source: np.ndarray | Callable[[], np.ndarray]
    rank: np.ndarray
    q: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: np.ndarray | slice) -> "LeastSquaresFits":
        return LeastSquaresFits(
            self.positions[rows],
            self.columns[rows],
            self.estimate[rows],
            self.root[rows] if self.stores_root else lambda: self.root[rows],
            self.rank[rows],
            self.q[rows],
        )

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    @property
    def stores_root(self) -> bool:
        return not callable(self.root_source)

    @property
    def root(self) -> np.ndarray:
        return self.root_source() if callable(self.root_source) else self.root_source

    def along(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """aᵀβ̂ and the leverage aᵀ(VᵀV)⁻¹a, each (m, r), for the columns a of a (c, r) array."""
        own = vectors[self.columns]
        rotated = self.root.swapaxes(1, 2) @ own
        return (self.estimate[:, None] @ own)[:, 0], np.einsum("mkr,mkr->mr", rotated, rotated)


class _Solution(NamedTuple):
    estimate: np.ndarray
    root: np.ndarray
    rank: np.ndarray
    q: np.ndarray


def fit_models(problem: Problem, models: Models, exact: bool = True) -> Iterator[LeastSquaresFits]:
    """The models' fits, in batches of one width.

    `exact` fits are by QR factorisation. The others are by Cholesky factorisation of the
    cross-products, several times faster, and by QR only where that would keep under six digits.

    F has w² numbers, so thousands of models with a factor of hundreds of levels would take
    gigabytes. Beyond `MAX_STORED_ROOT_NUMBERS`, only the F that was last used stays in memory.
    A single pass over the batches recomputes nothing.
    """
    regression, widths = problem.regression, models.sum(problem.widths)
    columns = models.columns(problem.widths)
    used = np.flatnonzero(np.bincount(columns))
    if regression.held is not None and not np.isin(used, regression.held).all():
        raise InputError(
            "That needs columns which this result doesn't hold. With over 500 columns, a batch "
            "keeps only those of the most probable terms. Run this analysis alone."
        )
    worthwhile = min(_SHARED_PRODUCTS_PER_COLUMN * len(columns), _MAX_SHARED_PRODUCTS)
    shares_gram = not exact and len(used) ** 2 <= max(MAX_GRAM_COLUMNS**2, worthwhile)
    if exact:
        solve = partial(_by_qr, regression)
    else:
        cross_products = _shared_gram(regression, used) if shares_gram else _own_gram(regression)
        solve = partial(_by_cholesky, regression, cross_products)
    stored, latest = 0, (np.zeros(0), np.zeros(0))

    def root_of(batch: np.ndarray) -> np.ndarray:
        nonlocal latest
        found = latest
        if found[0] is not batch:
            found = latest = batch, solve(batch).root
        return found[1]

    rows = 0 if shares_gram else len(regression.factor)
    for positions, batch in _batches(widths, columns, rows):
        estimate, root, rank, q = solve(batch)
        stored, latest = stored + root.size, (batch, root)
        source = root if stored <= MAX_STORED_ROOT_NUMBERS else partial(root_of, batch)
        yield LeastSquaresFits(positions, batch, estimate, source, rank, q)


def fit_seconds(problem: Problem, columns: np.ndarray | float) -> np.ndarray:
    """The nominal cost on one core of a Cholesky fit with so many columns, and its Bayes factor."""
    rows = len(problem.regression.factor) * (len(problem.columns) > MAX_GRAM_COLUMNS)
    return np.asarray(1e-8 * (100 + columns * (columns * (1 + columns / 30) + rows / 8)))


def available_terms(problem: Problem) -> np.ndarray:
    """(p) flags for the terms that can be fitted. A result of many columns keeps only some."""
    held = problem.regression.held
    if held is None:
        return np.ones(problem.p, bool)
    return np.asarray(np.bincount(problem.owners[held], minlength=problem.p) == problem.widths)


def ranks_and_ratios(batches: Iterable[LeastSquaresFits]) -> tuple[np.ndarray, np.ndarray]:
    """k and Q, in the order in which the models were asked for."""
    fields = zip(*((fits.positions, fits.rank, fits.q) for fits in batches), strict=True)
    positions, rank, q = map(np.concatenate, fields)
    order = np.argsort(positions)
    return rank[order], q[order]


def _batches(
    widths: np.ndarray, columns: np.ndarray, rows: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The positions (m) and columns (m, w) of models of one width, each needing so many `rows`."""
    ends = widths.cumsum()
    for width in np.unique(widths).tolist():
        alike = np.flatnonzero(widths == width)
        step = max(BATCH_NUMBERS // ((width + 1) * max(rows, 4 * (width + 1))), 1)
        for positions in (alike[at : at + step] for at in range(0, len(alike), step)):
            yield positions, columns[ends[positions, None] + np.arange(-width, 0)]


_CrossProducts = Callable[[np.ndarray], np.ndarray]
"""From columns (m, w + 1), of which the last is −1 for y, to cross-products (w + 1, w + 1, m)."""


def _shared_gram(regression: Regression, used: np.ndarray) -> _CrossProducts:
    place = np.full(len(regression.thresholds) + 1, len(used))
    place[used] = np.arange(len(used))
    vectors = regression.factor.T[np.append(used, -1)]
    gram = vectors @ vectors.T

    def look_up(columns: np.ndarray) -> np.ndarray:
        places = place[np.ascontiguousarray(columns.T)]
        return gram.take(places[:, None] * len(gram) + places)

    return look_up


def _own_gram(regression: Regression) -> _CrossProducts:
    def multiply(columns: np.ndarray) -> np.ndarray:
        vectors = regression.factor.T[columns]
        return np.ascontiguousarray((vectors @ vectors.swapaxes(1, 2)).T)

    return multiply


def _by_cholesky(
    regression: Regression, cross_products: _CrossProducts, columns: np.ndarray
) -> _Solution:
    """The inverse Cholesky factor F is bordered one column at a time, in all the models at once."""
    (count, width), residual_df = columns.shape, regression.n - regression.k0
    if not 0 < width < min(residual_df, _MAX_CHOLESKY_WIDTH):
        return _by_qr(regression, columns)
    products = cross_products(np.column_stack([columns, np.full(count, -1)]))
    root = np.zeros((width, width, count))
    with np.errstate(all="ignore"):
        for j in range(width + 1):
            coordinates = np.einsum("ikm,im->km", root[:j, :j], products[j, :j])
            slopes = np.einsum("ikm,km->im", root[:j, :j], coordinates)
            pivot = products[j, j] - np.einsum("km,km->m", coordinates, coordinates)
            if j < width:
                root[j, j] = 1 / np.sqrt(pivot)
                np.multiply(slopes, -root[j, j], out=root[:j, j])
        estimate, root, q = slopes.T.copy(), root.transpose(2, 0, 1).copy(), pivot
        accurate = np.einsum("mij,mij->m", root, root) < _MAX_CHOLESKY_AMPLIFICATION
        accurate &= residual_df * (1 + (estimate**2).sum(axis=1)) < _MAX_CHOLESKY_AMPLIFICATION * q
        lengths = 1 / np.diagonal(root, axis1=1, axis2=2)
        accurate &= (lengths > 2 * regression.thresholds[columns]).all(axis=1)
    solution = _Solution(estimate, root, np.full(count, width), np.minimum(q, 1))
    if not accurate.all():
        for field, refitted in zip(solution, _by_qr(regression, columns[~accurate]), strict=True):
            field[~accurate] = refitted
    return solution


def _by_qr(regression: Regression, columns: np.ndarray) -> _Solution:
    """From the triangular factor of [V y]. A model without full rank goes on to the SVD."""
    (count, width), residual_df = columns.shape, regression.n - regression.k0
    with_response = np.column_stack([columns, np.full(count, -1)])
    triangle = triangle_of(regression.factor.T[with_response].swapaxes(1, 2))
    triangle = np.pad(triangle, ((0, 0), (0, width + 1 - triangle.shape[1]), (0, 0)))
    lengths = np.abs(np.diagonal(triangle, axis1=1, axis2=2))
    thresholds = regression.thresholds[columns]
    full = (lengths[:, :-1] > thresholds).all(axis=1) & (width <= residual_df)
    estimate, root = np.zeros((count, width)), np.zeros((count, width, width))
    rank, q = np.full(count, width), lengths[:, -1] ** 2
    root[full] = np.linalg.inv(triangle[full, :-1, :-1])
    estimate[full] = (root[full] @ triangle[full, :-1, -1:])[..., 0]
    if not full.all():
        rank[~full] = np.minimum(_rank(triangle[~full, :, :-1], thresholds[~full]), residual_df)
        estimate[~full], root[~full], q[~full] = _by_svd(triangle[~full], rank[~full])
    tied = regression.unidentified[-len(regression.thresholds) :][columns]
    for m in np.flatnonzero(~full & (np.abs(root) > _NEARLY_SINGULAR).any(axis=(1, 2))):
        given = triangle[m, :, :-1], rank[m], triangle[m, :, -1:], tied[m]
        estimate[m, :, None], root[m, :, : rank[m]] = minimum_norm_solution(*given)
    q = np.where(rank == residual_df, 0, np.where(rank == 0, 1, np.minimum(q, 1)))
    return _Solution(estimate, root, rank, q)


def _rank(matrices: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """By reorthogonalised Gram-Schmidt: a column counts if its residual exceeds its threshold."""
    count, rows, width = matrices.shape
    basis, rank = np.zeros((count, width, rows)), np.zeros(count, int)
    for j in range(width):
        residual, known = matrices[:, None, :, j], basis[:, : rank.max()]
        for _ in range(2):
            residual = residual - (residual @ known.swapaxes(1, 2)) @ known
        length = np.linalg.norm(residual[:, 0], axis=1)
        new = length > thresholds[:, j]
        basis[new, rank[new]] = residual[new, 0] / length[new, None]
        rank += new
    return rank


def _by_svd(triangle: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, ...]:
    """β̂, F and Q from the `rank` largest singular values. The response is the last column."""
    left, values, right = np.linalg.svd(triangle[:, :, :-1])
    kept = np.arange(triangle.shape[1]) < rank[:, None]
    response = (left.swapaxes(1, 2) @ triangle[:, :, -1:])[..., 0]
    root = right.swapaxes(1, 2) / np.where(kept[:, :-1], values, np.inf)[:, None, :]
    return (root @ response[:, :-1, None])[..., 0], root, (response**2 * ~kept).sum(axis=1)


class Span:
    """The span of a model's columns, by Gram-Schmidt with one reorthogonalisation.

    vectors   (c + 1, r) the candidate columns and y, as rows
    basis     (k, r) an orthonormal basis of the model's columns
    residual  (r) what that leaves of y
    """

    def __init__(self, problem: Problem, terms: Iterable[int] = ()) -> None:
        self.problem, self.vectors = problem, problem.regression.factor.T
        self._first_column = np.append(0, problem.widths.cumsum())
        self.basis, self.residual = self.vectors[:0], self.vectors[-1]
        for term in terms:
            self.add(term)

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def q(self) -> float:
        """SSE/SSE0, which is exactly 0 in a saturated model."""
        return min(float(self.residual @ self.residual), 1) * (self.rank < self.problem.residual_df)

    def add(self, term: int) -> None:
        """Extends the basis by those of the term's columns that are independent of it."""
        for column in range(self._first_column[term], self._first_column[term + 1]):
            residual = self._residual_of(self.vectors[column])
            length = np.linalg.norm(residual)
            if length > self.problem.regression.thresholds[column] and self.q:
                self.basis = np.vstack([self.basis, residual / length])
                self.residual = self._residual_of(self.residual)

    def _residual_of(self, vector: np.ndarray) -> np.ndarray:
        for _ in range(2):
            vector = vector - self.basis @ vector @ self.basis
        return vector
