"""The coding of terms as columns, the same for the rows of the fit and for new ones.

A factor of L levels has L − 1 sum-to-zero contrasts (R's `contr.sum`): the indicator of each level
less that of the last. Their span, and so every Bayes factor, is the same for any order of the
levels, in interactions too. Where the term lacks its margin, the factor has all L indicators. An
interaction's columns are the row-wise products of its variables' columns, the last varying fastest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, compress, product
from math import prod
from operator import index
from typing import TYPE_CHECKING

import numpy as np

from clusterbf._util.machine import fits_in_memory
from clusterbf._util.messages import listed
from clusterbf.design.formula.evaluate import SelectedRows, evaluate, not_finite
from clusterbf.design.formula.functions import FUNCTIONS, State
from clusterbf.design.formula.syntax import Column, Expression, parse_expression
from clusterbf.design.formula.values import Factor, NotFiniteError, finite
from clusterbf.design.lazy_matrix import LazyMatrix
from clusterbf.design.limits import MAX_CANDIDATE_COLUMNS, MAX_TERM_COLUMNS
from clusterbf.errors import InputError
from clusterbf.io.columns import not_numbers
from clusterbf.io.wide import is_wide, screen_columns

if TYPE_CHECKING:
    from clusterbf.design.effects.absorbed import FixedEffects

CodedTerm = list[tuple[int, bool]]
"""A term: each variable's position, and whether a factor takes contrasts or all its indicators."""


@dataclass(slots=True)
class Variable:
    """A factor with `levels`, or else `width` numeric columns.

    `name` is a column of the table if `plain`, and otherwise the text of an expression, whose
    stateful transforms have their `states` here.
    """

    name: str
    plain: bool = True
    levels: list[str] | None = None
    width: int = 1
    states: list[State] = field(default_factory=list)

    @property
    def expression(self) -> Expression:
        return Column(self.name) if self.plain else parse_expression(self.name)

    def column_names(self, contrasts: bool) -> list[str]:
        if self.levels is not None:
            named = self.levels[:-1] if contrasts else self.levels
            return [f"{self.name}[{level}]" for level in named] or [self.name]
        if self.width == 1:
            return [self.name]
        return [f"{self.name}[{j + 1}]" for j in range(self.width)]

    def columns(self, rows: SelectedRows, contrasts: bool) -> np.ndarray:
        """(rows, k) the numbers, or a factor's contrasts or indicators."""
        if self.levels is None:
            value = evaluate(self.expression, self.name, rows, self.states)
            if isinstance(value, Factor):
                raise not_numbers(rows.table[value.column])
            return value.reshape(len(rows), self.width)
        codes = self.codes(rows)[:, None]
        if not contrasts:
            return codes == np.arange(len(self.levels))
        last = len(self.levels) - 1
        return (codes == np.arange(max(last, 1))).astype(np.int8) - (codes == last)

    def codes(self, rows: SelectedRows) -> np.ndarray:
        """(rows,) of a factor: each row's position among the `levels`."""
        labels = FUNCTIONS["factor"](evaluate(self.expression, self.name, rows, self.states))
        levels = self.levels or []
        codes = labels.reordered(levels).codes
        if (codes < 0).any():
            first = int(codes.argmin())
            raise InputError(
                f"{self.name} has the level {labels.levels[labels.codes[first]]!r} in "
                f"{rows.where(first)}, which the fit never saw. Its levels are {listed(levels)}."
            )
        return codes


@dataclass
class Coding:
    """All that is needed to make a design's columns from a table.

    fixed          the `always` terms, without the intercept
    candidates     the candidates, with a group as its members
    text           the columns that held text, which a file of new rows must keep as text
    order          the names of the columns, in a fit from arrays
    weights        the column or expression of the weights, or ""
    weight_states  the states of that expression
    missing        the fit's codes for missing values
    labels         for each column with value labels, the stored number of each level
    absorbed       the fixed effects
    strata         the factor whose levels each have their own baseline hazard
    clusters       the column of the clusters' ids, or "". New rows don't need it
    """

    intercept: bool
    variables: list[Variable]
    fixed: list[CodedTerm]
    candidates: list[CodedTerm]
    text: list[str] = field(default_factory=list)
    order: list[str] | None = None
    weights: str = ""
    weight_states: list[State] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    labels: dict[str, dict[str, float]] = field(default_factory=dict)
    absorbed: "FixedEffects | None" = None
    offsets: list[Variable] = field(default_factory=list)
    strata: Variable | None = None
    clusters: str = ""

    @property
    def absorbed_df(self) -> int:
        """The degrees of freedom that the fixed effects take, beyond the intercept's."""
        return self.absorbed.absorbed_df if self.absorbed else 0

    @property
    def absorb(self) -> str:
        """The factors of the fixed effects, as in `firm + year`."""
        return " + ".join(self.absorbed.names) if self.absorbed else ""

    def check(self) -> None:
        """Raises ValueError, TypeError or LookupError for sizes and positions that no fit has."""
        for variable in self.variables:
            if index(variable.width) not in range(1, MAX_TERM_COLUMNS + 1):
                raise ValueError(f"a width of {variable.width}")
        for position, _ in chain(*self.fixed, *self.candidates):
            if position not in range(len(self.variables)):
                raise IndexError(f"no variable at position {position}")
        self.check_size(1)

    def width(self, coded: CodedTerm) -> int:
        """The number of the term's columns."""
        return prod(len(self.variables[i].column_names(contrasts)) for i, contrasts in coded)

    def name(self, coded: CodedTerm) -> str:
        return ":".join(self.variables[i].name for i, _ in coded)

    def column_names(self, coded: CodedTerm) -> tuple[str, ...]:
        if not coded:
            taken = any(variable.name == "Intercept" for variable in self.variables)
            return ("(Intercept)" if taken else "Intercept",)
        names = [self.variables[i].column_names(contrasts) for i, contrasts in coded]
        return tuple(":".join(parts) for parts in product(*names))

    @property
    def fixed_terms(self) -> list[CodedTerm]:
        """The terms of X0. The intercept is the product of no variables."""
        return [[], *self.fixed] if self.intercept else self.fixed

    def matrices(self, rows: SelectedRows) -> tuple[np.ndarray, np.ndarray | LazyMatrix]:
        """X0 (rows, c0) and X (rows, c). The X of very many candidates is lazy."""
        self.check_size(len(rows))
        make = self._lazy_matrix if is_wide(len(self.candidates)) else self._matrix
        return self._matrix(self.fixed_terms, rows), make(self.candidates, rows)

    def offset(self, rows: SelectedRows) -> np.ndarray:
        """(rows,) the sum of the offsets."""
        return sum((each.columns(rows, False)[:, 0] for each in self.offsets), np.zeros(len(rows)))

    def stratum(self, rows: SelectedRows) -> np.ndarray:
        """(rows,) each row's stratum, which is 0 where there are none."""
        return self.strata.codes(rows) if self.strata else np.zeros(len(rows), np.int32)

    @property
    def every_variable(self) -> list[Variable]:
        """Those of the terms, the offsets and the strata."""
        return [*self.variables, *self.offsets, *([self.strata] if self.strata else [])]

    def check_size(self, rows: int) -> None:
        """Refuses a design of so many rows whose columns pass a limit, or don't fit in memory."""
        coded_terms = self.fixed + self.candidates
        widths = list(map(self.width, coded_terms))
        fixed, total = sum(widths[: len(self.fixed)]), sum(widths)
        if max(widths, default=0) > MAX_TERM_COLUMNS:
            excess = f"and the limit is {MAX_TERM_COLUMNS:,} for one term"
        elif fixed > MAX_TERM_COLUMNS:
            excess = f"and the limit is {MAX_TERM_COLUMNS:,} for the always terms"
            coded_terms = self.fixed
        elif total - fixed > MAX_CANDIDATE_COLUMNS:
            excess = f"and the limit is {MAX_CANDIDATE_COLUMNS:,} for the candidates"
        elif not fits_in_memory(8 * rows * total):
            excess = f"and {rows:,} rows of them don't fit in memory"
        else:
            return
        widest = max(coded_terms, key=self.width)
        raise InputError(
            f"The terms come to {total:,} columns, {excess}. The widest is {self.name(widest)}, "
            f"with {self.width(widest):,}. Leave terms out, or merge levels. Fixed "
            "effects go in --absorb."
        )

    def _lazy_matrix(self, coded_terms: list[CodedTerm], rows: SelectedRows) -> LazyMatrix:
        def name(coded: CodedTerm) -> str | None:
            variable = self.variables[coded[0][0]]
            plain = variable.plain and variable.levels is None and variable.width == 1
            return variable.name if plain and len(coded) == 1 else None

        table, names = rows.table, list(map(name, coded_terms))
        unusual = set(
            screen_columns(table, filter(None, names), lambda block: np.isinf(block).any(0))
        )
        computed = np.array([each is None or each in unusual for each in names])
        others = list(compress(coded_terms, computed))
        widths, source = np.ones(len(coded_terms), int), np.full(len(coded_terms), -1)
        widths[computed] = list(map(self.width, others))
        source[~computed] = table.columns.get_indexer(list(compress(names, ~computed)))
        source = np.repeat(source, widths)
        source[source < 0] = ~np.arange(widths[computed].sum())
        return LazyMatrix(table, rows.positions, self._matrix(others, rows), source)

    def _matrix(self, coded_terms: list[CodedTerm], rows: SelectedRows) -> np.ndarray:
        matrix = np.ones((len(rows), sum(map(self.width, coded_terms))), order="F")
        columns: Iterator[np.ndarray] = iter(matrix.T)

        def block(i: int, contrasts: bool) -> np.ndarray:
            return self.variables[i].columns(rows, contrasts).T

        of_products = cache(block) if is_wide(len(coded_terms)) else block
        for coded in coded_terms:
            blocks = [(of_products if len(coded) > 1 else block)(*each) for each in coded]
            for parts, column in zip(product(*blocks), columns, strict=False):
                with np.errstate(all="ignore"):
                    for part in parts:
                        column *= part
                try:
                    finite(column)
                except NotFiniteError as error:
                    raise not_finite(self.name(coded), rows, error) from None
        return matrix
