"""Matches a column of new rows to the fit's, where either has value labels.

New rows may come from another labelled file, which may number its labels otherwise, or from a plain
one that holds either the labels or the stored numbers.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd

from clusterbf.design.coding import Coding
from clusterbf.design.formula.values import value_of
from clusterbf.errors import InputError
from clusterbf.io.cells import is_missing_word, label
from clusterbf.io.columns import is_numeric, quoted
from clusterbf.io.labelled import Coded, codes_of, stored_numbers


def as_in_fit(column: pd.Series, name: str, coding: Coding, was_text: bool) -> pd.Series:
    """The column with the type and the levels that `name` had in the fit."""
    if not was_text:
        return stored_numbers(column)
    if name in coding.labels:
        levels = [Coded(number, level) for level, number in coding.labels[name].items()]
        return _by_label(column, levels) if codes_of(column) else _unlabelled(column, levels)
    if codes_of(column):
        known = {level for variable in coding.variables for level in variable.levels or ()}
        return _mapped(column, lambda level: level.name if level.name in known else level.wording)
    return column.astype("category") if is_numeric(column) else column


def _by_label(column: pd.Series, levels: list[Coded]) -> pd.Series:
    """Matches two labelled columns by label. Numbers only tell apart repeated labels."""
    named, numbered = {level.name: level for level in levels}, _numbered(levels)
    worded = {(level.number, level.wording): level for level in levels}

    def match(new: Coded) -> Coded:
        if same := worded.get((new.number, new.wording)):
            return same
        if new.wording == label(new.number):
            return numbered.get(new.number) or _unseen(new.number)
        return named.get(new.name, new)

    return _mapped(column, match)


def _numbered(levels: list[Coded]) -> dict[float | str, Coded]:
    return {level.number: level for level in levels}


def _unlabelled(column: pd.Series, levels: list[Coded]) -> pd.Series:
    """Matches cells that hold the labels, or else the stored numbers. Refuses the ambiguous."""
    named, numbered = {value_of(level.name): level for level in levels}, _numbered(levels)
    cells = {cell: value_of(label(cell)) for cell in column.dropna().unique()}
    cells = {c: value for c, value in cells.items() if value in named or not is_missing_word(c)}
    as_labels, as_numbers = ({c: by.get(v) for c, v in cells.items()} for by in (named, numbered))
    if all(as_labels.values()):
        if all(as_numbers.values()) and as_labels != as_numbers and column.dtype != "category":
            raise InputError(
                f"The new values of {quoted(str(column.name))} could be its labels or its stored "
                "numbers. Give the new rows in a file that has the labels, as the fit's did."
            )
        return _mapped(column, as_labels.get)
    found = as_labels if any(isinstance(value, str) for value in cells.values()) else as_numbers
    return _mapped(column, {cell: found[cell] or _unseen(cells[cell]) for cell in cells}.get)


def _unseen(value: float | str) -> Coded:
    """A level that the fit lacks, which the coding will refuse by this name."""
    if isinstance(value, str):
        return Coded(float("nan"), value)
    return Coded(value, f"number {label(value)}")


def _mapped(column: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    """The categorical of `change` applied to each distinct cell."""
    codes, cells = pd.factorize(column)
    merged, levels = pd.factorize(pd.Series([*map(change, cells), None], dtype=object))
    return pd.Series(pd.Categorical.from_codes(merged[codes], levels), column.index)
