"""The response, as its family takes it."""

import re
from typing import NamedTuple

import numpy as np

from clusterbf.design.formula.evaluate import Rows, evaluate, is_logical
from clusterbf.design.formula.syntax import Call, Expression
from clusterbf.errors import InputError
from clusterbf.io.columns import DRESSED_NUMBER, not_numbers, quoted
from clusterbf.io.values import Labels, label, listed, numbers

_FACTORS = "factor", "relevel"
_MOST_CATEGORIES = 12
NO_SUCH_FAMILY = "clusterbf has no family for an ordinal or multinomial response."


class Outcome(NamedTuple):
    """`trials` are those of cbind, and `event` says what a binomial `y` counts."""

    y: np.ndarray
    trials: np.ndarray | None = None
    event: str = ""
    notes: tuple[str, ...] = ()


class ResponseReader:
    """Reads a column of numbers, or two labels as 0 and 1. Families override what differs.

    on_link_scale  The linear predictor is not on the response's own scale. So the formula may have
                   offsets, and the response takes no part in dependencies among the columns.
    takes_labels   An array that is given as the response may hold labels.
    """

    on_link_scale = False
    takes_labels = False

    def read(
        self, expression: Expression, name: str, rows: Rows, weights: np.ndarray | None
    ) -> Outcome:
        y, notes = evaluate(expression, name, rows, []), []
        event = "true" if is_logical(expression, rows.table) else "1"
        if isinstance(y, Labels) and (stored := y.stored):
            if self.is_indicator(y) and _sets_order(expression):
                pass
            elif levels := self.order_of_labels(y):
                y = y.reordered(levels)
            else:
                event += "".join(f" ({level})" for level, number in stored.items() if number == 1)
                y = numbers(y)
        if isinstance(y, Labels):
            if not self.is_indicator(y):
                raise InputError(self.wrong_labels(y, name, rows))
            self.check_two_values(y, name)
            zero, event = (y.levels[code] for code in np.unique(y.codes))
            notes.append(f"The response {name} is 1 for {event}, and 0 for {zero}.")
            y = (y.codes == y.codes.max()).astype(float)
        if isinstance(expression, Call) and expression.function == "cbind":
            return self.read_columns(y, name, rows, weights)
        if y.size != len(rows):
            raise InputError(f"The response must be one column, and {name} is several.")
        y = np.array(y).reshape(len(rows))
        self.check_two_values(y, name)
        self.check(y, name, rows, weights)
        return Outcome(y, None, f"{name} = {event}", tuple(notes))

    def is_indicator(self, y: Labels) -> bool:
        """Whether these labels are read as 0 and 1."""
        return len(np.unique(y.codes)) == 2

    def order_of_labels(self, y: Labels) -> list[str] | None:
        """For labelled numbers, as Stata and SPSS store them. None reads the numbers."""
        return None

    def wrong_labels(self, y: Labels, name: str, rows: Rows) -> str:
        return f"The response must be numbers. {_not_numbers(y, name, rows)}"

    def read_columns(
        self, y: np.ndarray, name: str, rows: Rows, weights: np.ndarray | None
    ) -> Outcome:
        """The response that cbind gives."""
        raise InputError(
            "A formula has one response. Two columns of successes and failures, as in "
            "cbind(s, f), need --family binomial."
        )

    def check(self, y: np.ndarray, name: str, rows: Rows, weights: np.ndarray | None) -> None:
        """Raises an InputError for a value outside the family's support."""

    def check_two_values(self, y: np.ndarray | Labels, name: str) -> None:
        """Raises an InputError if a response of two values needs another family."""


class DefaultReader(ResponseReader):
    """For a run that names no family, where a response of two values is probably a mistake."""

    def check_two_values(self, y: np.ndarray | Labels, name: str) -> None:
        values = y.codes if isinstance(y, Labels) else y
        low, high = values.min(), values.max()
        if len(values) < 3 or low == high or ((low < values) & (values < high)).any():
            return
        one, other = (y.levels[end] if isinstance(y, Labels) else label(end) for end in (low, high))
        raise InputError(
            f"The response {name} has only two values, {one} and {other}. For logistic regression, "
            'give --family binomial (family="binomial" in Python). --family gaussian fits a linear '
            "probability model, which can overstate the evidence by far when one value is rare."
        )


DEFAULT_READER = DefaultReader()


def _sets_order(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function in _FACTORS


def _not_numbers(y: Labels, name: str, rows: Rows) -> str:
    """Tells a response of a few categories from one of numbers with stray words."""
    if name not in rows.table:
        return f"{name} is a factor."
    column = rows.table[name]
    numeric = np.array([bool(re.fullmatch(DRESSED_NUMBER, level)) for level in y.levels])
    words = numeric[y.codes].mean() < 0.5 and column.dtype.kind == "O"
    if not (2 < len(y.levels) <= _MOST_CATEGORIES and (words or column.dtype == "category")):
        return str(not_numbers(column))
    return (
        f"{name} has {len(y.levels)} categories: {listed(y.levels)}. {NO_SUCH_FAMILY} To compare "
        f"one with the rest, write I({quoted(name)} == {y.levels[0]!r}) ~ … with --family "
        "binomial. If they are ordered, you can also give them numeric scores in the table."
    )
