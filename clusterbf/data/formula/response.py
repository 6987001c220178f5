"""The response, as its family takes it."""

import re
from typing import NamedTuple

import numpy as np

from clusterbf.data.columns import DRESSED_NUMBER, not_numbers, quoted
from clusterbf.data.formula.evaluate import Rows, evaluate, is_logical
from clusterbf.data.formula.outcomes import BINOMIAL, GENERALISED, check_outcomes
from clusterbf.data.formula.syntax import Call, Expression
from clusterbf.data.values import Labels, label, listed, numbers
from clusterbf.errors import InputError

_FACTORS = "factor", "relevel"
_MOST_CATEGORIES = 12
_NO_SUCH_FAMILY = "clusterbf has no family for an ordinal or multinomial response."


class Outcome(NamedTuple):
    """`trials` are those of cbind, and `event` says what a binomial `y` counts."""

    y: np.ndarray
    trials: np.ndarray | None = None
    event: str = ""
    notes: tuple[str, ...] = ()


def read_response(
    expression: Expression, name: str, rows: Rows, family: str | None, weights: np.ndarray | None
) -> Outcome:
    y, notes = evaluate(expression, name, rows, []), []
    event = "true" if is_logical(expression, rows.table) else "1"
    counts = family in ("poisson", "quasipoisson")
    if isinstance(y, Labels) and (stored := y.stored):
        two_labels = len(np.unique(y.codes)) == 2 and not counts
        proportions = all(0 <= stored.get(level, 0) <= 1 for level in y.levels)
        if two_labels and isinstance(expression, Call) and expression.function in _FACTORS:
            pass  # The formula sets the order of the levels.
        elif two_labels and family in BINOMIAL and not proportions:
            y = y.reordered(sorted(y.levels))  # Codes such as 1 and 2 don't say which is the event.
        else:
            event += "".join(f" ({level})" for level, number in stored.items() if number == 1)
            y = numbers(y)
    if isinstance(y, Labels) and len(present := np.unique(y.codes)) == 2 and not counts:
        _check_family(y, name, family)
        zero, event = (y.levels[code] for code in present)
        notes.append(f"The response {name} is 1 for {event}, and 0 for {zero}.")
        y = (y.codes == present[1]).astype(float)
    if isinstance(y, Labels):
        binomial = family in BINOMIAL
        cause = _not_two_levels(y, name, rows) if binomial else _not_numbers(y, name, rows)
        raise InputError(f"The response must be numbers{' or two labels' * binomial}. {cause}")
    if isinstance(expression, Call) and expression.function == "cbind":
        if family not in BINOMIAL or y.shape[1] != 2:
            raise InputError(
                "A formula has one response. Two columns of successes and failures, as in "
                "cbind(s, f), need --family binomial."
            )
        check_outcomes(y, name, family, weights, rows)
        return Outcome(y[:, 0].copy(), y.sum(axis=1), f"the first column of {name}")
    if y.size != len(rows):
        raise InputError(f"The response must be one column, and {name} is several.")
    y = np.array(y).reshape(len(rows))
    _check_family(y, name, family)
    if family in GENERALISED:
        check_outcomes(y, name, family, weights, rows)
    return Outcome(y, None, f"{name} = {event}", tuple(notes))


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
        f"{name} has {len(y.levels)} categories: {listed(y.levels)}. {_NO_SUCH_FAMILY} To compare "
        f"one with the rest, write I({quoted(name)} == {y.levels[0]!r}) ~ … with --family "
        "binomial. If they are ordered, you can also give them numeric scores in the table."
    )


def _not_two_levels(y: Labels, name: str, rows: Rows) -> str:
    """Names the row of the rarest level, which may be a typo."""
    codes, first, counts = np.unique(y.codes, return_index=True, return_counts=True)
    rarest = int(counts.argmin())
    return (
        f"{name} has {len(codes)}, such as {y.levels[codes[rarest]]!r} in "
        f"{rows.where(int(first[rarest]))}. {_NO_SUCH_FAMILY + ' ' if len(codes) > 2 else ''}"
        "To make one the event, write as in I(y == 'yes') ~ x."
    )


def _check_family(y: np.ndarray | Labels, name: str, family: str | None) -> None:
    """Refuse a response with two values, unless a family is given. Two rows have no more."""
    values = y.codes if isinstance(y, Labels) else y
    low, high = values.min(), values.max()
    if family or len(values) < 3 or low == high or ((low < values) & (values < high)).any():
        return
    one, other = (y.levels[end] if isinstance(y, Labels) else label(end) for end in (low, high))
    raise InputError(
        f"The response {name} has only two values, {one} and {other}. For logistic regression, "
        'give --family binomial (family="binomial" in Python). --family gaussian fits a linear '
        "probability model, which can overstate the evidence by far when one value is rare."
    )
