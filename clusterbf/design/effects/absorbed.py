"""The record of a fit's fixed effects, from which new rows get theirs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from clusterbf.design.effects.basis import equations
from clusterbf.design.effects.equations import Equations, indicators, starts, unsolved

_MOST_PASSES = 12
_MOST_ITERATED = 2 * 10**8
"""The fit's cells times the new rows' cells, where each of those takes a solve of its own."""


def combined(columns: Iterable[np.ndarray]) -> np.ndarray:
    """A code for each combination of these codes, numbered in the order of their first rows."""
    joint: Any = 0
    for codes in columns:
        joint = pd.factorize(joint * (int(codes.max(initial=0)) + 2) + codes.astype(np.int64) + 1)[
            0
        ]
    return np.asarray(joint)


@dataclass(frozen=True)
class Absorbed:
    """A factor is one of the `columns` of ids, or a product of several, given by position.

    A cell is a combination of ids that some row has. A factor's levels are numbered in the order of
    their first cells, and all the factors' levels follow each other.

    labels   by column, the names of its ids
    cells    (columns, cells) the ids of each cell
    weights  (cells) the total weight of its rows
    basis    (levels) flags those whose indicators are independent
    effects  (levels, c0 + c + 1) what each takes out of a row of [X0 X y], once that is known
    """

    columns: tuple[str, ...]
    factors: tuple[tuple[int, ...], ...]
    labels: tuple[tuple[str, ...], ...] = field(repr=False)
    cells: np.ndarray = field(compare=False, repr=False)
    weights: np.ndarray = field(compare=False, repr=False)
    basis: np.ndarray = field(compare=False, repr=False)
    effects: np.ndarray = field(compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """Without the caches."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def names(self) -> list[str]:
        return [":".join(self.columns[j] for j in factor) for factor in self.factors]

    @property
    def spent(self) -> int:
        """a, the rows that the factors use up: their rank less one."""
        return int(np.count_nonzero(self.basis)) - 1

    @cached_property
    def edges(self) -> np.ndarray:
        return starts(self._levels)

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        return [combined(self.cells[list(factor)]) for factor in self.factors]

    @cached_property
    def _design(self) -> csr_array:
        return indicators(self._levels, self.edges)

    @cached_property
    def _equations(self) -> Equations:
        return equations(self._design, self.edges, self.basis, self.weights)

    def take_out(self, design: csr_array, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Leaves the residuals in `columns`, and returns the effects.

        The residuals are fitted again until rounding is all that is left to take out.
        """
        effects = np.zeros((design.shape[1], columns.shape[1]))
        lengths, before = np.sqrt(weights @ columns**2), np.zeros(columns.shape[1])
        for _ in range(_MOST_PASSES):
            step = self._equations.solve(design.T @ (columns * weights[:, None]))
            fitted = design @ step
            effects += step
            columns -= fitted
            moved = np.sqrt(weights @ fitted**2)
            if (moved <= np.maximum(1e-14 * lengths, 1e-7 * before)).all():
                return effects
            before = moved
        raise unsolved()

    def levels_of(self, ids: np.ndarray) -> np.ndarray:
        """(factors, rows) from (columns, rows). −1 stands for what the fit never saw, in both."""
        count, both = self.cells.shape[1], np.hstack([self.cells, ids])
        levels = np.array([combined(both[list(factor)])[count:] for factor in self.factors])
        return np.where(levels < np.diff(self.edges)[:, None], levels, -1)

    def indicators(self, levels: Sequence[np.ndarray] | np.ndarray) -> csr_array:
        return indicators(list(levels), self.edges)

    def linked(self, rows: csr_array) -> np.ndarray:
        """Flags the rows of indicators in the span of the fit's, by two random null vectors."""
        if len(self.factors) == 1:
            return np.ones(rows.shape[0], bool)
        given = np.random.default_rng(0).normal(size=(self.edges[-1], 2))
        null = given - self.take_out(self._design, self.weights, self._design @ given)
        return np.asarray((np.abs(rows @ null) < 1e-5).all(axis=1))

    @property
    def most_leverages(self) -> float:
        """For how many cells at once `leverage` is within reach."""
        return np.inf if self._equations.dense else max(_MOST_ITERATED // len(self.weights), 10)

    def leverage(self, rows: csr_array) -> np.ndarray:
        """The variance of each row's effects, beyond that of the mean, in units of σ²."""
        return np.maximum(self._equations.leverage(rows) - 1 / self.weights.sum(), 0)
