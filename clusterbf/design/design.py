"""The numbers that a table and a formula come to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clusterbf.design.formula.coding import Coding
from clusterbf.io.wide import Gathered


@dataclass(frozen=True, slots=True)
class Term:
    """A candidate: one column, or several that enter and leave together.

    `parents` are the positions, among the candidates, of its main effects. `anchored` says that
    one of its main effects is an `always` term.
    """

    name: str
    columns: tuple[str, ...]
    parents: tuple[int, ...] = ()
    anchored: bool = False


@dataclass(frozen=True)
class Design:
    """Finite float64 arrays with one row for each row used; weights are not yet applied.

    `fixed` is X0: the intercept first, if there is one, and then the `always` columns.
    `candidates` holds the terms' columns, in the order of `terms`: very many stay in the table
    until they are asked for. `weights` are positive.
    From `coding`, `encode` makes the same columns for new rows.
    `rounding` gives the weighted cross-products of the errors that storing the table left in some
    columns of [X0 X y].
    `always_products` says that an `always` term has main effects, and so is subject to heredity.
    `levels` has each absorbed factor's level in each row. Once their effects are taken out, `taken`
    has the length that each column of [X0 X y] had, which sets its rounding error, and
    `absorbed_columns` are those of which nothing is left.
    A binomial `y` counts the `event`, among the row's `trials` or in one.
    """

    formula: str
    response: str
    y: np.ndarray
    intercept: bool
    fixed_names: tuple[str, ...]
    fixed: np.ndarray
    terms: tuple[Term, ...]
    candidates: np.ndarray | Gathered
    weights: np.ndarray | None
    coding: Coding
    notes: tuple[str, ...]
    rounding: Callable[[Sequence[int], np.ndarray | None], np.ndarray]
    always_products: bool = False
    levels: tuple[np.ndarray, ...] = ()
    taken: np.ndarray | None = None
    absorbed_columns: tuple[int, ...] = ()
    trials: np.ndarray | None = None
    event: str = ""
    offset: np.ndarray | None = None

    @property
    def n(self) -> int:
        """The rows that the analysis counts: those that the fixed effects leave."""
        return len(self.y) - self.coding.spent
