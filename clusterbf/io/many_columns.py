"""The rows of a text file of very many columns, which pandas would take a column at a time."""

import csv
import io
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd

from clusterbf.io import missing
from clusterbf.io.dialect import EXACT, number
from clusterbf.io.wide import with_replaced

_CELLS_AT_ONCE = 1 << 15


def read_rows(
    rows: Callable[[], Iterator[list[str]]],
    shape: tuple[int, int],
    text: Collection[int],
    decimal: str,
) -> pd.DataFrame:
    """One block of numbers, and the `text` columns. Any other that holds a word is text too.

    `rows` gives rows of the table's width, and no more of them than `shape` says.
    """
    numbers, count, strays = np.empty(shape), 0, set[int]()
    cells: dict[int, list[str]] = {j: [] for j in text}
    remaining, step = rows(), _CELLS_AT_ONCE // shape[1] + 1
    while batch := list(islice(remaining, step)):
        for row in batch:
            for j, column in cells.items():
                column.append(sys.intern(row[j]))
                row[j] = "0"
            for j in strays:
                row[j] = "0"
        numbers[count : count + len(batch)] = _numbers(batch, decimal, strays)
        count += len(batch)
    if strays:
        del numbers
        return read_rows(rows, shape, {*text, *strays}, decimal)
    columns = {j: pd.Series(column, dtype=str) for j, column in cells.items()}
    return with_replaced(
        pd.DataFrame(numbers[:count], copy=False),
        {j: column.where(~column.isin(missing.ANYWHERE)).array for j, column in columns.items()},
    )


def _numbers(rows: list[list[str]], decimal: str, strays: set[int]) -> np.ndarray:
    """Adds the columns with a cell that is neither a number nor missing to `strays`."""
    with suppress(ValueError):  # pandas parses one long column far faster than Python its cells.
        column = pd.read_csv(
            io.StringIO("\n".join(map("\n".join, rows)) + "\n"),
            sep="\x1f",
            decimal=decimal,
            names=[0],
            dtype=float,
            quoting=csv.QUOTE_NONE,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=missing.SPELLINGS,
            **EXACT,
        )
        return column.to_numpy().reshape(len(rows), len(rows[0]))
    numbers = np.full((len(rows), len(rows[0])), np.nan)
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            try:
                numbers[i, j] = number(cell, decimal)
            except ValueError:
                strays.update([j] * (not missing.is_missing_word(cell)))
    return numbers
