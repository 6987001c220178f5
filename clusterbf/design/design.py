"""The response and the design matrix of an analysis, before any reduction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clusterbf.design.coding import Coding
from clusterbf.design.lazy_matrix import LazyMatrix


@dataclass(frozen=True, slots=True)
class Term:
    """A candidate: one column, or several that enter and leave a model together.

    parents   the positions, among the candidates, of its main effects
    anchored  whether one of its main effects is an `always` term
    """

    name: str
    columns: tuple[str, ...]
    parents: tuple[int, ...] = ()
    anchored: bool = False


@dataclass(frozen=True)
class Design:
    """The model y = X0 α + X β + ε on the rows used. Arrays are finite float64, and unweighted.

    y                 (rows,) the response. If binomial, it counts the `event`, in the row's
                      `trials` or in one
    fixed             (rows, c0) X0: the intercept first, if any, and then the `always` columns
    candidates        (rows, c) X: the columns of `terms`, in their order
    weights           (rows,) positive
    offset            (rows,) added to the linear predictor
    times             (rows, 2) for survival times, the interval (start, stop] in which the row
                      is at risk. `y` is then 1 for an event at its end
    strata            (rows,) each row's position among the levels of `coding.strata`
    coding            makes the same columns for new rows
    rounding          `Rounding.products`: the cross-products of the storage errors in [X0 X y]
    always_products   whether an `always` term has main effects, and so is subject to heredity
    levels            for each factor of the fixed effects, (rows,) each row's level
    clusters          (rows,) each row's cluster, numbered from 0, under --vcov cluster(COLUMN)
    positions         (rows,) each row's place in the table of a formula

    The within transformation, which removes the fixed effects, sets two more:

    original_norms    (c0 + c + 1,) the norm that each column of [X0 X y] had before, which
                      sets its rounding error
    absorbed_columns  the positions of the columns that the fixed effects explain wholly
    """

    formula: str
    response: str
    y: np.ndarray
    intercept: bool
    fixed_names: tuple[str, ...]
    fixed: np.ndarray
    terms: tuple[Term, ...]
    candidates: np.ndarray | LazyMatrix
    weights: np.ndarray | None
    coding: Coding
    notes: tuple[str, ...]
    rounding: Callable[[Sequence[int], np.ndarray | None], np.ndarray]
    always_products: bool = False
    levels: tuple[np.ndarray, ...] = ()
    original_norms: np.ndarray | None = None
    absorbed_columns: tuple[int, ...] = ()
    trials: np.ndarray | None = None
    event: str = ""
    offset: np.ndarray | None = None
    times: np.ndarray | None = None
    strata: np.ndarray | None = None
    clusters: np.ndarray | None = None
    positions: np.ndarray | None = None

    @property
    def n(self) -> int:
        """The sample size of the analysis: the rows, less the fixed effects' degrees of freedom."""
        return len(self.y) - self.coding.absorbed_df
