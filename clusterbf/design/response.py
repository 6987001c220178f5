"""The left side of a formula as numbers. `ResponseReader` is the part that a family overrides."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from clusterbf._util.messages import listed
from clusterbf.design.formula.evaluate import SelectedRows, evaluate, is_logical
from clusterbf.design.formula.syntax import Call, Expression
from clusterbf.design.formula.values import Factor, numbers
from clusterbf.errors import InputError
from clusterbf.io.cells import FORMATTED_NUMBER, label
from clusterbf.io.columns import not_numbers, quoted

_INDICATOR_NOTE = "The response {name} is 1 for {one}, and 0 for {zero}."
"""A result's only record of how two labels were coded, so this wording must never change."""
_MAX_CATEGORIES = 12
NO_SUCH_FAMILY = "clusterbf has no family for an ordinal or multinomial response."


class ResponseValues(NamedTuple):
    """A response, as the likelihood takes it.

    y       (rows,) the numbers; for `cbind(successes, failures)`, the successes
    trials  (rows,) the successes plus the failures, for `cbind` only
    event   what a binomial `y` counts, in words
    times   (rows, 2) as in a Design, for `Surv` only
    """

    y: np.ndarray
    trials: np.ndarray | None = None
    event: str = ""
    notes: tuple[str, ...] = ()
    times: np.ndarray | None = None


class ResponseReader:
    """Reads one column of numbers, or a factor of two levels as 0 and 1.

    `read` is a template method, and a family overrides the steps below it that differ.

    on_link_scale  The linear predictor is not on the response's own scale. So the formula may have
                   offsets, and the response takes no part in dependencies among the columns.
    takes_labels   An array that is given as the response may hold labels.
    takes_times    The response is a survival time: `Surv(…)`, or an array of its arguments. So the
                   formula may have strata.
    """

    on_link_scale = False
    takes_labels = False
    takes_times = False

    def read(
        self, expression: Expression, name: str, rows: SelectedRows, weights: np.ndarray | None
    ) -> ResponseValues:
        """Evaluates the left side, whose text is `name`. `weights` are those of the `rows`."""
        y, notes = evaluate(expression, name, rows, []), []
        event = "true" if is_logical(expression, rows.table) else "1"
        if isinstance(y, Factor) and (stored := y.stored):
            as_written = self.is_indicator(y) and _is_factor(expression)
            levels = y.levels if as_written else self.order_of_labels(y)
            if levels:
                y = y.reordered(levels)
            else:
                event += "".join(f" ({level})" for level, number in stored.items() if number == 1)
                y = numbers(y)
        if isinstance(y, Factor):
            if not self.is_indicator(y):
                raise InputError(self.wrong_labels(y, name, rows))
            self.check_two_values(y, name)
            zero, event = (y.levels[code] for code in np.unique(y.codes))
            notes.append(_INDICATOR_NOTE.format(name=name, one=event, zero=zero))
            y = (y.codes == y.codes.max()).astype(float)
        if isinstance(expression, Call) and expression.function == "cbind":
            return self.read_columns(y, name, rows, weights)
        if y.size != len(rows):
            raise InputError(f"The response must be one column, and {name} is several.")
        y = np.array(y).reshape(len(rows))
        self.check_two_values(y, name)
        self.check(y, name, rows, weights)
        return ResponseValues(y, None, f"{name} = {event}", tuple(notes))

    def is_indicator(self, y: Factor) -> bool:
        """Whether this factor is read as 0 for its first level and 1 for its second."""
        return len(np.unique(y.codes)) == 2

    def order_of_labels(self, y: Factor) -> list[str] | None:
        """For numbers with value labels, the levels for 0 and 1. None reads the stored numbers."""
        return None

    def wrong_labels(self, y: Factor, name: str, rows: SelectedRows) -> str:
        """The message for a factor that is no indicator."""
        return f"The response must be numbers. {_not_numbers(y, name, rows)}"

    def read_columns(
        self, y: np.ndarray, name: str, rows: SelectedRows, weights: np.ndarray | None
    ) -> ResponseValues:
        """Reads the matrix (rows, 2) that `cbind` gives."""
        raise InputError(
            "A formula has one response. Two columns of successes and failures, as in "
            "cbind(s, f), need --family binomial."
        )

    def check(
        self, y: np.ndarray, name: str, rows: SelectedRows, weights: np.ndarray | None
    ) -> None:
        """Raises an InputError for a value outside the family's support."""

    def check_two_values(self, y: np.ndarray | Factor, name: str) -> None:
        """Raises an InputError if a response of two values needs another family."""


class DefaultReader(ResponseReader):
    """For a run that names no family, where a response of two values is probably a mistake."""

    def check_two_values(self, y: np.ndarray | Factor, name: str) -> None:
        values = y.codes if isinstance(y, Factor) else y
        low, high = values.min(), values.max()
        if len(values) < 3 or low == high or ((low < values) & (values < high)).any():
            return
        one, other = (y.levels[end] if isinstance(y, Factor) else label(end) for end in (low, high))
        raise InputError(
            f"The response {name} has only two values, {one} and {other}. For logistic regression, "
            'give --family binomial (family="binomial" in Python). --family gaussian fits a linear '
            "probability model, which can overstate the evidence by far when one value is rare."
        )


DEFAULT_READER = DefaultReader()


def indicator_labels(name: str, notes: Iterable[str]) -> tuple[str, str] | None:
    """The labels that a fit with these `notes` coded as 1 and as 0, if its response had labels."""
    pattern = re.escape(_INDICATOR_NOTE.format(name="NAME", one="LABEL", zero="LABEL"))
    pattern = pattern.replace("LABEL", "(.*?)").replace("NAME", re.escape(name))
    matches = (re.fullmatch(pattern, note, re.DOTALL) for note in notes)
    return next(((match[1], match[2]) for match in matches if match), None)


def _is_factor(expression: Expression) -> bool:
    """Whether the formula asks for a factor, whose own order of levels then holds."""
    return isinstance(expression, Call) and expression.function in ("factor", "relevel")


def _not_numbers(y: Factor, name: str, rows: SelectedRows) -> str:
    """Why this factor is no response: it has a few categories, or numbers with stray words."""
    if name not in rows.table:
        return f"{name} is a factor."
    column = rows.table[name]
    numeric = np.array([bool(re.fullmatch(FORMATTED_NUMBER, level)) for level in y.levels])
    words = numeric[y.codes].mean() < 0.5 and column.dtype.kind == "O"
    if not (2 < len(y.levels) <= _MAX_CATEGORIES and (words or column.dtype == "category")):
        return str(not_numbers(column))
    return (
        f"{name} has {len(y.levels)} categories: {listed(y.levels)}. {NO_SUCH_FAMILY} To compare "
        f"one with the rest, write I({quoted(name)} == {y.levels[0]!r}) ~ … with --family "
        "binomial. If they are ordered, you can also give them numeric scores in the table."
    )
