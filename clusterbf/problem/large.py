"""From a design of very many columns to a Regression, in time and memory linear in them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack

from clusterbf.design.design import Design, Term
from clusterbf.problem import regression as sizes
from clusterbf.problem.rank import DEPENDENT, ROUNDING
from clusterbf.problem.reduction import INVOLVED, ROUNDED_ROW, Reduced, ScaledRows, reduce_design
from clusterbf.problem.regression import Regression
from clusterbf.problem.residuals import Residuals, residuals
from clusterbf.problem.ties import Ties
from clusterbf.problem.unrounding import EXPLAINED, FAR_BELOW

_ROUNDINGS_AT_ONCE = 256


def reduce_large(design: Design) -> Reduced:
    """As `reduce_design`, but with only the dependencies that `Ties` finds."""
    n, c, c0 = design.n, design.candidates.shape[1], len(design.fixed_names)
    bare = _with_only(design, np.zeros(0, int))
    fixed, restored, nearly = reduce_design(bare)
    found = residuals(design, ScaledRows.of(bare), fixed.k0)
    error = ROUNDING * np.maximum(found.raw, found.fixed_raw @ np.abs(found.fit))
    explained = (found.left <= np.maximum(DEPENDENT * found.raw, error))[:-1]
    rounding, standing = _rounded_into_x0(design, found, explained)
    kept = np.flatnonzero(~explained & (rounding == 0))
    identity = csr_array(eye_array(c))
    left_out, _ = _relations(design, found, identity[explained | (rounding > 0)], rounding)
    restored = restored or bool(rounding.any())
    if len(kept) <= sizes.MOST_PAIRED:
        few = _reduce_few(design, kept, left_out)
        return Reduced(few.regression, few.restored or restored, few.nearly)

    used = np.append(kept, c)
    left, factor = found.left[used], found.factor[:, : len(used)]
    for place in np.flatnonzero(used != np.arange(len(used))):
        factor[:, place] = found.factor[:, used[place]]
    factor /= left
    own, carried = ((length[used] / left)[:-1] for length in (DEPENDENT * found.raw, error))
    thresholds = np.maximum(own, carried.max())

    def products(columns: Sequence[int]) -> np.ndarray:
        at = list(columns)
        return _rounding_left(design, found, used[at]) / np.outer(left[at], left[at])

    names = [name for term in design.terms for name in term.columns]
    ties = Ties(factor, thresholds, [names[j] for j in kept], products)
    ties.find_copies()
    if found.triangular:
        ties.find_longer(n - fixed.k0)
    rounding[kept] = (ties.error * left)[:-1]
    vectors = ties.null_vectors()
    among, in_x0 = _relations(
        design, found, vectors @ diags_array(1 / left[:-1]) @ identity[kept], rounding
    )
    in_fixed = hstack([csr_array(fixed.relations), csr_array((len(fixed.relations), c))])
    regression = Regression(
        n=n,
        k0=fixed.k0,
        lengths=left * found.unit[used],
        factor=factor,
        thresholds=thresholds,
        effective_sizes=((left / found.peak[used]) ** 2)[:-1],
        kept=kept,
        fixed_fit=(found.fit * found.unit)[:, used],
        fixed_root=found.root,
        relations=csr_array(vstack([in_fixed, left_out, among])),
        unidentified=np.append(
            fixed.unidentified | in_x0, np.isin(np.arange(len(kept)), vectors.indices)
        ),
    )
    close = [tuple((c0 + kept[list(circuit)]).tolist()) for circuit in ties.nearly]
    return Reduced(regression, restored or bool(ties.error.any()), nearly + standing + close)


def _with_only(design: Design, kept: np.ndarray) -> Design:
    """A design that has these candidate columns, each as a term."""
    c0, names = len(design.fixed_names), [name for term in design.terms for name in term.columns]
    place = np.concatenate([np.arange(c0), c0 + kept, [c0 + len(names)]])
    return replace(
        design,
        terms=tuple(Term(names[j], (names[j],)) for j in kept),
        candidates=design.candidates[:, kept],
        rounding=lambda columns, weights: design.rounding(place[list(columns)].tolist(), weights),
        taken=None if design.taken is None else design.taken[place],
    )


def _reduce_few(design: Design, kept: np.ndarray, left_out: csr_array) -> Reduced:
    """Where X0 explains so many columns that the rest make a small problem."""
    c0 = len(design.fixed_names)
    few, restored, nearly = reduce_design(_with_only(design, kept))
    place, own = np.append(np.arange(c0), c0 + kept), csr_array(few.relations)
    own = csr_array((own.data, place[own.indices], own.indptr), (own.shape[0], left_out.shape[1]))
    regression = replace(few, kept=kept[few.kept], relations=csr_array(vstack([own, left_out])))
    return Reduced(regression, restored, [tuple(place[list(each)].tolist()) for each in nearly])


def _rounding_left(design: Design, found: Residuals, columns: np.ndarray) -> np.ndarray:
    """The cross-products of the rounding errors in what X0 leaves of these columns of [X y]."""
    c0, first = len(design.fixed_names), int(design.intercept)
    products = design.rounding([*range(first, c0), *(c0 + columns).tolist()], design.weights)
    parts = np.vstack([-found.fit[first:, columns], np.diag(1 / found.unit[columns])])
    return parts.T @ products @ parts


def _rounded_into_x0(
    design: Design, found: Residuals, explained: np.ndarray
) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """The length of the rounding that alone keeps a candidate apart from X0, or 0.

    Also gives the sets of columns of [X0 X] in which X0 nearly explains a candidate for real.
    """
    c0, left = len(design.fixed_names), found.left[:-1]
    close = np.flatnonzero(~explained & (FAR_BELOW * left < found.centred[:-1]))
    close = close[: len(close) * (c0 > design.intercept)]
    rounding, standing = np.zeros(len(left)), []
    for some in np.split(close, range(0, len(close), _ROUNDINGS_AT_ONCE))[1:]:
        expected = np.sqrt(np.maximum(_rounding_left(design, found, some).diagonal(), 0))
        rounding[some] = expected * (left[some] <= EXPLAINED * expected)
    for column in close[rounding[close] == 0].tolist():
        parts = np.abs(found.fit[:, column]) * found.fixed_centred > 10 * left[column]
        parts[: design.intercept] = False
        standing.append((*np.flatnonzero(parts).tolist(), c0 + column))
    return rounding, standing


def _relations(
    design: Design, found: Residuals, vectors: csr_array, rounding: np.ndarray
) -> tuple[csr_array, np.ndarray]:
    """From combinations of candidates that X0 explains: the relations, and X0's columns in them."""
    in_x0 = -(vectors @ found.fit[:, :-1].T)
    lengths = abs(vectors) @ found.raw[:-1] + np.abs(in_x0) @ found.fixed_raw
    moved = abs(vectors) @ rounding
    involved = np.abs(in_x0 * found.fixed_raw) > np.maximum(INVOLVED * lengths, 4 * moved)[:, None]
    leeway = np.maximum(np.maximum(INVOLVED * lengths, ROUNDED_ROW * moved), 1e-100)
    weight = len(design.y) if design.weights is None else design.weights.sum()
    whole = csr_array(hstack([csr_array(in_x0), vectors @ diags_array(1 / found.unit[:-1])]))
    whole.data *= np.repeat(np.sqrt(weight) / leeway, np.diff(whole.indptr))
    return whole, involved.any(axis=0)
