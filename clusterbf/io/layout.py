"""The layout of a table in a text file or a sheet: its separator, header row and decimal mark.

Each is inferred from the first lines, and an option overrides it. Where they leave it ambiguous, as
`1,234` does the decimal mark, the error names that option. A row is a list of cells, as text.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise, zip_longest
from typing import Any

from clusterbf._util.messages import counted
from clusterbf.errors import InputError
from clusterbf.io.cells import ALWAYS_MISSING, NUMBER, holds_numbers, is_missing_word

SAMPLE_LINES = 1000
"""The layout is taken from so many lines."""
_SAMPLE_CHARACTERS = 1_000_000
_EXTRA_LONG_LINES = 3
"""Taken after the sample has passed its size, so that it has rows below a very long header."""


def first_lines(lines: Iterator[str]) -> list[str]:
    """The first lines, from which the layout is taken: fewer, if they are very long."""
    taken, size = [], 0
    for line in islice(lines, SAMPLE_LINES):
        taken.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            return [*taken, *islice(lines, _EXTRA_LONG_LINES)]
    return taken


def title_notes(lines: int) -> list[str]:
    return [f"Passed over {counted(lines, 'line')} above the header."] if lines else []


def csv_reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def split(lines: Iterable[str], separator: str) -> list[list[str]]:
    """The rows' cells, without the spaces around them."""
    return [[cell.strip() for cell in row] for row in csv_reader(lines, separator)]


def modal_width(rows: Sequence[Sequence[str]]) -> int:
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
        if modal_width(below) < 2 or len(rows[top]) < 2:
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
    return bool(rows) and len(rows[0]) == modal_width(rows) > 1


def _is_one_column(rows: Sequence[Sequence[str]]) -> bool:
    """Whether one name stands over values that merely have the separator in them."""
    return len(rows[0]) == 1 and not _is_header(rows[find_header(rows)], rows)


def _is_header(row: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether `row` has no numbers, and stands over rows that have."""
    return not any(map(NUMBER.fullmatch, row)) and any(map(NUMBER.fullmatch, rows[-1]))


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The position of the first row that names most of the columns. Above it is a title."""
    width = modal_width(rows)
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
    if any(NUMBER.fullmatch(cell) or cell in ALWAYS_MISSING[1:] for cell in below):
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


def check_one_header_row(
    above: Sequence[str], rows: Sequence[Sequence[str]], line: int, text: Collection[str]
) -> None:
    """Refuses a header of two rows.

    `rows[0]` is the header, on `line` of the file, and `above` is the row before it. The columns
    named in `text` are not expected to hold numbers.
    """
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
