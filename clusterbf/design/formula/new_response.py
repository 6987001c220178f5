"""The response of a fit, read from a table after the run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clusterbf.design.formula.evaluate import Rows, evaluate
from clusterbf.design.formula.functions import State
from clusterbf.design.formula.missing import check_no_codes, for_new_rows, mark_missing
from clusterbf.design.formula.names import resolve
from clusterbf.design.formula.rows import complete_rows
from clusterbf.design.formula.syntax import Call, Column, Expression, columns_in, numeric_columns
from clusterbf.errors import InputError
from clusterbf.io.columns import Names, not_numbers, quoted, spellings
from clusterbf.io.header import check_unrepeated
from clusterbf.io.values import Labels, numbers


def with_codes_marked(
    table: pd.DataFrame, used: Sequence[str], fitted: Sequence[str], given: Sequence[str] | None
) -> pd.DataFrame:
    """The `fitted` codes for missing values apply, and those that are `given` now."""
    return mark_missing(table, used, for_new_rows(fitted, given or (), Names.of(table)))


class Response:
    """`name` is the left side of the formula. The fit's `notes` say how two labels were counted."""

    def __init__(
        self,
        name: str,
        table: pd.DataFrame,
        fitted: Sequence[str],
        given: Sequence[str] | None,
        notes: Sequence[str],
    ) -> None:
        self.name, self._notes, columns = name, notes, Names.of(table)
        self._expression = _expression(name, columns)
        used = list(dict.fromkeys(columns_in(self._expression)))
        check_unrepeated(table, used)
        codes = for_new_rows(fitted, given or (), columns)
        self._table = mark_missing(table, used, codes)
        check_no_codes(self._table, numeric_columns([self._expression]), codes)
        self.present = complete_rows(self._table, used)

    def values(self, wanted: np.ndarray, states: list[State]) -> np.ndarray:
        """NaN but in the `wanted` rows. Empty `states` are filled, as by `evaluate`."""
        rows = Rows(self._table, np.flatnonzero(wanted & self.present))
        values = np.full(len(self._table), np.nan)
        if len(rows):
            y = evaluate(self._expression, self.name, rows, states)
            y = (self._counted(y) if isinstance(y, Labels) else y).reshape(len(rows), -1)
            with np.errstate(invalid="ignore"):
                values[rows.positions] = y[:, 0] / (y.sum(axis=1) if y.shape[1] == 2 else 1)
        return values

    def trials(self, wanted: np.ndarray) -> np.ndarray | None:
        """Those of cbind, for which `values` has the share of successes."""
        if not (isinstance(self._expression, Call) and self._expression.function == "cbind"):
            return None
        rows = Rows(self._table, np.flatnonzero(wanted & self.present))
        trials = np.full(len(self._table), np.nan)
        trials[rows.positions] = numbers(evaluate(self._expression, self.name, rows, [])).sum(
            axis=1
        )
        return trials

    def _counted(self, y: Labels) -> np.ndarray:
        start = f"The response {self.name} is 1 for "
        said = next((note for note in self._notes if note.startswith(start)), "")
        if y.stored and not said:
            return numbers(y)
        if not said:
            raise not_numbers(self._table[y.column]) if y.column else _not_a_number(self.name)
        one, _, zero = said.removeprefix(start).removesuffix(".").partition(", and 0 for ")
        names = [(level, y.stored_text.get(level)) for level in y.levels]
        ones, zeros = (np.array([side in each for each in names]) for side in (one, zero))
        if (unseen := ~(ones | zeros)[y.codes]).any():
            level = y.levels[y.codes[unseen.argmax()]]
            raise InputError(
                f"The response has the value {level!r}, which the fit never saw. {said}"
            )
        return ones[y.codes].astype(float)


def _expression(name: str, columns: Names) -> Expression:
    if len(alike := spellings(name, columns)) == 1:
        return Column(alike[0])
    try:
        return resolve(name, columns)[0]
    except InputError:
        raise InputError(
            f"The data lack the response, {quoted(name) if name.isidentifier() else name}. Add "
            "its column or, in Python, give its values as y=."
        ) from None


def _not_a_number(name: str) -> InputError:
    return InputError(f"The response must be numbers, and {name} is a factor.")
