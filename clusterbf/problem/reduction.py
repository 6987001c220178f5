"""Reduces n rows to a sufficient statistic: the triangular factor R of the weighted [V y].

1. A blocked QR factorisation of [X0 X y] gives its factor. No copy of all the rows is made.
2. Dependencies that only the rounding of stored numbers has broken are restored in that factor.
3. Householder steps on X0's columns project them out. Candidates that X0 explains are left out.
4. The other columns are scaled to unit length, and factored again with rank decisions (`rank`).

The cross-products are never formed, so the condition number is not squared. The cost is O(nc²).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.problem.rank import (
    RANK_TOLERANCE,
    ROUNDING_ERROR,
    column_lengths,
    dependencies,
    eliminate,
    null_vectors,
    order_free_thresholds,
)
from clusterbf.problem.regression import EXACT_FIT, Regression
from clusterbf.problem.rounded_dependencies import Restoration, restore_dependencies

RELATION_TOLERANCE = 1e-7
"""A row obeys a dependency if it is off by less than this share of the size of its summands."""
ROW_ROUNDING_FACTOR = 100
"""It may also be off by this many times the typical rounding error of a restored dependency."""
_BLOCK_ROWS = 4096


class Reduction(NamedTuple):
    """A Regression, and what making it found.

    restored  whether any rounded dependency was restored
    nearly    sets of columns of [X0 X] that nearly depend on each other, and stand as given
    """

    regression: Regression
    restored: bool
    nearly: list[tuple[int, ...]]


@dataclass(frozen=True)
class ScaledRows:
    """[X0 X y] in units of `unit`, less `centre`, times the square roots of the weights.

    The units are powers of two and the centre is a multiple of the intercept, so this changes no
    fit. It keeps squares from overflowing, and a large mean from costing digits.
    """

    design: Design
    unit: np.ndarray
    centre: np.ndarray

    @classmethod
    def of(cls, design: Design) -> "ScaledRows":
        parts = design.fixed, design.candidates[:, :], design.y[:, None]
        scales = [units_and_centres(part, design.intercept) for part in parts]
        unit, centre = np.concatenate(scales, axis=1)
        centre[: design.intercept] = 0
        return cls(design, unit, centre)

    def blocks(self) -> Iterator[np.ndarray]:
        """The rows, a few thousand at a time."""
        design = self.design
        for start in range(0, len(design.y), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = np.column_stack(
                [design.fixed[rows], design.candidates[rows, :], design.y[rows]]
            )
            block = block / self.unit - self.centre
            yield block if design.weights is None else block * np.sqrt(design.weights[rows, None])

    def triangular_factor(self) -> np.ndarray:
        """R of the rows' QR factorisation, updated block by block."""
        factor = np.zeros((0, len(self.unit)))
        for block in self.blocks():
            factor = np.asarray(np.linalg.qr(np.vstack([factor, block]), "r"))
        return factor

    def uncentred(self, factor: np.ndarray) -> np.ndarray:
        """Rows of a factor of the first columns, as they would be had those not been centred."""
        return factor + factor[:, :1] * self.centre[: factor.shape[1]]

    def largest_residuals(self, columns: np.ndarray, fit: np.ndarray) -> np.ndarray:
        """max |v| over the rows, for these columns, whose coefficients on X0 are `fit`."""
        largest = np.zeros(len(columns))
        for block in self.blocks():
            residuals = block[:, columns] - block[:, : len(fit)] @ fit
            largest = np.maximum(largest, np.abs(residuals).max(axis=0))
        return largest


def reduce_dense(design: Design, find_rounded: bool = True) -> Reduction:
    """The reduction that finds every dependency. Without `find_rounded`, it skips step 2."""
    n, c0, rows = design.n, len(design.fixed_names), ScaledRows.of(design)
    factor = rows.triangular_factor()
    factor, rounding, nearly = (
        _restored(rows, factor) if find_rounded else (factor, np.zeros(len(rows.unit)), [])
    )

    # `raw` and `residual` are the lengths of the columns as given, and once X0 is projected out.
    raw = before_absorbing(column_lengths(rows.uncentred(factor)), design, rows.unit)
    of_x0, projected = eliminate(factor, RANK_TOLERANCE * raw[:c0])
    residual = column_lengths(projected)
    independent = of_x0[of_x0.diagonal() != 0]
    k0, fit = len(independent), right_inverse(independent[:, :c0]) @ independent
    error = projection_error(raw, raw[:c0], fit)
    centred = float(np.linalg.norm(factor[:, -1]))
    _check_response(design, n - k0, residual[-1], centred, raw[-1], error[-1])

    kept = np.flatnonzero(~explained_by_x0(raw, residual, error)[c0:-1])
    used = np.append(kept + c0, len(raw) - 1)
    thresholds = rank_thresholds(raw[used], residual[used], error[used])
    triangle, _ = eliminate(projected[:, used] / residual[used], np.append(thresholds, 0))

    of_all = np.zeros((len(raw) - 1,) * 2)
    of_all[:c0] = rows.uncentred(of_x0)[:, :-1]
    of_all[used[:-1, None], used[:-1]] = (triangle * residual[used])[:-1, :-1]
    relations, unidentified_in_x0 = _relations(of_all, c0, used[:-1], raw[:-1], rounding[:-1])
    uncentred = rows.uncentred(independent)
    root = right_inverse(uncentred[:, :c0]) / rows.unit[:c0, None]
    regression = Regression(
        n=n,
        k0=k0,
        lengths=(residual * rows.unit)[used],
        factor=triangle,
        thresholds=order_free_thresholds(triangle[:-1, :-1], thresholds, n - k0),
        effective_sizes=((residual[used] / rows.largest_residuals(used, fit[:, used])) ** 2)[:-1],
        kept=kept,
        fixed_fit=root @ uncentred[:, used] * rows.unit[used],
        fixed_root=root,
        relations=relations * np.sqrt(total_weight(design)) / rows.unit[:-1],
        unidentified=unidentified_in_x0,
    )
    unidentified = np.append(unidentified_in_x0, dependencies(regression).any(axis=0))
    return Reduction(replace(regression, unidentified=unidentified), bool(rounding.any()), nearly)


def candidate_names(design: Design) -> list[str]:
    """The name of each candidate column."""
    return [name for term in design.terms for name in term.columns]


def total_weight(design: Design) -> float:
    return len(design.y) if design.weights is None else float(design.weights.sum())


def units_and_centres(columns: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each column, a power of two of about its size, and its mean in that unit or else 0."""
    low, high = columns.min(axis=0), columns.max(axis=0)
    unit = np.ldexp(0.5, np.frexp(np.maximum(-low, high))[1])
    return unit, columns.mean(axis=0).clip(low, high) / unit if centred else 0 * unit


def before_absorbing(lengths: np.ndarray, design: Design, unit: np.ndarray | float) -> np.ndarray:
    """The lengths of the first columns of [X0 X y], raised to those before effects were absorbed.

    A column's rounding error is in proportion to that earlier length.
    """
    if design.original_norms is None:
        return lengths
    return np.maximum(lengths, design.original_norms[: len(lengths)] / unit)


def projection_error(raw: np.ndarray, raw_of_x0: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """The rounding error in each column's residual x − X0·fit, from the lengths of its summands."""
    return np.asarray(ROUNDING_ERROR * np.maximum(raw, raw_of_x0 @ np.abs(fit)))


def explained_by_x0(raw: np.ndarray, residual: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Flags the columns whose residual is within the rank tolerance, or within rounding error."""
    return np.asarray(residual <= np.maximum(RANK_TOLERANCE * raw, error))


def rank_thresholds(raw: np.ndarray, residual: np.ndarray, error: np.ndarray) -> np.ndarray:
    """`Regression.thresholds`, from the lengths and errors of the kept columns and, last, of y.

    Each is at least the largest relative error of any column. One with a large mean carries
    rounding error that a copy of it must not count as a new direction.
    """
    own, carried = RANK_TOLERANCE * raw / residual, error / residual
    return np.maximum(own[:-1], carried[:-1].max(initial=0))


def relation_tolerances(sizes: np.ndarray, rounding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each dependency: the least summand that takes part in it, and how far a row may be off.

    `sizes` is the sum of the lengths of its summands, and `rounding` that of their rounding errors
    if it was restored.
    """
    least = RELATION_TOLERANCE * sizes
    leeway = np.maximum(np.maximum(least, ROW_ROUNDING_FACTOR * rounding), 1e-100)
    return np.maximum(least, 4 * rounding), leeway


def right_inverse(wide: np.ndarray) -> np.ndarray:
    """Of a matrix with independent rows: Moore-Penrose's, once the columns have unit length."""
    if len(wide) == wide.shape[1]:
        return np.linalg.inv(wide)
    lengths = column_lengths(wide)
    lengths[lengths == 0] = 1
    basis, triangle = np.linalg.qr((wide / lengths).T)
    return np.linalg.solve(triangle, basis.T).T / lengths[:, None]


def _restored(rows: ScaledRows, factor: np.ndarray) -> Restoration:
    """`restore_dependencies`, on the other columns once the intercept is projected out."""
    design, first = rows.design, int(rows.design.intercept)
    order = np.argsort([*design.fixed_names, *candidate_names(design)][first:])

    def error_products(columns: Sequence[int]) -> np.ndarray:
        at = np.add(columns, first)
        return design.rounding(at.tolist(), design.weights) / np.outer(*[rows.unit[at]] * 2)

    whole = factor.copy()
    whole[first:, first:], error, nearly = restore_dependencies(
        factor[first:, first:], design.n - first, order, error_products
    )
    shifted = [tuple(column + first for column in circuit) for circuit in nearly]
    return Restoration(whole, np.concatenate([np.zeros(first), error]), shifted)


def _check_response(
    design: Design, residual_df: int, residual: float, centred: float, raw: float, error: float
) -> None:
    """Raises an InputError if X0 leaves nothing of y. The floats are lengths of y."""
    if residual_df < 1:
        effects = "fixed effects" if design.levels else "intercept"
        raise InputError(
            f"There are too few rows ({len(design.y)}) for the {effects} and the always terms to "
            "leave anything to explain. Add rows, or fix fewer terms."
        )
    if centred <= ROUNDING_ERROR * raw:
        raise InputError(f"The response {design.response!r} is constant: choose another.")
    if residual <= max(np.sqrt(EXACT_FIT) * centred, error):
        raise InputError(
            f"The terms in every model ({', '.join(design.fixed_names)}) fit the response "
            f"{design.response!r} exactly. Take its copy out of --always."
        )


def _relations(
    triangle: np.ndarray, c0: int, kept: np.ndarray, raw: np.ndarray, rounding: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The null vectors of the triangle of [X0 X], each over its tolerance; and (c0) flags.

    Those flag the columns of X0 in a dependency among X0 and the `kept` columns.
    """
    if not len(vectors := null_vectors(triangle)):
        return vectors, np.zeros(c0, bool)
    sizes = np.abs(vectors) @ raw
    least, leeway = relation_tolerances(sizes, np.abs(vectors) @ rounding)
    involved = np.abs(vectors * raw) >= least[:, None]
    involved[sizes == 0] = vectors[sizes == 0] != 0
    fitted = np.isin(np.flatnonzero(triangle.diagonal() == 0), np.append(np.arange(c0), kept))
    return vectors / leeway[:, None], involved[fitted, :c0].any(axis=0)
