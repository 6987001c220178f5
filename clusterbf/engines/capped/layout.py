"""A plan laid out as the kernel's arrays, and the working memory of one thread."""

from collections.abc import Iterable, Sequence

import numpy as np

from clusterbf.engines.capped.plan import CappedPlan
from clusterbf.engines.common.sizes import most_columns
from clusterbf.kernel.capped import arrays, dilution
from clusterbf.kernel.capped.arrays import STRIP_LENGTH, CappedScratch, ModelHeaps, Terms
from clusterbf.kernel.common.arrays import Weights
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.loading import load_stage
from clusterbf.kernel.common.memory import in_lanes
from clusterbf.problem.rank import exact_q

_Q_ERROR_TIMES_ROWS = 2e6
"""Sets the relative error of a Q from Cholesky updates, in units of ε.

log B is then good to about 1e-10 up to n = 10^4, and beyond that to n·1e-14.
"""
_MIN_Q_ERROR, _MAX_Q_ERROR = 256, 1e4
_PIVOT_ERROR, _STRICT_PIVOT_ERROR = 1e8, 1e4
"""The relative error of a pivot, in units of ε: for Q alone, and where the pivot itself is used."""
_GRAM_ROWS_AT_ONCE = 64


def ragged(order: np.ndarray, lists: Iterable[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Lists of terms, as indices into `order`: where each list starts, and all of them in a row."""
    lists = list(lists)
    members = np.array([term for each in lists for term in each], np.int64)
    return np.cumsum([0, *map(len, lists)]), np.argsort(order)[members]


def build_terms(plan: CappedPlan) -> Terms:
    """The regression and the constraints, with the terms in the plan's order."""
    problem, order = plan.problem, np.array(plan.order)
    regression, space, widths = problem.regression, problem.space, problem.widths[order]
    factor = regression.factor if regression.large else regression.factor[regression.factor.any(1)]
    vectors = np.require(factor.T, requirements=["C", "W"])
    source = np.argsort(np.argsort(order)[problem.owners], kind="stable")
    run_ends = np.append(np.flatnonzero(np.diff(widths)) + 1, problem.p)
    first_need, needs = ragged(order, (space.needs[term] for term in order.tolist()))
    first_rival, rivals = ragged(order, (space.rivals[term] for term in order.tolist()))
    return Terms(
        vectors=vectors,
        source=source,
        min_pivot=regression.thresholds[source] ** 2,
        squares=np.einsum("jr,jr->j", vectors, vectors)[source],
        crosses=(vectors @ vectors[-1])[source],
        tied=regression.unidentified[-len(source) :][source].astype(float),
        edge=np.append(0, widths.cumsum()),
        run_end=np.repeat(run_ends, np.diff(run_ends, prepend=0)),
        user=order,
        first_need=first_need,
        needs=needs,
        first_rival=first_rival,
        rivals=rivals,
        effective=np.bincount(problem.owners, regression.effective_sizes)[order],
        strong=int(space.strong),
        max_size=space.max_size,
        max_columns=space.binding_columns or 0,
        residual_df=problem.residual_df,
        exact_fit=exact_q(regression),
        max_q_error=float(
            np.clip(_Q_ERROR_TIMES_ROWS / problem.residual_df, _MIN_Q_ERROR, _MAX_Q_ERROR)
        ),
        max_pivot_error=_STRICT_PIVOT_ERROR if problem.dilution else _PIVOT_ERROR,
        dilution=problem.dilution.power if problem.dilution else 0.0,
        dilute=load_stage(dilution.dilute) if problem.dilution else 0,
    )


def for_averaging(terms: Terms) -> Terms:
    """With a stricter limit on pivots, whose errors reach the coefficients more than Q."""
    return terms._replace(max_pivot_error=_STRICT_PIVOT_ERROR)


def gram_rows(terms: Terms, first: int, last: int) -> np.ndarray:
    """The rows `first` to `last` − 1 of VᵀV in the plan's order, up to the last one's diagonal."""
    gram = np.empty((last - first, last))
    for start in range(first, last, _GRAM_ROWS_AT_ONCE):
        rows = terms.vectors[terms.source[start : min(start + _GRAM_ROWS_AT_ONCE, last)]]
        gram[start - first :][: len(rows)] = (rows @ terms.vectors.T)[:, terms.source[:last]]
    return gram


def new_heaps(threshold: np.ndarray, capacity: int, cap: int) -> ModelHeaps:
    """Empty heaps for models of up to `cap` terms, one for each pair's threshold."""
    pairs = len(threshold)
    return ModelHeaps(
        filled=np.zeros(pairs, np.int64),
        threshold=np.array(threshold, float),
        score=np.empty((pairs, capacity)),
        slot=np.tile(np.arange(capacity + 1), (pairs, 1)),
        fits=np.empty((pairs, capacity + 1, 2)),
        models=np.empty((pairs, capacity + 1, cap + 1), np.int64),
    )


def new_scratch(plan: CappedPlan, terms: Terms, weights: Weights, averaging: bool) -> CappedScratch:
    problem, depths, rows = plan.problem, plan.tail + 1, terms.vectors.shape[1]
    levels = most_columns(problem, plan.longest) + most_columns(problem, plan.tail)
    span = int(np.diff(terms.edge[plan.tiles]).max()) * (plan.tail > 0)
    by_size = len(weights.plain), terms.max_size + 1
    step_rows, square = arrays.MULTIPLES + levels, levels**2 * averaging
    if plan.tail > 1:
        span = len(terms.source)
    return CappedScratch(
        span=span,
        step_rows=step_rows,
        state=np.zeros(arrays.BUILT + 1, np.int64),
        path=np.zeros((depths, arrays.PATH_COLUMNS), np.int64),
        holds=np.zeros(problem.p, np.int64),
        column=np.zeros((levels, WIDTH), np.int64),
        head=in_lanes(arrays.LOG_ODDS + by_size[0]),
        nodes=in_lanes(depths * arrays.NODE_ROWS),
        steps=in_lanes(levels * step_rows + 1),
        products=in_lanes(levels * span),
        squares=in_lanes(depths * span),
        crosses=in_lanes(depths * span),
        errors=in_lanes(depths * span),
        row=np.zeros(len(terms.source)),
        basis=in_lanes(levels * rows),
        residuals=in_lanes((levels + 1) * rows),
        q=in_lanes(STRIP_LENGTH),
        rank=in_lanes(STRIP_LENGTH),
        point=in_lanes(STRIP_LENGTH),
        dilation=in_lanes(STRIP_LENGTH),
        dilution=in_lanes(STRIP_LENGTH + 1),
        log_bayes=in_lanes(STRIP_LENGTH),
        log_weight=in_lanes(STRIP_LENGTH),
        weight=in_lanes(STRIP_LENGTH + 1),
        totals=np.zeros(STRIP_LENGTH),
        shrinkage=in_lanes(2 * averaging),
        scale=np.full(by_size, -np.inf),
        by_lane=in_lanes(by_size[0] * by_size[1]),
        saturated=np.zeros(by_size),
        by_term=np.zeros((*by_size, min(span, problem.p))),
        q_threshold=np.full((*by_size, weights.window.shape[2]), np.inf),
        rate=np.zeros((len(weights.channel), by_size[1])),
        model=np.zeros(by_size[1], np.int64),
        roots=in_lanes(square),
        nulls=in_lanes(square),
        within=in_lanes(square),
        estimate=in_lanes(levels),
        listed=np.zeros(2 * levels, np.int64),
        shifts=np.zeros(2 * levels),
    )
