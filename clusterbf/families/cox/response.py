"""Reads `Surv(time, status)` and `Surv(start, stop, status)`, as R's survival package does."""

import numpy as np

from clusterbf.design.formula.evaluate import SelectedRows, evaluate
from clusterbf.design.formula.syntax import Call, Expression
from clusterbf.design.formula.values import Factor, numbers
from clusterbf.design.response import ResponseReader, ResponseValues
from clusterbf.errors import InputError
from clusterbf.io.cells import label
from clusterbf.io.columns import not_numbers

_ARGUMENTS = "time", "time2", "event"
_TIED = 1e-12
"""Times that differ by less than this share of their size differ by rounding alone."""
_CODING = (
    "A status is 0 or 1, 1 or 2, or false or true, where the second is the event. To make one "
    "value the event, write as in Surv(time, status == 2) or Surv(time, status == 'dead')."
)


class SurvivalReader(ResponseReader):
    on_link_scale = takes_times = True

    def read(
        self, expression: Expression, name: str, rows: SelectedRows, weights: np.ndarray | None
    ) -> ResponseValues:
        *ends, status = (evaluate(each, name, rows, []) for each in _arguments(expression, name))
        times = _merge_ties(np.column_stack([_times(each, name, rows) for each in ends]))
        if len(ends) == 1:
            times = np.column_stack([np.full(len(rows), -np.inf), times])
        if (backwards := times[:, 1] <= times[:, 0]).any():
            at = int(backwards.argmax())
            raise InputError(
                f"In {rows.where(at)}, the stop time {label(times[at, 1])} is not after the start "
                f"time {label(times[at, 0])}. Correct or remove that row."
            )
        if weights is not None and (fractional := weights % 1 > 0).any():
            at = int(fractional.argmax())
            raise InputError(
                f"The weight is {label(weights[at])} in {rows.where(at)}. In Cox regression a "
                "weight counts a row's cases, so it is a whole number."
            )
        events, notes = _events(status, name, rows)
        return ResponseValues(events, notes=notes, times=times)


def _arguments(expression: Expression, name: str) -> list[Expression]:
    """The time and the status, or the start, the stop and the status."""
    if isinstance(expression, Call) and expression.function == "Surv":
        named, unnamed = dict(expression.keywords), list(expression.arguments)
        given = [
            named.pop(key) if key in named else unnamed.pop(0)
            for key in _ARGUMENTS
            if key in named or unnamed
        ]
        if len(given) > 1 and not (named or unnamed):
            return given
    raise InputError(
        "The response of Cox regression is Surv(time, status), or Surv(start, stop, status) for "
        f"rows that enter late: got {name}."
    )


def _times(values: np.ndarray | Factor, name: str, rows: SelectedRows) -> np.ndarray:
    if isinstance(values, Factor) and not values.stored:
        cause = not_numbers(rows.table[values.column]) if values.column else ""
        raise InputError(f"The times of {name} must be numbers. {cause}".strip())
    return _one_column(values, name)


def _one_column(values: np.ndarray | Factor, name: str) -> np.ndarray:
    if (found := numbers(values)).ndim != 1:
        raise InputError(f"Each argument of {name} must be one column.")
    return found


def _merge_ties(times: np.ndarray) -> np.ndarray:
    """Makes times equal that only floating-point error parts, such as 0.1 + 0.2 and 0.3."""
    distinct, place = np.unique(times, return_inverse=True)
    apart = np.append(True, np.diff(distinct) > _TIED * np.abs(distinct[1:]))
    return distinct[apart][apart.cumsum() - 1][place].reshape(times.shape)


def _events(
    status: np.ndarray | Factor, name: str, rows: SelectedRows
) -> tuple[np.ndarray, tuple[str, ...]]:
    """1 for an event and 0 for a censored row; and a note if they were coded otherwise."""

    def refusal(value: str, at: int) -> InputError:
        return InputError(f"The status in {name} is {value} in {rows.where(at)}. {_CODING}")

    if isinstance(status, Factor) and not status.stored:
        at = int(np.bincount(status.codes)[status.codes].argmin())
        raise refusal(repr(status.levels[status.codes[at]]), at)
    values = _one_column(status, name)
    censored = int((values == 2).sum() > (values == 0).sum())
    if (wrong := ~np.isin(values, (censored, censored + 1))).any():
        at = int(wrong.argmax())
        raise refusal(label(values[at]), at)
    if not (events := values - censored).any():
        raise InputError(
            f"There are no events: the status in {name} is 0, for censored, from {rows.where(0)} "
            f"to {rows.where(len(rows) - 1)}."
        )
    return events, ("A status of 2 is an event, and 1 is censored.",) * censored
