"""The rounding errors that storing a table left in a design's columns, to first order.

A column that was saved with a few decimals, or in single precision, lies on a grid of spacing h,
and its errors are taken as uniform, with sd h/√12. They are propagated to the design's columns by
finite differences: the table's column is moved by that sd, and the terms are evaluated again.
`problem/` uses the result to tell a dependency that rounding has blurred from a real difference.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from clusterbf.design.coding import CodedTerm, Coding, Variable
from clusterbf.design.formula.evaluate import SelectedRows
from clusterbf.design.formula.syntax import columns_in
from clusterbf.errors import InputError
from clusterbf.io.columns import is_numeric

_MIN_DIGITS = 6
"""With fewer, rounding can't be told from real data, and a column is taken as it stands."""
_SAMPLE_SIZE = 1000
_MAX_CHANGE = 1e-2
"""A change of more than this share of a column's sd is a discontinuity, as in floor(x)."""

_Term = Sequence[tuple[Variable, bool]]
"""A term's variables, and whether each takes contrasts."""


def spacing(values: np.ndarray) -> np.ndarray:
    """(rows,) h: the gap between each value and the next that its column could hold, or 0.

    The format is inferred from the digits of a sample: fixed decimals, fixed significant digits, or
    float32. 0 means that the values are taken as exact.
    """
    size = np.abs(values)
    nonzero = size[size > 0]
    sample = np.unique(nonzero[:: len(nonzero) // _SAMPLE_SIZE + 1])
    with np.errstate(over="ignore", invalid="ignore"):
        single = sample.astype(np.float32).astype(float)
        in_single = np.nan_to_num(np.spacing(size.astype(np.float32)).astype(float))
    if not (values % 1).any():
        return in_single * (size > 2**24) * np.array_equal(single, sample)
    written = [Decimal(f"{value:.15g}").normalize() for value in sample.tolist()]
    digits = np.array([len(each.as_tuple().digits) for each in written])
    last = np.array([each.adjusted() for each in written]) - digits + 1
    if digits.max() < _MIN_DIGITS:
        return np.zeros(len(values))
    # Whichever was fixed, the significant digits or the decimals, the other gives less.
    first = np.floor(np.log10(np.maximum(size, nonzero.min())))
    in_decimal = 10.0 ** np.maximum(first - digits.max() + 1, last.min())
    was_single = np.all(np.abs(single - sample) <= 0.501 * 10.0**last)
    return np.maximum(in_decimal, in_single * was_single) * (size > 0)


@dataclass(frozen=True)
class Rounding:
    """The errors in the columns of `coding` and in the `response`, on these rows."""

    coding: Coding
    response: Variable | None
    rows: SelectedRows

    def products(self, columns: Sequence[int], weights: np.ndarray | None) -> np.ndarray:
        """(k, k) the expected weighted cross-products of the errors in k columns of [X0 X y].

        Errors in different columns of the table are independent. Design columns that are made from
        the same one share its errors, which may cancel.
        """
        wanted = list(map(self._column, columns))
        users = defaultdict(list)
        for i, (term, _) in enumerate(wanted):
            for name in _numeric_sources(term):
                users[name].append(i)
        products = np.zeros((len(wanted),) * 2)
        for name, at in sorted(users.items()):
            if is_numeric(self.rows.table[name]):
                perturbed = self._perturbed(
                    name, {other for i in at for other in _numeric_sources(wanted[i][0])}
                )
                errors = np.array([self._error(*wanted[i], perturbed) for i in at])
                products[np.ix_(at, at)] += errors * (1 if weights is None else weights) @ errors.T
        return products

    @cached_property
    def _coded_terms(self) -> list[CodedTerm]:
        return self.coding.fixed_terms + self.coding.candidates

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(self.coding.width, self._coded_terms)])

    def _column(self, column: int) -> tuple[_Term, tuple[int, ...]]:
        """The term of a design column, and which column of each variable it multiplies."""
        at = int(self._starts.searchsorted(column, "right")) - 1
        if at == len(self._coded_terms):
            return ([(self.response, False)], (0,)) if self.response else ([], ())
        term = [(self.coding.variables[i], contrasts) for i, contrasts in self._coded_terms[at]]
        shape = [len(variable.column_names(contrasts)) for variable, contrasts in term]
        return term, tuple(map(int, np.unravel_index(column - self._starts[at], shape)))

    def _perturbed(self, name: str, beside: set[str]) -> SelectedRows:
        """The rows of the columns `beside`, with `name` moved towards 0 by h/√12."""
        table, positions = self.rows.table, self.rows.positions
        values = table[name].to_numpy(dtype=float, na_value=np.nan, copy=True)
        values[positions] -= np.sign(values[positions]) * spacing(values[positions]) / 12**0.5
        columns = {other: table[other].array for other in beside} | {name: values}
        return replace(self.rows, table=pd.DataFrame(columns, table.index, copy=False))

    def _error(self, term: _Term, within: tuple[int, ...], perturbed: SelectedRows) -> np.ndarray:
        """(rows,) the change in one design column under the perturbation."""

        def column(rows: SelectedRows) -> np.ndarray:
            parts = (
                v.columns(rows if v.levels is None else self.rows, contrasts)[:, j]
                for (v, contrasts), j in zip(term, within, strict=True)
            )
            return reduce(np.multiply, parts, np.ones(len(rows)))

        with suppress(InputError):  # A value on the edge of a function's domain has moved out.
            error = column(perturbed) - (exact := column(self.rows))
            return np.where(np.abs(error) <= _MAX_CHANGE * exact.std(), error, 0)
        return np.zeros(len(perturbed))


def _numeric_sources(term: _Term) -> set[str]:
    """The table's columns that go into the term's numbers."""
    return {name for v, _ in term if v.levels is None for name in columns_in(v.expression)}
