"""Where the table is in a file: its separator, its header and its decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion

from clusterbf.errors import InputError
from clusterbf.io.missing import ANYWHERE, is_missing_word

SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS, _FEWEST_LONG_LINES = 1_000_000, 3
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
# Before 3.1, pandas by default loses the last digits of a number, and most of 0.000000000012345678.
EXACT = {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}


@dataclass(frozen=True)
class Cells:
    """What a file holds.

    `decimal` is the mark of any numbers that are still text. `blank` and `empty` are the positions
    of rows that hold nothing at all, and of those that hold only empty cells.
    """

    table: pd.DataFrame
    notes: Sequence[str] = ()
    decimal: str | None = None
    blank: Sequence[int] = ()
    empty: Sequence[int] = ()

    def rows(self, keep_empty: bool) -> pd.DataFrame:
        keep = np.ones(len(self.table), dtype=bool)
        keep[[*self.blank, *self.empty]] = False
        if keep_empty and keep.any():
            last = np.flatnonzero(keep)[-1]
            keep[[position for position in self.empty if position < last]] = True
        return self.table if keep.all() else self.table[keep]


def sample(lines: Iterator[str]) -> list[str]:
    """The first lines, from which the layout is taken: fewer, if they are very long."""
    taken, size = [], 0
    for line in islice(lines, SAMPLE_LINES):
        taken.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            return [*taken, *islice(lines, _FEWEST_LONG_LINES)]
    return taken


def title_notes(lines: int) -> list[str]:
    return [f"Passed over {lines} line{'s' * (lines > 1)} above the header."] if lines else []


def number(cell: str, decimal: str | None) -> float:
    if "_" in cell or (decimal == "," and "." in cell):
        raise ValueError(cell)
    return float(cell.replace(decimal or ".", ".").replace("−", "-"))


def holds_numbers(cells: Iterable[str]) -> bool:
    """Whether each cell is a number or a missing value."""
    return all(NUMBER.fullmatch(cell) or is_missing_word(cell) for cell in cells)


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The commonest number of cells in a row that isn't blank; the larger, in a tie."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_separator(lines: Sequence[str]) -> str:
    """The first of tab, semicolon, bar, comma and space that splits most lines.

    A comma comes late because the others leave it free to be the decimal mark. `csv.Sniffer`
    takes it for the separator then, and is misled by a title.
    """
    for separator in "\t;|, ":
        rows = _filled(lines, separator)
        top = find_header(rows)
        below = rows[top + 1 :] or rows[:1]
        if usual_width(below) < 2 or len(rows[top]) < 2:
            continue
        if not (_is_one_column(rows) and (separator in ", " or _commas_split(lines))):
            return separator
    return ";"


def _filled(lines: Sequence[str], separator: str) -> list[list[str]]:
    """The rows that aren't blank, or none if this leaves a cell too long for the csv module."""
    try:
        return [row for row in split(lines, separator) if any(row)]
    except csv.Error:
        return []


def _commas_split(lines: Sequence[str]) -> bool:
    rows = _filled(lines, ",")
    return bool(rows) and len(rows[0]) == usual_width(rows) > 1


def _is_one_column(rows: Sequence[Sequence[str]]) -> bool:
    """Whether one name stands over values that merely have the separator in them."""
    return len(rows[0]) == 1 and not _is_header(rows[find_header(rows)], rows)


def _is_header(row: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether `row` has no numbers, and stands over rows that have."""
    return not any(map(NUMBER.fullmatch, row)) and any(map(NUMBER.fullmatch, rows[-1]))


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The position of the first row that names most of the columns. Above it is a title."""
    width = usual_width(rows)
    in_use = len({j for row in rows for j, cell in enumerate(row[:width]) if cell})
    filled = {i: sum(map(bool, row)) for i, row in enumerate(rows) if any(row)}
    full = [
        i
        for i in filled
        if 2 * (filled[i] + (not rows[i][0])) > in_use and not rows[i][0].startswith("# ")
    ]
    if not full:
        return next(iter(filled), 0)
    for first, second in pairwise(full):
        if not _is_title(rows[first], rows[second], rows[full[-1]], width):
            return first
    return full[-1]


def _is_title(row: Sequence[str], below: Sequence[str], last: Sequence[str], width: int) -> bool:
    """Whether `row`, wide as it is, fits the table worse than the row of names `below` it."""
    if any(NUMBER.fullmatch(cell) or cell in ANYWHERE[1:] for cell in below):
        return False
    fuller = sum(map(bool, below)) > sum(map(bool, row)) or len(row) > width == len(below)
    row_names = not row[0] or len(row) == len(below) - 1
    return fuller and (not row_names or any(map(NUMBER.fullmatch, last)))


def find_decimal(rows: Sequence[Sequence[str]], separator: str) -> str:
    """The decimal mark of the cells in `rows`. `1,234` alone could as well be a thousand."""
    if separator == ",":
        return "."
    cells = [cell for row in rows for cell in row if NUMBER.fullmatch(cell)]
    marked = {
        mark: [c for c in cells if c.count(mark) == 1 and other not in c]
        for mark, other in (".,", ",.")
    }
    clear = {
        mark: sum(not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in found)
        for mark, found in marked.items()
    }
    doubtful = marked[","] + (marked["."] if separator == ";" else [])
    if doubtful and not any(clear.values()):
        raise InputError(
            f"A value such as {doubtful[0]} could have a decimal mark or a mark between "
            "thousands. Give --decimal ',' or --decimal '.', and save the numbers without marks "
            "between thousands."
        )
    return "," if clear[","] > clear["."] else "."
