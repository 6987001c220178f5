"""Evaluates a syntax tree on some rows of a table, with errors that name the term and the row."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.design.formula.functions import CONDITIONS, FUNCTIONS, OPERATORS, State
from clusterbf.design.formula.syntax import Call, Column, Expression
from clusterbf.design.formula.values import (
    Factor,
    NotFiniteError,
    NotNumbersError,
    finite,
    read_column,
    read_labels,
)
from clusterbf.errors import InputError
from clusterbf.io.columns import (
    ColumnNames,
    find_column,
    has_long_integers,
    not_numbers,
    quoted,
    where,
)

_EQUALITY_FUNCTIONS = "factor", "relevel", "strata", "==", "!=", "%in%"
"""The functions that only ask which values are the same."""


@dataclass(frozen=True)
class SelectedRows:
    """The rows of `table` at `positions`, which increase."""

    table: pd.DataFrame
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def where(self, position: int) -> str:
        """The row at this position among them, as a message names it."""
        return where(self.table.index, int(self.positions[position]))

    def column(self, name: str, ids: bool = False) -> np.ndarray | Factor:
        """Finite numbers or a factor. With `ids`, integers too long for float64 are a factor."""
        every = len(self) == len(self.table)
        column = self.table[
            name if name in self.table else find_column(name, ColumnNames.of(self.table))
        ]
        read = read_labels if ids and has_long_integers(column) else read_column
        values = read(column, slice(None) if every else self.positions)
        if not isinstance(values, Factor) and not np.isfinite(values).all():
            raise InputError(
                f"Column {quoted(name)} is infinite in {self.where(int(np.isinf(values).argmax()))}"
                ". Correct the value, or write NA to drop the row."
            )
        return values


def is_logical(expression: Expression, table: pd.DataFrame) -> bool:
    """Whether this is true or false: a factor as a term, and 1 or 0 in arithmetic."""
    if isinstance(expression, Column):
        return bool(table[expression.name].dtype.kind == "b")
    if isinstance(expression, Call) and expression.function == "I":
        return any(is_logical(argument, table) for argument in expression.arguments)
    return isinstance(expression, Call) and expression.function in CONDITIONS


def evaluate(
    expression: Expression, name: str, rows: SelectedRows, states: list[State]
) -> np.ndarray | Factor:
    """The expression's value: finite numbers, (rows,) or (rows, k), or a factor.

    `name` is for messages. `states` has the state of each stateful transform in the expression, in
    the order of the calls. An empty list is filled from these rows.
    """
    try:
        with np.errstate(all="ignore"):
            value = _value(expression, rows, _each_state(states))
        if isinstance(value, Factor):
            return value
        if isinstance(value, tuple) or np.shape(value)[:1] != (len(rows),):
            raise ValueError("it doesn't give a value for each row")
        return finite(value)
    except NotFiniteError as error:
        raise not_finite(name, rows, error) from None
    except NotNumbersError as error:
        if error.labels.column is None:
            raise InputError(f"{name} does arithmetic on a factor. Use : for products.") from None
        cause = not_numbers(rows.table[error.labels.column])
        raise InputError(f"Can't compute {name}. {cause}") from None
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"Can't compute {name}: {error}.") from None


def not_finite(name: str, rows: SelectedRows, error: NotFiniteError) -> InputError:
    made = "NaN" if np.isnan(error.value) else "infinity"
    return InputError(
        f"The term {name} makes {made} in {rows.where(error.position)}. "
        "Change the term, or correct or remove that row."
    )


def _each_state(states: list[State]) -> Iterator[State]:
    """The given states, and then new empty ones, which are appended to them."""
    yield from list(states)
    while True:
        states.append({})
        yield states[-1]


def _value(expression: Expression, rows: SelectedRows, states: Iterator[State]) -> Any:
    if isinstance(expression, Column):
        return rows.column(expression.name)
    if not isinstance(expression, Call):
        return expression
    function = (FUNCTIONS | OPERATORS)[expression.function]
    ids = expression.function in _EQUALITY_FUNCTIONS
    arguments = [
        rows.column(each.name, ids) if isinstance(each, Column) else _value(each, rows, states)
        for each in expression.arguments
    ]
    keywords = {key: _value(value, rows, states) for key, value in expression.keywords}
    signature = inspect.signature(function)
    if "state" in signature.parameters:
        keywords["state"] = next(states)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        names = ", ".join(name for name in signature.parameters if name != "state")
        raise ValueError(f"the arguments of {expression.function} are {names}") from None
    return function(*arguments, **keywords)
