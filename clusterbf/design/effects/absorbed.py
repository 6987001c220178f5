"""A fit's fixed effects: the within transformation of its columns, and the effects of new rows.

D is the sparse matrix of the factors' indicators, and W has the weights. A column x has the effects
a = (DᵀWD)⁻ DᵀWx, and its within transformation is x − Da.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from clusterbf.design.effects.basis import equations
from clusterbf.design.effects.equations import (
    NormalEquations,
    indicators,
    level_offsets,
    not_solvable,
)

_MAX_REFINEMENTS = 12
MAX_ITERATIVE_WORK = 2 * 10**8
"""The limit on the fit's cells times the new ones, where each of those takes an iterative solve."""


def interaction_codes(columns: Iterable[np.ndarray]) -> np.ndarray:
    """The interaction of factors: a code for each combination, in order of first occurrence."""
    joint: Any = 0
    for codes in columns:
        radix = int(codes.max(initial=0)) + 2
        joint = pd.factorize(joint * radix + codes.astype(np.int64) + 1)[0]
    return np.asarray(joint)


@dataclass(frozen=True)
class FixedEffects:
    """The fixed effects of a fit. A factor is one of the id `columns`, or an interaction of some.

    A *cell* is a combination of ids that some row has, so DᵀWD is a sum over the cells. A factor's
    levels are numbered in the order of their first cells, and the factors follow each other in D.

    factors  for each factor, the positions of its columns
    labels   for each column, the names of its ids
    cells    (columns, cells) the ids of each cell
    weights  (cells,) the total weight of its rows
    basis    (levels,) flags a basis of D's columns
    effects  (levels, c0 + c + 1) a for each column of [X0 X y], once it has been computed
    """

    columns: tuple[str, ...]
    factors: tuple[tuple[int, ...], ...]
    labels: tuple[tuple[str, ...], ...] = field(repr=False)
    cells: np.ndarray = field(compare=False, repr=False)
    weights: np.ndarray = field(compare=False, repr=False)
    basis: np.ndarray = field(compare=False, repr=False)
    effects: np.ndarray = field(compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """The fields, without the cached factorisations."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def names(self) -> list[str]:
        return [":".join(self.columns[j] for j in factor) for factor in self.factors]

    @property
    def absorbed_df(self) -> int:
        """The degrees of freedom that the effects take, beyond the intercept's: rank(D) − 1."""
        return int(np.count_nonzero(self.basis)) - 1

    @cached_property
    def edges(self) -> np.ndarray:
        """(factors + 1,) where each factor's levels start in D, and where the last end."""
        return level_offsets(self._levels)

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        return [interaction_codes(self.cells[list(factor)]) for factor in self.factors]

    @cached_property
    def _design(self) -> csr_array:
        return indicators(self._levels, self.edges)

    @cached_property
    def _equations(self) -> NormalEquations:
        return equations(self._design, self.edges, self.basis, self.weights)

    def partial_out(
        self, design: csr_array, weights: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Replaces `columns` (rows, k) by their residuals on D, and returns a (levels, k).

        `design` is D for these rows. Iterative refinement regresses the residuals on D again, until
        the step is at the level of rounding, or has shrunk by 10^7.
        """
        effects = np.zeros((design.shape[1], columns.shape[1]))
        lengths, before = np.sqrt(weights @ columns**2), np.zeros(columns.shape[1])
        for _ in range(_MAX_REFINEMENTS):
            step = self._equations.solve(design.T @ (columns * weights[:, None]))
            fitted = design @ step
            effects += step
            columns -= fitted
            moved = np.sqrt(weights @ fitted**2)
            if (moved <= np.maximum(1e-14 * lengths, 1e-7 * before)).all():
                return effects
            before = moved
        raise not_solvable()

    def levels_of(self, ids: np.ndarray) -> np.ndarray:
        """(factors, rows) the levels of `ids` (columns, rows). In both, −1 means unseen."""
        count, both = self.cells.shape[1], np.hstack([self.cells, ids])
        levels = np.array(
            [interaction_codes(both[list(factor)])[count:] for factor in self.factors]
        )
        return np.where(levels < np.diff(self.edges)[:, None], levels, -1)

    def indicators(self, levels: Sequence[np.ndarray] | np.ndarray) -> csr_array:
        """(rows, levels) D for rows with these levels, (factors, rows)."""
        return indicators(list(levels), self.edges)

    def linked(self, rows: csr_array) -> np.ndarray:
        """Flags the rows of indicators whose sum of effects is estimable.

        Those lie in the row space of the fit's D, which is tested against two random null vectors.
        """
        if len(self.factors) == 1:
            return np.ones(rows.shape[0], bool)
        given = np.random.default_rng(0).normal(size=(self.edges[-1], 2))
        null = given - self.partial_out(self._design, self.weights, self._design @ given)
        return np.asarray((np.abs(rows @ null) < 1e-5).all(axis=1))

    def explained_products(self, sums: csr_array) -> np.ndarray | None:
        """The cross-products of some columns' fits on D, from a row of DᵀWx for each.

        It is None if that would take iterative solves.
        """
        return self._equations.products(sums) if self._equations.dense else None

    @property
    def max_leverages(self) -> float:
        """For how many distinct cells one call of `leverage` is affordable."""
        return np.inf if self._equations.dense else max(MAX_ITERATIVE_WORK // len(self.weights), 10)

    def leverage(self, rows: csr_array) -> np.ndarray:
        """dᵀ(DᵀWD)⁻d − 1/Σw: the variance of a row's effects beyond the mean's, over σ²."""
        return np.maximum(self._equations.leverage(rows) - 1 / self.weights.sum(), 0)
