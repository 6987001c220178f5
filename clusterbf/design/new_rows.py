"""The design matrix of new rows, with the fit's levels, contrasts, means, scales and knots.

Columns are matched by name. The `Coding` may come from a file, so it is checked before it is used.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from clusterbf._util.messages import listed
from clusterbf.design.coding import Coding
from clusterbf.design.effects.ids import new_ids
from clusterbf.design.formula.evaluate import SelectedRows
from clusterbf.design.formula.syntax import columns_in, numeric_columns
from clusterbf.design.missing_codes import check_no_codes, for_new_rows, mark_missing
from clusterbf.design.new_labels import as_in_fit
from clusterbf.design.rows import as_floats, complete_rows
from clusterbf.design.weights import compute_weights, weight_columns, weight_variable
from clusterbf.errors import InputError
from clusterbf.io.columns import ColumnNames, check_unrepeated, fold, matching_columns, quoted
from clusterbf.io.memory import within_memory
from clusterbf.io.table import read_table
from clusterbf.io.wide import screen_columns, with_replaced
from clusterbf.options import ReadOptions


class Encoded(NamedTuple):
    """The columns for m new rows, of which k are complete.

    fixed       (m, c0) X0, with NaN throughout a row that lacks a value which the fit uses
    candidates  (m, c) X, likewise
    ids         (id columns, k) the ids of the fixed effects, with −1 for an unseen one
    offset      (k,)
    stratum     (k,)
    """

    fixed: np.ndarray
    candidates: np.ndarray
    ids: np.ndarray
    offset: np.ndarray
    stratum: np.ndarray


@within_memory()
def encode(coding: Coding, new: Any, options: ReadOptions = ReadOptions()) -> Encoded:
    """Codes the rows of `new`: a path, a frame, a dict, or an array after a fit from arrays."""
    with _reporting_damage():
        coding.check()
        needed = needed_columns(coding)
    table = _new_table(coding, new, options, needed)
    complete = np.flatnonzero(complete_rows(table, needed))
    fixed, candidates = (
        np.full((len(table), sum(map(coding.width, coded_terms))), np.nan)
        for coded_terms in (coding.fixed_terms, coding.candidates)
    )
    rows, offset, stratum = SelectedRows(table, complete), np.zeros(0), np.zeros(0, int)
    if len(complete):
        with _reporting_damage():
            fixed[complete], candidates[complete] = _matrices(coding, rows)
            offset, stratum = coding.offset(rows), coding.stratum(rows)
    ids = new_ids(coding.absorbed, rows) if coding.absorbed else np.zeros((0, len(complete)), int)
    return Encoded(fixed, candidates, ids, offset, stratum)


def new_weights(coding: Coding, new: Any, weights: str, options: ReadOptions) -> np.ndarray:
    """(rows,) from a column or an expression. The fit's own keeps its means and scales."""
    table, text = _read(coding, new, options)
    variable = weight_variable(weights, ColumnNames.of(table))
    used = weight_columns(variable, ColumnNames.of(table))
    if "".join(variable.name.split()).casefold() == "".join(coding.weights.split()).casefold():
        variable.states = deepcopy(coding.weight_states)
    table = _marked(coding, table, options, used, used, text)
    return compute_weights(table, variable, ()).to_numpy()


def needed_columns(coding: Coding) -> list[str]:
    """The columns that prediction needs: those of the terms, offsets, strata and fixed effects."""
    names = (name for v in coding.every_variable for name in columns_in(v.expression))
    return list(dict.fromkeys([*names, *(coding.absorbed.columns if coding.absorbed else ())]))


def _matrices(coding: Coding, rows: SelectedRows) -> tuple[np.ndarray, np.ndarray]:
    """X0 and X. A transform whose state is lost would refit on these rows, which is an error."""
    copy = replace(coding, variables=[v if v.plain else deepcopy(v) for v in coding.variables])
    fixed, candidates = copy.matrices(rows)
    if _state_keys(copy) != _state_keys(coding):
        raise ValueError("it lacks what a function learned from the fit's rows")
    return fixed, candidates[:, :]


def _state_keys(coding: Coding) -> list[str]:
    """The keys of the statistics that the columns depend on."""
    states = (state for variable in coding.variables for state in variable.states)
    return [key for state in states for key in state if key != "checked"]


@contextmanager
def _reporting_damage() -> Iterator[None]:
    """Turns the errors that only a corrupt Coding can cause into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            f"The result's record of its columns is damaged ({error}). Run the fit again."
        ) from None


def _new_table(coding: Coding, new: Any, options: ReadOptions, needed: list[str]) -> pd.DataFrame:
    """The columns that the fit uses, under the fit's names."""
    labels = ColumnNames(map(str, new.index.tolist()) if isinstance(new, pd.Series) else ())
    if labels and all(matching_columns(name, labels) for name in needed):
        new = new.to_frame().T.reset_index(drop=True) if new.dtype.kind == "f" else new.to_dict()
    elif isinstance(new, np.ndarray | pd.Series | list | tuple):
        new = array_as_table(new, coding.order)
    table, text = _read(coding, new, options)
    found = _matched(needed, ColumnNames.of(table))
    variables = coding.every_variable
    as_numbers = numeric_columns(v.expression for v in variables if v.levels is None)
    table = _marked(coding, table, options, found.values(), [found[n] for n in as_numbers], text)
    unusual, factors = set(screen_columns(table, found.values())), set(coding.text)
    positions = table.columns.get_indexer(list(found.values())).tolist()
    columns: dict[int, Any] = dict.fromkeys(set(range(table.shape[1])).difference(positions))
    for j, (name, theirs) in zip(positions, found.items(), strict=True):
        if theirs in unusual or name in factors:
            columns[j] = as_in_fit(table[theirs], name, coding, name in factors).array
    table = with_replaced(table, columns)
    table.columns = pd.Index([name for _, name in sorted(zip(positions, found, strict=True))])
    return table


def _read(coding: Coding, new: Any, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """The table, and its names for the fit's text columns, which must be read as text."""
    read = partial(read_table, new, options, wanted=needed_columns(coding), keep_empty_rows=True)
    table = read(text=coding.text)
    columns = ColumnNames.of(table)
    text = [column for name in coding.text for column in matching_columns(name, columns)]
    if not set(text) <= set(coding.text):
        table = read(text=text)
    return table, text


def _matched(needed: list[str], columns: ColumnNames) -> dict[str, str]:
    """The table's name for each of the fit's columns, in another letter case if need be."""
    found, fitted = {}, ColumnNames(needed)
    for name in needed:
        alike = matching_columns(name, columns)
        if len(alike) != 1 or (alike != [name] and _contested(alike[0], name, fitted)):
            raise InputError(
                f"The new data lack the column {quoted(name)}, which the fit uses. "
                f"They have {listed(columns, 20)}."
            )
        found[name] = alike[0]
    return found


def _contested(column: str, name: str, needed: ColumnNames) -> bool:
    """Whether `column` could stand for another of the fit's columns as well as for `name`."""
    alike = needed.folded.get(fold(column.strip()), [])
    rivals = [other for other in alike if normalize("NFC", other) != normalize("NFC", name)]
    return matching_columns(column, [name, *rivals]) != [name]


def _marked(
    coding: Coding,
    table: pd.DataFrame,
    options: ReadOptions,
    used: Collection[str],
    as_numbers: Iterable[str],
    text: list[str],
) -> pd.DataFrame:
    """The table with the codes for missing values marked, and checked as in a fit."""
    check_unrepeated(table, used)
    codes = for_new_rows(coding.missing, options.missing or (), ColumnNames.of(table))
    table = mark_missing(table, used, codes, set(text))
    check_no_codes(table, as_numbers, codes)
    return table


def array_as_table(new: Any, order: list[str] | None) -> pd.DataFrame:
    """An array of rows, or one row, under the names of a fit from arrays."""
    if order is None:
        raise InputError("A fit from a formula matches columns by name: give a frame or a file.")
    array = as_floats(new, "The new rows")
    if array.ndim == 1:
        array = array[:, None] if len(order) == 1 else array[None, :]
    if array.ndim != 2 or array.shape[1] != len(order):
        raise InputError(
            f"The new rows have the shape {array.shape}, but the fit had {len(order)} columns."
        )
    return pd.DataFrame(array, columns=order, copy=False)
