"""Row weights, from a column, an expression or an array. A weight w gives the variance σ²/w."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clusterbf.design.coding import Variable
from clusterbf.design.formula.evaluate import SelectedRows, evaluate
from clusterbf.design.formula.syntax import Column, columns_in, resolve
from clusterbf.design.formula.values import Factor
from clusterbf.design.rows import as_floats, check_aligned, complete_rows, with_column
from clusterbf.errors import InputError
from clusterbf.io.columns import (
    ColumnNames,
    find_column,
    is_numeric,
    matching_columns,
    not_numbers,
    where,
)
from clusterbf.io.labelled import stored_numbers

ARRAY = "(array of weights)"
"""The name of weights that came as an array. It is their column's name for `missing` too."""


def choose_weights(
    table: pd.DataFrame, weights: str | ArrayLike | None
) -> tuple[pd.DataFrame, Variable | None]:
    """The variable that gives the weights, and a table that holds its columns."""
    if weights is None:
        return table, None
    if isinstance(weights, str):
        return table, weight_variable(weights, ColumnNames.of(table))
    return _with_array(table, weights), Variable(ARRAY)


def weight_variable(text: str, columns: Sequence[str]) -> Variable:
    """The column or expression that `text` is. A column's whole name needs no backticks."""
    if matching_columns(text, columns):
        return Variable(find_column(text, columns))
    try:
        expression, name = resolve(text.strip(), columns)
    except InputError as error:
        raise InputError(f"--weights takes a column or an expression. {error}") from None
    return Variable(name, plain=isinstance(expression, Column))


def weight_columns(variable: Variable, columns: Sequence[str]) -> list[str]:
    """The table's columns that the weights are computed from."""
    return list(dict.fromkeys(find_column(n, columns) for n in columns_in(variable.expression)))


def compute_weights(table: pd.DataFrame, variable: Variable, used: Sequence[str]) -> pd.Series:
    """(rows,) the weights, with NaN where a column that they need is missing.

    A row with a missing value in `used` is dropped anyway. The expression isn't evaluated there,
    and the row gets 1.
    """
    if variable.plain:
        column = stored_numbers(table[variable.name])
        if not is_numeric(column):
            raise InputError(f"The weights must be numbers. {not_numbers(column)}")
        return pd.Series(as_floats(column, "The weights"), name=variable.name)
    known = table[weight_columns(variable, ColumnNames.of(table))].notna().all(axis=1).to_numpy()
    rows = SelectedRows(table, np.flatnonzero(known & complete_rows(table, used)))
    weights = np.where(known, 1.0, np.nan)
    if len(rows):
        values = evaluate(variable.expression, variable.name, rows, variable.states)
        if isinstance(values, Factor) or values.ndim > 1:
            raise InputError(f"The weights must be one number a row, and {variable.name} isn't.")
        weights[rows.positions] = values
    return pd.Series(weights, name=variable.name)


def _with_array(table: pd.DataFrame, weights: ArrayLike) -> pd.DataFrame:
    """`table` with numbers, in the order of its rows, as the column `ARRAY`."""
    values = as_floats(weights, "The weights")
    if values.shape != (len(table),):
        raise InputError(
            f"The weights must be one number for each of the {len(table)} rows, "
            f"but their shape is {values.shape}."
        )
    check_aligned(weights, table.index, "The weights")
    return with_column(table, ARRAY, values)


def read_weights(
    table: pd.DataFrame, variable: Variable | None, used: Sequence[str]
) -> pd.Series | None:
    """The weights of a fit, as `compute_weights` gives them. Refuses negative and infinite ones."""
    if variable is None:
        return None
    weights = compute_weights(table, variable, used)
    values = weights.to_numpy()
    bad = np.flatnonzero((values < 0) | np.isinf(values))
    if len(bad):
        raise InputError(
            f"The weight in {where(table.index, int(bad[0]))} is {values[bad[0]]:g}. "
            "Weights must be finite, and not negative."
        )
    return weights
