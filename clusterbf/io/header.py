"""The names of a table's columns: blank ones, repeated ones, and a header of two rows."""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, zip_longest

import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io.dialect import NUMBER, holds_numbers
from clusterbf.io.missing import is_missing_word

REPEATED = "clusterbf repeated names"
"""The key, in a table's `attrs`, of how many columns had each name that several had."""


def unnamed(position: int, names: Collection[str]) -> str:
    """As pandas names a column that has no name."""
    return f"Unnamed: {position}" + ".1" * (f"Unnamed: {position}" in names)


def check_unrepeated(table: pd.DataFrame, used: Iterable[str]) -> None:
    repeated = table.attrs.get(REPEATED, {})
    for name in used:
        if name in repeated:
            raise InputError(
                f"Duplicate column names: {repeated[name]} columns are called {name!r}. "
                "Rename them, or leave that name out."
            )


def check_one_row(
    above: Sequence[str], rows: Sequence[Sequence[str]], line: int, text: Collection[str]
) -> None:
    """Refuse a header, `rows[0]` on `line`, whose names start above it or go on below it."""
    if _starts_above(above, rows):
        line -= 1
    elif not _goes_on_below(rows, text):
        return
    raise InputError(
        f"The header has two rows, on lines {line} and {line + 1} of the file. "
        "Merge them into one row that gives each column a name of its own."
    )


def _starts_above(above: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether `above` names columns that `rows[0]` doesn't, or tells repeated names apart."""
    if sum(map(bool, above)) < 2 or any(map(NUMBER.fullmatch, above)):
        return False
    names, columns = rows[0], list(zip_longest(above, *rows, fillvalue=""))
    if any(upper and not lower and any(cells) for upper, lower, *cells in columns[1:]):
        return True
    groups: Iterable[str] = accumulate(above, lambda group, cell: cell or group)
    pairs = [(group, name) for group, name in zip(groups, names, strict=False) if name]
    return len(above) == len(names) and len(set(pairs)) == len(pairs) > len({*names} - {""})


def _goes_on_below(rows: Sequence[Sequence[str]], text: Collection[str]) -> bool:
    """Whether the row below the names has no numbers, and words over the columns of numbers."""
    if len(rows) < 3 or any(map(NUMBER.fullmatch, rows[1])):
        return False
    headed = [
        name
        for name, word, *cells in zip_longest(*rows, fillvalue="")
        if name not in text and not is_missing_word(word) and holds_numbers(cells)
        if any(map(NUMBER.fullmatch, cells))
    ]
    return len(headed) > 1
