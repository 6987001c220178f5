"""What X0 leaves of very many columns. They are read in tiles, and never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clusterbf.design.design import Design
from clusterbf.io.wide import in_tiles
from clusterbf.problem.reduction import ScaledRows, as_given, pseudo_inverse, units_and_centres
from clusterbf.problem.ties import absorb

_FEWEST_ROWS = 256
_ALWAYS_A_TRIANGLE = 1000


@dataclass(frozen=True)
class Residuals:
    """The columns of [X y], each in its own `unit`, and weighted.

    factor      (r, columns) has the cross-products of what X0 leaves of them
    triangular  whether it is their triangle, and not their rows
    fit, root   their coefficients on X0 in the data's units, and F with FFᵀ = (X0ᵀX0)⁻¹
    raw, centred, left, peak   their lengths as given, less their means, and less X0; the largest
                               entry that X0 leaves
    fixed_raw, fixed_centred   likewise for X0, in the data's units
    """

    factor: np.ndarray
    triangular: bool
    unit: np.ndarray
    fit: np.ndarray
    root: np.ndarray
    raw: np.ndarray
    centred: np.ndarray
    left: np.ndarray
    peak: np.ndarray
    fixed_raw: np.ndarray
    fixed_centred: np.ndarray


def residuals(design: Design, fixed: ScaledRows, k0: int) -> Residuals:
    """`fixed` has the rows of [X0 y], and X0 has the rank k0."""
    (n, c), c0 = design.candidates.shape, len(design.fixed_names)
    basis, spanning = _basis(np.vstack([block[:, :c0] for block in fixed.blocks()]), k0)
    roots = np.ones((n, 1)) if design.weights is None else np.sqrt(design.weights)[:, None]
    triangular = design.n - k0 > c + 1 and (n >= 2 * c or c <= _ALWAYS_A_TRIANGLE)
    factor = np.zeros((c + 1 if triangular else n, c + 1), order="F")
    unit, centre, raw, centred, left, peak = np.zeros((6, c + 1))
    along = np.zeros((k0, c + 1))
    for at, given in _by_columns(design):
        unit[at], centre[at] = units_and_centres(given, design.intercept)
        tile = np.divide(given, unit[at], order="F")
        raw[at] = _lengths(tile * roots)
        tile -= centre[at]
        tile *= roots
        centred[at], along[:, at] = _lengths(tile), basis.T @ tile
        tile -= (along[:, at].T @ basis.T).T
        left[at], peak[at] = _lengths(tile), np.abs(tile).max(axis=0)
        if not triangular:
            factor[:, at] = tile
    step = max(c // 4, _FEWEST_ROWS)
    for rows in (slice(start, start + step) for start in range(0, n * triangular, step)):
        tile = np.empty((len(design.y[rows]), c + 1), order="F")
        tile[:, :-1], tile[:, -1] = design.candidates[rows, :], design.y[rows]
        tile /= unit
        tile -= centre
        tile *= roots[rows]
        tile -= (along.T @ basis[rows].T).T
        factor = absorb(factor, tile)
    whole = fixed.uncentred(spanning) if c0 else spanning
    root = pseudo_inverse(whole) / fixed.unit[:c0, None]
    if design.intercept:
        along += np.outer(spanning[:, 0], centre)
    return Residuals(
        factor=factor,
        triangular=triangular,
        unit=unit,
        fit=root @ along,
        root=root,
        raw=raw if design.taken is None else np.maximum(raw, design.taken[c0:] / unit),
        centred=centred,
        left=left,
        peak=peak,
        fixed_raw=as_given(_lengths(whole) * fixed.unit[:c0], design, 1),
        fixed_centred=_lengths(spanning) * fixed.unit[:c0],
    )


def _basis(columns: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns that span these, and the upper trapezoid that gives these from them."""
    basis, spanning = np.linalg.qr(columns)
    if rank < columns.shape[1]:
        lengths = _lengths(spanning)
        largest = np.linalg.svd(spanning / np.where(lengths > 0, lengths, 1))[0][:, :rank]
        turn, spanning = np.linalg.qr(largest.T @ spanning)
        basis = basis @ largest @ turn
    return basis, spanning


def _by_columns(design: Design) -> Iterator[tuple[slice, np.ndarray]]:
    n, c = design.candidates.shape
    for at in in_tiles(c, n):
        yield at, np.asfortranarray(design.candidates[:, at])
    yield slice(c, c + 1), design.y[:, None]


def _lengths(columns: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", columns, columns))
