"""Reduces a design of very many columns to a Regression, without factoring it whole.

X0 is projected out of the candidates a tile of columns at a time, V = X − QQᵀX, where Q is an
orthonormal basis of X0. The factor is then the weighted rows of [V y] themselves, which takes time
and memory linear in the columns. Only with far more rows than columns is it their QR triangle.

Only the dependencies that `large_dependencies` searches for are found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack

from clusterbf.design.design import Design, Term
from clusterbf.io.wide import column_blocks
from clusterbf.problem.large_dependencies import DependencySearch, qr_append_rows
from clusterbf.problem.reduction import (
    Reduction,
    ScaledRows,
    before_absorbing,
    candidate_names,
    explained_by_x0,
    projection_error,
    rank_thresholds,
    reduce_dense,
    relation_tolerances,
    right_inverse,
    total_weight,
    units_and_centres,
)
from clusterbf.problem.regression import Regression, is_large
from clusterbf.problem.rounded_dependencies import MIN_GAP, rounding_that_explains

_MIN_BLOCK_ROWS = 256
_ALWAYS_TRIANGULAR_UP_TO = 1000
"""With more columns, a triangle is made only from at least twice as many rows."""


@dataclass(frozen=True)
class _Projection:
    """The c + 1 weighted columns of [X y], each in its own `unit`, with X0 projected out.

    factor         (r, c + 1) has the cross-products of the residuals
    triangular     whether it is their QR triangle, and not their rows
    fit            (c0, c + 1) the columns' coefficients on X0, which is in the data's units
    root           (c0, k0) F, with FFᵀ = (X0ᵀX0)⁻¹
    raw, centred, residual   the columns' lengths: as given, less their means, and less X0·fit
    peak           the largest absolute entry of each residual
    raw_of_x0, centred_of_x0   (c0) the first two lengths for X0, in the data's units
    """

    factor: np.ndarray
    triangular: bool
    unit: np.ndarray
    fit: np.ndarray
    root: np.ndarray
    raw: np.ndarray
    centred: np.ndarray
    residual: np.ndarray
    peak: np.ndarray
    raw_of_x0: np.ndarray
    centred_of_x0: np.ndarray


def reduce_large(design: Design, find_rounded: bool = True) -> Reduction:
    """The counterpart of `reduce_dense`, to which it passes `find_rounded` on."""
    n, c, c0 = design.n, design.candidates.shape[1], len(design.fixed_names)
    null_design = _with_columns(design, np.zeros(0, int))
    null, restored, nearly = reduce_dense(null_design, find_rounded)
    projection = _project(design, FixedBasis(design, null.k0))

    error = projection_error(projection.raw, projection.raw_of_x0, projection.fit)
    explained = explained_by_x0(projection.raw, projection.residual, error)[:-1]
    rounding, nearly_in_x0 = _rounded_into_x0(design, projection, explained)
    left_out, identity = explained | (rounding > 0), csr_array(eye_array(c))
    of_left_out, _ = _relations(design, projection, identity[left_out], rounding)
    kept, restored = np.flatnonzero(~left_out), restored or bool(rounding.any())
    if not is_large(len(kept)):
        few = _reduce_few(design, kept, of_left_out, find_rounded)
        return Reduction(few.regression, few.restored or restored, few.nearly)

    used = np.append(kept, c)
    residual, factor = projection.residual[used], _unit_columns(projection, used)
    thresholds = rank_thresholds(projection.raw[used], residual, error[used])

    def error_products(columns: Sequence[int]) -> np.ndarray:
        at = list(columns)
        return _error_products(design, projection, used[at]) / np.outer(*[residual[at]] * 2)

    names = candidate_names(design)
    search = DependencySearch(factor, thresholds, [names[j] for j in kept], error_products)
    search.find_copies()
    if projection.triangular:
        search.find_longer(n - null.k0)
    rounding[kept] = (search.error * residual)[:-1]
    vectors = search.null_vectors()
    of_kept, unidentified_in_x0 = _relations(
        design, projection, vectors @ diags_array(1 / residual[:-1]) @ identity[kept], rounding
    )
    of_x0 = hstack([csr_array(null.relations), csr_array((len(null.relations), c))])
    regression = Regression(
        n=n,
        k0=null.k0,
        lengths=residual * projection.unit[used],
        factor=factor,
        thresholds=thresholds,
        effective_sizes=((residual / projection.peak[used]) ** 2)[:-1],
        kept=kept,
        fixed_fit=(projection.fit * projection.unit)[:, used],
        fixed_root=projection.root,
        relations=csr_array(vstack([of_x0, of_left_out, of_kept])),
        unidentified=np.append(
            null.unidentified | unidentified_in_x0, np.isin(np.arange(len(kept)), vectors.indices)
        ),
    )
    nearly += nearly_in_x0 + [tuple((c0 + kept[list(each)]).tolist()) for each in search.nearly]
    return Reduction(regression, restored or bool(search.error.any()), nearly)


class ProjectedColumns(NamedTuple):
    """Some weighted columns, each in its own `unit` and less its `centre`, with X0 projected out.

    `coordinates` (k0, columns) are those in X0's basis. The lengths are as in `_Projection`.
    """

    residuals: np.ndarray
    coordinates: np.ndarray
    unit: np.ndarray
    centre: np.ndarray
    raw: np.ndarray
    centred: np.ndarray
    residual: np.ndarray


class FixedBasis:
    """An orthonormal `basis` Q of the weighted X0, which has the rank k0."""

    def __init__(self, design: Design, k0: int) -> None:
        n, c0 = len(design.y), len(design.fixed_names)
        rows = ScaledRows.of(_with_columns(design, np.zeros(0, int)))
        self.intercept, self.unit = design.intercept, rows.unit[:c0]
        self.basis, self.of_x0 = _thin_qr(np.vstack([each[:, :c0] for each in rows.blocks()]), k0)
        self.roots = np.ones((n, 1)) if design.weights is None else np.sqrt(design.weights)[:, None]
        self.uncentred = rows.uncentred(self.of_x0) if c0 else self.of_x0
        self.root = right_inverse(self.uncentred) / self.unit[:, None]

    def project(self, given: np.ndarray) -> ProjectedColumns:
        unit, centre = units_and_centres(given, self.intercept)
        tile = np.divide(given, unit, order="F")
        raw = _lengths(tile * self.roots)
        tile -= centre
        tile *= self.roots
        centred, coordinates = _lengths(tile), self.basis.T @ tile
        tile -= (coordinates.T @ self.basis.T).T
        return ProjectedColumns(tile, coordinates, unit, centre, raw, centred, _lengths(tile))

    def fit(self, coordinates: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """(c0, columns) the coefficients on X0 of projected columns, with their centres back."""
        of_centre = np.outer(self.of_x0[:, 0], centre) if self.intercept else 0
        return np.asarray(self.root @ (coordinates + of_centre))


def _project(design: Design, fixed: FixedBasis) -> _Projection:
    (n, c), c0, k0 = design.candidates.shape, len(design.fixed_names), fixed.basis.shape[1]
    triangular = design.n - k0 > c + 1 and (n >= 2 * c or c <= _ALWAYS_TRIANGULAR_UP_TO)
    factor = np.zeros((c + 1 if triangular else n, c + 1), order="F")
    unit, centre, raw, centred, residual, peak = np.zeros((6, c + 1))
    coordinates = np.zeros((k0, c + 1))
    for at, given in _column_tiles(design):
        tile, coordinates[:, at], *lengths = fixed.project(given)
        unit[at], centre[at], raw[at], centred[at], residual[at] = lengths
        peak[at] = np.abs(tile).max(axis=0)
        if not triangular:
            factor[:, at] = tile
    if triangular:  # That takes a second pass, by blocks of rows.
        step = max(c // 4, _MIN_BLOCK_ROWS)
        for rows in (slice(start, start + step) for start in range(0, n, step)):
            tile = np.empty((len(design.y[rows]), c + 1), order="F")
            tile[:, :-1], tile[:, -1] = design.candidates[rows, :], design.y[rows]
            tile /= unit
            tile -= centre
            tile *= fixed.roots[rows]
            tile -= (coordinates.T @ fixed.basis[rows].T).T
            factor = qr_append_rows(factor, tile)
    return _Projection(
        factor=factor,
        triangular=triangular,
        unit=unit,
        fit=fixed.fit(coordinates, centre),
        root=fixed.root,
        raw=raw
        if design.original_norms is None
        else np.maximum(raw, design.original_norms[c0:] / unit),
        centred=centred,
        residual=residual,
        peak=peak,
        raw_of_x0=before_absorbing(_lengths(fixed.uncentred) * fixed.unit, design, 1),
        centred_of_x0=_lengths(fixed.of_x0) * fixed.unit,
    )


def _thin_qr(columns: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Q with `rank` orthonormal columns and an upper trapezoid R, with QR = columns."""
    basis, trapezoid = np.linalg.qr(columns)
    if rank < columns.shape[1]:
        lengths = _lengths(trapezoid)
        leading = np.linalg.svd(trapezoid / np.where(lengths > 0, lengths, 1))[0][:, :rank]
        rotation, trapezoid = np.linalg.qr(leading.T @ trapezoid)
        basis = basis @ leading @ rotation
    return basis, trapezoid


def _column_tiles(design: Design) -> Iterator[tuple[slice, np.ndarray]]:
    """The positions and values of the columns of [X y], some at a time."""
    n, c = design.candidates.shape
    for at in column_blocks(c, n):
        yield at, np.asfortranarray(design.candidates[:, at])
    yield slice(c, c + 1), design.y[:, None]


def _lengths(columns: np.ndarray) -> np.ndarray:
    """Euclidean, with no temporary array of the columns' size."""
    return np.sqrt(np.einsum("ij,ij->j", columns, columns))


def _unit_columns(projection: _Projection, used: np.ndarray) -> np.ndarray:
    """These columns of the factor at unit length. They are moved to its front, and not copied."""
    factor = projection.factor[:, : len(used)]
    for place in np.flatnonzero(used != np.arange(len(used))):
        factor[:, place] = projection.factor[:, used[place]]
    factor /= projection.residual[used]
    return factor


def _with_columns(design: Design, kept: np.ndarray) -> Design:
    """A design with only these candidate columns, each as a term."""
    c0, names = len(design.fixed_names), candidate_names(design)
    place = np.concatenate([np.arange(c0), c0 + kept, [c0 + len(names)]])
    return replace(
        design,
        terms=tuple(Term(names[j], (names[j],)) for j in kept),
        candidates=design.candidates[:, kept],
        rounding=lambda columns, weights: design.rounding(place[list(columns)].tolist(), weights),
        original_norms=None if design.original_norms is None else design.original_norms[place],
    )


def _reduce_few(
    design: Design, kept: np.ndarray, of_left_out: csr_array, find_rounded: bool
) -> Reduction:
    """The dense reduction of the `kept` columns, where X0 explains so many that those are few."""
    c0 = len(design.fixed_names)
    few, restored, nearly = reduce_dense(_with_columns(design, kept), find_rounded)
    place, own = np.append(np.arange(c0), c0 + kept), csr_array(few.relations)
    shape = own.shape[0], of_left_out.shape[1]
    relations = vstack([csr_array((own.data, place[own.indices], own.indptr), shape), of_left_out])
    regression = replace(few, kept=kept[few.kept], relations=csr_array(relations))
    return Reduction(regression, restored, [tuple(place[list(each)].tolist()) for each in nearly])


def _error_products(design: Design, projection: _Projection, columns: np.ndarray) -> np.ndarray:
    """The cross-products of the rounding errors in the residuals of these columns of [X y]."""
    c0, first = len(design.fixed_names), int(design.intercept)
    products = design.rounding([*range(first, c0), *(c0 + columns).tolist()], design.weights)
    parts = np.vstack([-projection.fit[first:, columns], np.diag(1 / projection.unit[columns])])
    return parts.T @ products @ parts


def _rounded_into_x0(
    design: Design, projection: _Projection, explained: np.ndarray
) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """(c) the length of the rounding error that alone keeps a candidate out of X0's span, or 0.

    Also gives, for each candidate that is near that span for another reason, its column of [X0 X]
    and those of X0 that nearly explain it.
    """
    c0, residual = len(design.fixed_names), projection.residual[:-1]
    near = ~explained & (MIN_GAP * residual < projection.centred[:-1]) & (c0 > design.intercept)
    rounding = rounding_that_explains(
        residual, near, lambda columns: _error_products(design, projection, np.array(columns))
    )
    nearly = []
    for column in np.flatnonzero(near & (rounding == 0)).tolist():
        summands = np.abs(projection.fit[:, column]) * projection.centred_of_x0
        summands[: design.intercept] = 0
        nearly.append((*np.flatnonzero(summands > 10 * residual[column]).tolist(), c0 + column))
    return rounding, nearly


def _relations(
    design: Design, projection: _Projection, vectors: csr_array, rounding: np.ndarray
) -> tuple[csr_array, np.ndarray]:
    """Rows of `Regression.relations`, and (c0) flags for the columns of X0 in any of them.

    Each of the `vectors` is a combination of the candidates that lies in the span of X0.
    """
    in_x0 = -(vectors @ projection.fit[:, :-1].T)
    sizes = abs(vectors) @ projection.raw[:-1] + np.abs(in_x0) @ projection.raw_of_x0
    least, leeway = relation_tolerances(sizes, abs(vectors) @ rounding)
    in_x = vectors @ diags_array(1 / projection.unit[:-1])
    relations = csr_array(hstack([csr_array(in_x0), in_x]))
    relations.data *= np.repeat(np.sqrt(total_weight(design)) / leeway, np.diff(relations.indptr))
    return relations, (np.abs(in_x0 * projection.raw_of_x0) > least[:, None]).any(axis=0)
