"""A fit's response, read from a table after the run, for residuals and predictive scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clusterbf.design.formula.evaluate import SelectedRows, evaluate
from clusterbf.design.formula.functions import State
from clusterbf.design.formula.syntax import (
    Call,
    Column,
    Expression,
    columns_in,
    numeric_columns,
    resolve,
)
from clusterbf.design.formula.values import Factor, numbers
from clusterbf.design.missing_codes import check_no_codes, for_new_rows, mark_missing
from clusterbf.design.response import indicator_labels
from clusterbf.design.rows import complete_rows
from clusterbf.errors import InputError
from clusterbf.io.columns import (
    ColumnNames,
    check_unrepeated,
    matching_columns,
    not_numbers,
    quoted,
)


def with_codes_marked(
    table: pd.DataFrame, used: Sequence[str], fitted: Sequence[str], given: Sequence[str] | None
) -> pd.DataFrame:
    """The table with NAs for the fit's codes, `fitted`, and for those that are `given` now."""
    return mark_missing(table, used, for_new_rows(fitted, given or (), ColumnNames.of(table)))


class NewResponse:
    """The left side `name` of a fit's formula, in `table`. `present` flags the rows that have it.

    `fitted` and `given` are codes for missing values. The fit's `notes` say how it coded two
    labels.
    """

    def __init__(
        self,
        name: str,
        table: pd.DataFrame,
        fitted: Sequence[str],
        given: Sequence[str] | None,
        notes: Sequence[str],
    ) -> None:
        self.name, self._notes, columns = name, notes, ColumnNames.of(table)
        self._expression = _expression(name, columns)
        used = list(dict.fromkeys(columns_in(self._expression)))
        check_unrepeated(table, used)
        codes = for_new_rows(fitted, given or (), columns)
        self._table = mark_missing(table, used, codes)
        check_no_codes(self._table, numeric_columns([self._expression]), codes)
        self.present = complete_rows(self._table, used)

    def values(self, wanted: np.ndarray, states: list[State]) -> np.ndarray:
        """(rows,) the response in the `wanted` rows, and else NaN. `cbind` gives proportions.

        `states` are those of the response's transforms, and are filled if empty, as by `evaluate`.
        """
        rows = SelectedRows(self._table, np.flatnonzero(wanted & self.present))
        values = np.full(len(self._table), np.nan)
        if len(rows):
            y = evaluate(self._expression, self.name, rows, states)
            y = (self._as_numbers(y) if isinstance(y, Factor) else y).reshape(len(rows), -1)
            with np.errstate(invalid="ignore"):
                values[rows.positions] = y[:, 0] / (y.sum(axis=1) if y.shape[1] == 2 else 1)
        return values

    def trials(self, wanted: np.ndarray) -> np.ndarray | None:
        """(rows,) the trials of a `cbind` response, and None for any other."""
        if not (isinstance(self._expression, Call) and self._expression.function == "cbind"):
            return None
        rows = SelectedRows(self._table, np.flatnonzero(wanted & self.present))
        trials = np.full(len(self._table), np.nan)
        counts = numbers(evaluate(self._expression, self.name, rows, []))
        trials[rows.positions] = counts.sum(axis=1)
        return trials

    def _as_numbers(self, y: Factor) -> np.ndarray:
        """0 and 1 as the fit coded its two labels, or else the numbers under value labels."""
        labels = indicator_labels(self.name, self._notes)
        if labels is None:
            if y.stored:
                return numbers(y)
            if y.column:
                raise not_numbers(self._table[y.column])
            raise InputError(f"The response must be numbers, and {self.name} is a factor.")
        names = [(level, y.stored_text.get(level)) for level in y.levels]
        ones, zeros = (np.array([side in each for each in names]) for side in labels)
        if (unseen := ~(ones | zeros)[y.codes]).any():
            raise InputError(
                f"The response has the value {y.levels[y.codes[unseen.argmax()]]!r}, which the fit "
                f"never saw. There {self.name} is 1 for {labels[0]}, and 0 for {labels[1]}."
            )
        return ones[y.codes].astype(float)


def _expression(name: str, columns: ColumnNames) -> Expression:
    if len(alike := matching_columns(name, columns)) == 1:
        return Column(alike[0])
    try:
        return resolve(name, columns)[0]
    except InputError:
        raise InputError(
            f"The data lack the response, {quoted(name) if name.isidentifier() else name}. Add "
            "its column or, in Python, give its values as y=."
        ) from None
