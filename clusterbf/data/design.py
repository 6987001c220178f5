"""The numbers that a table and a formula come to."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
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
    `candidates` holds the terms' columns, in the order of `terms`. `weights` are positive.
    `coding` is JSON from which `encode` makes the same columns for new rows.
    """

    formula: str
    response: str
    y: np.ndarray
    intercept: bool
    fixed_names: tuple[str, ...]
    fixed: np.ndarray
    terms: tuple[Term, ...]
    candidates: np.ndarray
    weights: np.ndarray | None
    coding: str
    notes: tuple[str, ...]
