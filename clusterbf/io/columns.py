"""The columns of a table: finding one by name, and naming it and its rows in a message."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import takewhile

import numpy as np
import pandas as pd

from clusterbf.errors import InputError, unknown
from clusterbf.io.cells import FLOAT_INTEGER_LIMIT, FORMATTED_NUMBER, is_missing_word
from clusterbf.io.labelled import codes_of

LINE = "line of the file"
"""The name of the index of a table whose rows are labelled with their place in a file."""

REPEATED = "clusterbf repeated names"
"""The key, in a table's `attrs`, of how many columns had each name that several had."""

UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.\d+")
"""What pandas and R's readr call a column that has no name."""
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def fold(name: str) -> str:
    """One spelling for names that differ only in letter case, or in how an accent is encoded."""
    return unicodedata.normalize("NFC", name).casefold()


class ColumnNames(tuple[str, ...]):
    """A table's column names, with look-up in constant time."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> "ColumnNames":
        return cls(table.columns.tolist())

    def __contains__(self, name: object) -> bool:
        return name in self._exact

    @cached_property
    def _exact(self) -> frozenset[str]:
        return frozenset(self)

    @cached_property
    def folded(self) -> dict[str, list[str]]:
        """The names, grouped by their `fold`."""
        alike = defaultdict(list)
        for name in self:
            alike[fold(name)].append(name)
        return dict(alike)


def matching_columns(name: str, columns: Sequence[str]) -> list[str]:
    """The columns that `name` may mean: itself, or else those that have its `fold`."""
    if name in columns:
        return [name]
    wanted = unicodedata.normalize("NFC", name.strip())
    names = columns if isinstance(columns, ColumnNames) else ColumnNames(columns)
    alike = list(names.folded.get(wanted.casefold(), ()))
    return [each for each in alike if unicodedata.normalize("NFC", each) == wanted][:1] or alike


def find_column(name: str, columns: Sequence[str]) -> str:
    """The table's spelling of `name`. Raises an InputError unless exactly one column matches."""
    found = matching_columns(name, columns)
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(
            f"{name!r} could be the column {' or '.join(map(repr, found))}. "
            "Write it in the letter case of the one that you mean."
        )
    if all(re.fullmatch(_NUMBER, column) for column in columns):
        raise InputError(
            f"Unknown column {name!r}. The table's header holds only numbers: "
            "its first row must name the columns."
        )
    raise unknown("column", name, columns)


def unnamed(position: int, names: Collection[str]) -> str:
    """As pandas names a column that has no name."""
    return f"Unnamed: {position}" + ".1" * (f"Unnamed: {position}" in names)


def check_unrepeated(table: pd.DataFrame, used: Iterable[str]) -> None:
    """Refuses a `used` name that several of the source's columns had."""
    repeated = table.attrs.get(REPEATED, {})
    for name in used:
        if name in repeated:
            raise InputError(
                f"Duplicate column names: {repeated[name]} columns are called {name!r}. "
                "Rename them, or leave that name out."
            )


def where(index: pd.Index, position: int) -> str:
    """A row for a message: counted from 1, and as the user's file or frame knows it."""
    known_as = "line {} of the file" if index.name == LINE else "index {}"
    return f"row {position + 1} ({known_as.format(index[position])})"


def quoted(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"


def is_numeric(column: pd.Series) -> bool:
    """Whether the column holds real numbers or booleans."""
    return column.dtype.kind in "fiub"


def has_long_integers(column: pd.Series) -> bool:
    """Whether the column holds whole numbers that float64 can't be trusted to keep apart."""
    return column.dtype.kind in "iu" and bool((column.abs() >= FLOAT_INTEGER_LIMIT).any())


def not_numbers(column: pd.Series) -> InputError:
    """The error for a column that must hold numbers and doesn't, with the first bad cell."""
    name = quoted(str(column.name))
    if codes_of(column):
        return InputError(f"Column {name} has labels. For its numbers, write as.numeric({name}).")
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "mMc":
        return InputError(f"Column {name} must hold numbers, but its type is {column.dtype}.")
    text = column.astype(str).where(column.notna(), "0")
    text = text.where(~text.map(is_missing_word), "0")
    stray = np.flatnonzero(~text.str.fullmatch(_NUMBER).to_numpy(dtype=bool))
    if not len(stray):
        example = max(column.dropna().head(1000).astype(str), key=lambda cell: "." in cell)
        return InputError(
            f"Column {name} holds numbers as text, such as {example!r}. In a file, use one decimal "
            f"mark (--decimal) and no marks between thousands. Or write as.numeric({name})."
        )
    value = text.iloc[stray[0]]
    advice = "Correct it, or write NA for a missing value."
    if re.fullmatch(FORMATTED_NUMBER, value):
        advice = (
            "Save plain numbers, without units or marks between the thousands; "
            "if a comma is the decimal mark, give --decimal ','."
        )
    more = f" (one of {len(stray):,} such cells)" if len(stray) > 1 else ""
    return InputError(
        f"Column {name} has {value!r} in {where(column.index, int(stray[0]))}, "
        f"which is not a number{more}. {advice}"
    )


def row_name_columns(table: pd.DataFrame) -> list[str]:
    """The unnamed columns that lead the table, in which R and pandas write the rows' names."""

    def labels_rows(name: str) -> bool:
        return bool(UNNAMED.fullmatch(name)) and (
            table[name].dtype.kind != "f" or not (table[name] % 1).any()
        )

    return list(takewhile(labels_rows, table.columns.tolist()))
