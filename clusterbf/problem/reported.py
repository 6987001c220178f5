"""The coefficients that users see, as a sparse linear map of those of the fitted columns.

Models take sum-to-zero contrasts, so that none depends on the order of a factor's levels. Their
coefficients are reported against each factor's first level, as R's `lm` reports them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array

from clusterbf.design.design import Design
from clusterbf.design.reference import against_reference
from clusterbf.io.wide import column_blocks
from clusterbf.models import Models
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.column_limit import can_saturate
from clusterbf.problem.rank import short_dependencies
from clusterbf.problem.reduction import candidate_names
from clusterbf.problem.regression import Regression

ALWAYS = -1
"""The source of a coefficient that is in every model."""
_NO_SETS = Models.of([])


@dataclass(frozen=True, eq=False)
class ReportedCoefficients:
    """Coefficient `rows[i]` gets `values[i]` times that of `columns[i]`, with X0's columns first.

    A coefficient is in a model if its `source` is: ALWAYS, the position of a term, or p + s for
    any term of `sets[s]`. A product adds to its margins' coefficients, which makes such sets.
    One is `identified` unless a linear dependency among the columns leaves it undetermined.
    """

    names: tuple[str, ...]
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    source: np.ndarray
    sets: Models
    identified: np.ndarray

    @classmethod
    def as_fitted(cls, names: Sequence[str], owners: np.ndarray, unidentified: np.ndarray) -> Self:
        """The identity map, for a design with no factors. `owners` has each candidate's term."""
        same = np.arange(len(names))
        source = np.concatenate([np.full(len(names) - len(owners), ALWAYS), owners])
        return cls(tuple(names), same, same, np.ones(len(same)), source, _NO_SETS, ~unidentified)

    def inclusion(self, by_term: np.ndarray, by_set: np.ndarray, always: float = 1) -> np.ndarray:
        """Each coefficient's value along the last axis, from those of the terms and the sets."""
        certain = np.full((*by_term.shape[:-1], 1), always)
        return np.concatenate([by_term, by_set, certain], axis=-1)[..., self.source]

    def without_intercept(self) -> Self:
        """The map with its first coefficient left out."""
        own = self.rows > 0
        return replace(
            self,
            names=self.names[1:],
            rows=self.rows[own] - 1,
            columns=self.columns[own],
            values=self.values[own],
            source=self.source[1:],
            identified=self.identified[1:],
        )

    def of(self, fitted: np.ndarray) -> np.ndarray:
        """From rows for the fitted columns to rows for the reported coefficients."""
        return np.asarray(self._matrix @ fitted[: self._matrix.shape[1]])

    @cached_property
    def _matrix(self) -> csr_array:
        shape = len(self.names), self.columns.max() + 1
        return csr_array((self.values, (self.rows, self.columns)), shape)


def reported_coefficients(
    design: Design, regression: Regression, owners: np.ndarray, space: ModelSpace
) -> ReportedCoefficients:
    """The map for a design. `owners` has the term of each candidate column that is fitted."""
    c0 = len(design.fixed_names)
    fitted = np.append(np.arange(c0), c0 + regression.kept)
    dependent = _dependent_in_some_model(regression, c0, space)
    # Then long dependencies, which are not searched for, involve every column.
    all_dependent = (
        regression.large and not space.max_columns and can_saturate(design, regression, space)
    )
    if not any(variable.levels for variable in design.coding.variables):
        every = [*design.fixed_names, *candidate_names(design)]
        return ReportedCoefficients.as_fitted(
            [every[j] for j in fitted.tolist()], owners, dependent | all_dependent
        )
    names, matrix = against_reference(design.coding)
    matrix = matrix[:, fitted]
    shown = np.flatnonzero((np.diff(matrix.indptr) > 0) | (np.arange(len(names)) < c0))
    matrix = matrix[shown].sorted_indices()
    source, sets = _sources(matrix, c0, owners, space)
    entries, term = matrix.tocoo(), _terms_of_columns(design)
    left_out = ~np.isin(term[shown], term[fitted]) | (np.diff(matrix.indptr) == 0)
    undetermined = _undetermined(design, regression, matrix, fitted, dependent) | all_dependent
    return ReportedCoefficients(
        names=tuple(names[row] for row in shown),
        rows=entries.row.astype(np.int64),
        columns=entries.col.astype(np.int64),
        values=entries.data,
        source=source,
        sets=sets,
        identified=~(undetermined | left_out),
    )


def _dependent_in_some_model(regression: Regression, c0: int, space: ModelSpace) -> np.ndarray:
    """(c0 + c) flags for the columns in a dependency that the limit on columns leaves possible."""
    dependent = regression.unidentified.copy()
    if space.max_columns is not None:
        dependent[c0:] = False
        for columns in short_dependencies(regression, space.max_columns):
            dependent[c0 + columns] = True
        dependent[:c0] &= regression.dependent_fixed or dependent[c0:].any()
    return dependent


def _sources(
    matrix: csr_array, c0: int, owners: np.ndarray, space: ModelSpace
) -> tuple[np.ndarray, Models]:
    """`source` and `sets`, from the terms whose columns each coefficient draws on."""
    sets: dict[tuple[int, ...], int] = {}
    source = np.full(matrix.shape[0], ALWAYS, np.int64)
    of_entries = np.append(np.full(c0, ALWAYS), owners)[matrix.indices].tolist()
    for row, (start, end) in enumerate(pairwise(matrix.indptr[c0:].tolist()), c0):
        terms = set(of_entries[start:end])
        if ALWAYS in terms:
            continue
        # Under strong heredity, a product adds nothing to the models that hold its main effect.
        deciding = [j for j in sorted(terms) if not (space.strong and terms & {*space.needs[j]})]
        if len(deciding) == 1:
            source[row] = deciding[0]
        else:
            source[row] = space.p + sets.setdefault(tuple(deciding), len(sets))
    return source, Models.of(list(sets))


def _terms_of_columns(design: Design) -> np.ndarray:
    """The term of each column of [X0 X], with X0 as one. A group's members count apart."""
    widths = [len(design.fixed_names), *map(design.coding.width, design.coding.candidates)]
    return np.repeat(np.arange(len(widths)), widths)


def _undetermined(
    design: Design,
    regression: Regression,
    matrix: csr_array,
    fitted: np.ndarray,
    dependent: np.ndarray,
) -> np.ndarray:
    """Flags the coefficients that change along a null vector of the `dependent` fitted columns.

    An empty cell of two factors involves all their sum-to-zero columns, but few coefficients.
    """
    if not dependent.any():
        return np.zeros(matrix.shape[0], bool)
    relations = csr_array(regression.relations)
    left_out = np.delete(np.arange(relations.shape[1]), fitted)
    among_fitted = np.diff(relations[:, left_out].indptr) == 0
    relations = relations[among_fitted][:, fitted] @ diags_array(dependent.astype(float))
    n, c = design.candidates.shape
    parts = chain([design.fixed], (design.candidates[:, at] for at in column_blocks(c, n)))
    sizes = np.concatenate([np.abs(part).mean(axis=0) for part in parts])
    size, entries = np.zeros(matrix.shape[0]), matrix.tocoo()
    np.maximum.at(size, entries.row, np.where(sizes > 0, sizes, 1)[fitted][entries.col])
    moved = (relations @ matrix.T).tocoo()
    return np.isin(np.arange(len(size)), moved.col[np.abs(moved.data) * size[moved.col] > 1e-2])
