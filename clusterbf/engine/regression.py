"""From n rows to one triangle. Rows are read in blocks, so nothing of their size is copied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from clusterbf.data.design import Design
from clusterbf.engine.problem import EXACT_FIT, Regression
from clusterbf.engine.rank import (
    DEPENDENT,
    ROUNDING,
    dependencies,
    eliminate,
    for_any_order,
    null_vectors,
)
from clusterbf.errors import InputError

_INVOLVED = 1e-7
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class _Rows:
    """[X0 X y] in units of `unit`, less `centre`, times the roots of the weights.

    The units are powers of two and the centre is a multiple of the intercept, so this changes no
    fit. It keeps squares from overflowing, and an offset from costing digits.
    """

    design: Design
    unit: np.ndarray
    centre: np.ndarray

    @classmethod
    def of(cls, design: Design) -> "_Rows":
        parts = design.fixed, design.candidates, design.y[:, None]
        low = np.concatenate([part.min(axis=0) for part in parts])
        high = np.concatenate([part.max(axis=0) for part in parts])
        unit = np.ldexp(0.5, np.frexp(np.maximum(-low, high))[1])
        centre = np.zeros(len(unit))
        if design.intercept:
            means = np.concatenate([part.mean(axis=0) for part in parts])
            centre[1:] = (np.clip(means, low, high) / unit)[1:]
        return cls(design, unit, centre)

    def blocks(self) -> Iterator[np.ndarray]:
        design = self.design
        for start in range(0, len(design.y), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = np.column_stack([design.fixed[rows], design.candidates[rows], design.y[rows]])
            block = block / self.unit - self.centre
            yield block if design.weights is None else block * np.sqrt(design.weights[rows, None])

    def uncentred(self, rows: np.ndarray) -> np.ndarray:
        return rows + np.outer(rows[:, 0], self.centre[: rows.shape[1]])


def reduce_design(design: Design) -> Regression:
    """Projects X0 out, leaves out the columns that it explains, and factors the rest."""
    n, c0 = design.fixed.shape
    rows = _Rows.of(design)
    factor = np.zeros((0, len(rows.unit)))
    for block in rows.blocks():
        factor = np.asarray(np.linalg.qr(np.vstack([factor, block]), "r"))
    raw = np.linalg.norm(rows.uncentred(factor), axis=0)
    fixed, rest = eliminate(factor, DEPENDENT * raw[:c0])
    k0 = np.count_nonzero(fixed.diagonal())
    left = np.linalg.norm(rest, axis=0)
    spanning = fixed[fixed.diagonal() != 0]
    fit = _pseudo_inverse(spanning[:, :c0]) @ spanning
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
    relations, in_x0 = _relations(whole, c0, used[:-1], raw[:-1])
    weight = n if design.weights is None else design.weights.sum()
    root = _pseudo_inverse(rows.uncentred(spanning)[:, :c0]) / rows.unit[:c0, None]
    regression = Regression(
        n=n,
        k0=int(k0),
        lengths=(left * rows.unit)[used],
        triangle=triangle,
        thresholds=for_any_order(triangle[:-1, :-1], thresholds, int(n - k0)),
        effective_sizes=((left[used] / peak) ** 2)[:-1],
        kept=kept,
        fixed_fit=root @ rows.uncentred(spanning)[:, used] * rows.unit[used],
        fixed_root=root,
        relations=relations * np.sqrt(weight) / rows.unit[:-1],
        unidentified=in_x0,
    )
    return replace(regression, unidentified=np.append(in_x0, dependencies(regression).any(axis=0)))


def _check_response(
    design: Design, freedom: int, left: float, centred: float, raw: float, error: float
) -> None:
    if freedom < 1:
        raise InputError(
            f"There are too few rows ({len(design.y)}) for the intercept and the always terms to "
            "leave anything to explain. Add rows, or fix fewer terms."
        )
    if centred <= ROUNDING * raw:
        raise InputError(f"The response {design.response!r} is constant: choose another.")
    if left <= max(np.sqrt(EXACT_FIT) * centred, error):
        raise InputError(
            f"The terms in every model ({', '.join(design.fixed_names)}) fit the response "
            f"{design.response!r} exactly. Take its copy out of --always."
        )


def _pseudo_inverse(wide: np.ndarray) -> np.ndarray:
    """A right inverse of independent rows: Moore-Penrose once the columns have unit length."""
    lengths = np.linalg.norm(wide, axis=0)
    lengths[lengths == 0] = 1
    if len(wide) == len(lengths):
        return np.linalg.inv(wide)
    basis, triangle = np.linalg.qr((wide / lengths).T)
    return np.linalg.solve(triangle, basis.T).T / lengths[:, None]


def _relations(
    whole: np.ndarray, c0: int, kept: np.ndarray, raw: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The dependencies in the triangle of [X0 X], and which columns of X0 take part in one."""
    vectors = null_vectors(whole)
    sizes = np.abs(vectors) @ raw
    modelled = np.isin(np.flatnonzero(whole.diagonal() == 0), np.append(np.arange(c0), kept))
    involved = np.abs(vectors * raw) >= _INVOLVED * sizes[:, None]
    involved[sizes == 0] = vectors[sizes == 0] != 0
    relations = vectors / np.maximum(_INVOLVED * sizes, 1e-100)[:, None]
    return relations, involved[modelled, :c0].any(axis=0)
