"""From n rows to one triangle. Rows are read in blocks, so nothing of their size is copied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.problem.rank import (
    DEPENDENT,
    ROUNDING,
    dependencies,
    eliminate,
    for_any_order,
    null_vectors,
)
from clusterbf.problem.regression import EXACT_FIT, Regression
from clusterbf.problem.unrounding import Unrounded, unround

INVOLVED = 1e-7
ROUNDED_ROW = 100
"""How many times the usual rounding error a row may have, and still keep a dependency."""
_BLOCK_ROWS = 4096


class Reduced(NamedTuple):
    """`restored` says whether a rounded dependency was, and `nearly` has the sets of columns of
    [X0 X] that still nearly depend on each other.
    """

    regression: Regression
    restored: bool
    nearly: list[tuple[int, ...]]


def units_and_centres(columns: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each column, a power of two of about its size, and its mean in that unit or else 0."""
    low, high = columns.min(axis=0), columns.max(axis=0)
    unit = np.ldexp(0.5, np.frexp(np.maximum(-low, high))[1])
    return unit, np.clip(columns.mean(axis=0), low, high) / unit if centred else 0 * unit


@dataclass(frozen=True)
class ScaledRows:
    """[X0 X y] in units of `unit`, less `centre`, times the roots of the weights.

    The units are powers of two and the centre is a multiple of the intercept, so this changes no
    fit. It keeps squares from overflowing, and an offset from costing digits.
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
        design = self.design
        for start in range(0, len(design.y), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = np.column_stack(
                [design.fixed[rows], design.candidates[rows, :], design.y[rows]]
            )
            block = block / self.unit - self.centre
            yield block if design.weights is None else block * np.sqrt(design.weights[rows, None])

    def uncentred(self, rows: np.ndarray) -> np.ndarray:
        return rows + np.outer(rows[:, 0], self.centre[: rows.shape[1]])


def as_given(lengths: np.ndarray, design: Design, unit: np.ndarray | float) -> np.ndarray:
    """The lengths of the first columns of [X0 X y], or those before the fixed effects went."""
    if design.taken is None:
        return lengths
    return np.maximum(lengths, design.taken[: len(lengths)] / unit)


def reduce_design(design: Design) -> Reduced:
    """Projects X0 out, leaves out the columns that it explains, and factors the rest."""
    n, c0 = design.n, len(design.fixed_names)
    rows = ScaledRows.of(design)
    factor = np.zeros((0, len(rows.unit)))
    for block in rows.blocks():
        factor = np.asarray(np.linalg.qr(np.vstack([factor, block]), "r"))
    factor, rounding, nearly = _unrounded(rows, factor)
    raw = as_given(np.linalg.norm(rows.uncentred(factor), axis=0), design, rows.unit)
    fixed, rest = eliminate(factor, DEPENDENT * raw[:c0])
    k0 = int(np.count_nonzero(fixed.diagonal()))
    left = np.linalg.norm(rest, axis=0)
    spanning = fixed[fixed.diagonal() != 0]
    fit = pseudo_inverse(spanning[:, :c0]) @ spanning
    error = ROUNDING * np.maximum(raw, raw[:c0] @ np.abs(fit))
    centred = float(np.linalg.norm(factor[:, -1]))
    _check_response(design, n - k0, left[-1], centred, raw[-1], error[-1])

    kept = np.flatnonzero((left > np.maximum(DEPENDENT * raw, error))[c0:-1])
    used = np.append(kept + c0, len(raw) - 1)
    # A column with a large offset carries rounding error that a copy of it must not count as new.
    own, carried = ((length[used] / left[used])[:-1] for length in (DEPENDENT * raw, error))
    thresholds = np.maximum(own, carried.max(initial=0))
    triangle, _ = eliminate(rest[:, used] / left[used], np.append(thresholds, 0))

    peak, fit = np.zeros(len(used)), fit[:, used]
    for block in rows.blocks():
        peak = np.maximum(peak, np.abs(block[:, used] - block[:, :c0] @ fit).max(axis=0))

    whole = np.zeros((len(raw) - 1,) * 2)
    whole[:c0] = rows.uncentred(fixed)[:, :-1]
    whole[np.ix_(used[:-1], used[:-1])] = (triangle * left[used])[:-1, :-1]
    relations, in_x0 = _relations(whole, c0, used[:-1], raw[:-1], rounding[:-1])
    weight = len(design.y) if design.weights is None else design.weights.sum()
    root = pseudo_inverse(rows.uncentred(spanning)[:, :c0]) / rows.unit[:c0, None]
    regression = Regression(
        n=n,
        k0=k0,
        lengths=(left * rows.unit)[used],
        factor=triangle,
        thresholds=for_any_order(triangle[:-1, :-1], thresholds, n - k0),
        effective_sizes=((left[used] / peak) ** 2)[:-1],
        kept=kept,
        fixed_fit=root @ rows.uncentred(spanning)[:, used] * rows.unit[used],
        fixed_root=root,
        relations=relations * np.sqrt(weight) / rows.unit[:-1],
        unidentified=in_x0,
    )
    unidentified = np.append(in_x0, dependencies(regression).any(axis=0))
    return Reduced(replace(regression, unidentified=unidentified), bool(rounding.any()), nearly)


def _unrounded(rows: ScaledRows, factor: np.ndarray) -> Unrounded:
    """`unround`, on what the intercept leaves of the other columns."""
    design, first = rows.design, int(rows.design.intercept)
    names = [*design.fixed_names, *(name for term in design.terms for name in term.columns)]

    def products(columns: Sequence[int]) -> np.ndarray:
        at = np.add(columns, first)
        return design.rounding(at.tolist(), design.weights) / np.outer(*[rows.unit[at]] * 2)

    whole, order = factor.copy(), np.argsort(names[first:])
    left, error, nearly = unround(factor[first:, first:], design.n - first, order, products)
    whole[first:, first:] = left
    shifted = [tuple(column + first for column in circuit) for circuit in nearly]
    return Unrounded(whole, np.pad(error, (first, 0)), shifted)


def _check_response(
    design: Design, residual_df: int, left: float, centred: float, raw: float, error: float
) -> None:
    if residual_df < 1:
        effects = "fixed effects" if design.levels else "intercept"
        raise InputError(
            f"There are too few rows ({len(design.y)}) for the {effects} and the always terms to "
            "leave anything to explain. Add rows, or fix fewer terms."
        )
    if centred <= ROUNDING * raw:
        raise InputError(f"The response {design.response!r} is constant: choose another.")
    if left <= max(np.sqrt(EXACT_FIT) * centred, error):
        raise InputError(
            f"The terms in every model ({', '.join(design.fixed_names)}) fit the response "
            f"{design.response!r} exactly. Take its copy out of --always."
        )


def pseudo_inverse(wide: np.ndarray) -> np.ndarray:
    """A right inverse of independent rows: Moore-Penrose once the columns have unit length."""
    lengths = np.linalg.norm(wide, axis=0)
    lengths[lengths == 0] = 1
    if len(wide) == len(lengths):
        return np.linalg.inv(wide)
    basis, triangle = np.linalg.qr((wide / lengths).T)
    return np.linalg.solve(triangle, basis.T).T / lengths[:, None]


def _relations(
    whole: np.ndarray, c0: int, kept: np.ndarray, raw: np.ndarray, rounding: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The dependencies in the triangle of [X0 X], and which columns of X0 take part in one."""
    vectors = null_vectors(whole)
    sizes = np.abs(vectors) @ raw
    modelled = np.isin(np.flatnonzero(whole.diagonal() == 0), np.append(np.arange(c0), kept))
    moved = np.abs(vectors) @ rounding
    involved = np.abs(vectors * raw) >= np.maximum(INVOLVED * sizes, 4 * moved)[:, None]
    involved[sizes == 0] = vectors[sizes == 0] != 0
    leeway = np.maximum(INVOLVED * sizes, ROUNDED_ROW * moved)
    relations = vectors / np.maximum(leeway, 1e-100)[:, None]
    return relations, involved[modelled, :c0].any(axis=0)
