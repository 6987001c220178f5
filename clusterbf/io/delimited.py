"""Text files of separated values. pandas reads them, once the layout is known."""

import csv
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import TextIO

import pandas as pd
from pandas.api.types import infer_dtype

from clusterbf.errors import InputError
from clusterbf.io import dialect, missing
from clusterbf.io.columns import LINE
from clusterbf.io.compressed import is_compressed, open_text
from clusterbf.io.header import check_one_row
from clusterbf.io.limits import is_wide
from clusterbf.io.many_columns import read_rows
from clusterbf.io.memory import check_room, room
from clusterbf.io.request import Request
from clusterbf.io.values import EXACT_INTEGERS
from clusterbf.options import ReadOptions

_LONG_ID = re.compile(r"[-+]?[0-9]{16,}")


def read_delimited(request: Request) -> dialect.Cells:
    """The table, with each row's line as its index."""
    path, options = request.path, request.options
    try:
        return _read(path, options, set(request.text))
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"Can't read {path}: {str(error).strip()}. Check its quotation marks, or give "
            "--separator or --skip-rows."
        ) from None


def _open(path: Path, options: ReadOptions) -> AbstractContextManager[TextIO]:
    encoding = options.encoding or "utf-8"
    encoding = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    return open_text(path, encoding)


def _read(path: Path, options: ReadOptions, text: Collection[str]) -> dialect.Cells:
    skipped = options.skip_rows or 0
    with _open(path, options) as file:
        lines = dialect.sample(islice(file, skipped, None))
    if any("\0" in line for line in lines):
        raise UnicodeError
    separator = options.separator
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator, lines, skipped = separator or declared[1], lines[1:], skipped + 1
    separator = separator or dialect.find_separator(lines)
    rows = list(dialect.split(lines, separator))
    if not any(map(any, rows)):
        raise InputError(f"{path} holds no table: it is empty.")
    filled = [i for i, row in enumerate(rows) if any(row)]
    top = dialect.find_header(rows) if options.skip_rows is None else filled[0]
    header, body = rows[top], rows[top + 1 :]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    skipped += max(reader.line_num for _ in islice(reader, top + 1))
    names = _names(header, body, path)
    above = rows[top - 1] if top and options.skip_rows is None else []
    check_one_row(above, [names, *body], skipped, text)
    decimal = options.decimal or dialect.find_decimal(body, separator)
    source = _Body(path, options, skipped, separator, decimal, names)
    source.check_size()
    table = _typed(source, body, [j for j, name in enumerate(names) if name in text])
    table.index = pd.RangeIndex(skipped + 1, skipped + 1 + len(table), name=LINE)
    blank, empty = source.check_rows() if table[source.needed - 1].hasnans else ([], [])
    notes = dialect.title_notes(filled.index(top))
    return dialect.Cells(table.set_axis(names, axis=1), notes, decimal, blank, empty)


def _typed(source: "_Body", sample: list[list[str]], text: list[int]) -> pd.DataFrame:
    """A column that starts as numbers is read as numbers, and again as text if it is not.

    Long ids are read as text too, where they would otherwise pass through float64.
    """
    columns = enumerate(zip_longest(*sample, fillvalue=""))
    numbers = {j for j, cells in columns if dialect.holds_numbers(cells)}.difference(text)
    if is_wide(width := len(source.names)):
        ids = {j for row in sample for j, cell in enumerate(row) if _LONG_ID.fullmatch(cell)}
        others = set(range(width)) - (numbers - ids)
        return read_rows(source.padded_rows, (source.count_lines(), width), others, source.decimal)
    table = source.parse(text, numbers)
    # pandas types each stretch of a long file by itself, and so can read 01 as 1 in only some.
    again = [
        j
        for j in table
        if (table[j].dtype.kind not in "fiu" and j in numbers)
        or infer_dtype(table[j]).startswith("mixed")
        or (table[j].dtype.kind == "f" and max(table[j].max(), -table[j].min()) >= EXACT_INTEGERS)
    ]
    if not again:
        return table
    del table
    return source.parse(text + again, numbers.difference(again))


def _names(header: list[str], body: list[list[str]], path: Path) -> list[str]:
    """The header, with a blank name for R's row names or for separators that end each row."""
    width = dialect.usual_width(body)
    if width <= len(header):
        return header
    if not any(cell for row in body for cell in row[len(header) :]):
        return header + [""] * (width - len(header))
    if width == len(header) + 1 and _are_row_names([row[0] for row in body if any(row)]):
        return ["", *header]
    raise InputError(
        f"The header of {path} has {len(header)} names, but its rows have {width} cells. "
        "Give --separator, or --skip-rows if there is a title above the header."
    )


def _are_row_names(cells: list[str]) -> bool:
    if all(map(str.isdecimal, cells)):
        return all(int(before) < int(after) for before, after in pairwise(cells))
    return len(set(cells)) == len(cells) and not any(map(dialect.NUMBER.fullmatch, cells))


@dataclass(frozen=True)
class _Body:
    """The lines below the header."""

    path: Path
    options: ReadOptions
    skipped: int
    separator: str
    decimal: str
    names: list[str]

    @property
    def needed(self) -> int:
        """The cells that a row must have: up to the last one with a name."""
        return max(j for j, name in enumerate(self.names) if name) + 1

    def check_size(self) -> None:
        """Count the lines of a file that may be too large, which is far quicker than parsing."""
        most = room() // 16
        if not is_compressed(self.path) and self.path.stat().st_size < most:
            return
        lines = separators = 0
        with _open(self.path, self.options) as file:
            while min(lines * len(self.names), lines + separators) <= most:
                if not (block := file.read(1 << 20)):
                    return
                lines += block.count("\n") or block.count("\r")
                separators += block.count(self.separator)
        check_room(min(lines * len(self.names), lines + separators))

    def count_lines(self) -> int:
        with _open(self.path, self.options) as file:
            return sum(1 for _ in islice(file, self.skipped, None))

    def padded_rows(self) -> Iterator[list[str]]:
        """Each with a cell for every name."""
        width = len(self.names)
        with _open(self.path, self.options) as file:
            # The added blank line is a row of its own, unless an open quotation takes it in.
            lines = chain(islice(file, self.skipped, None), ["\n"])
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
            row = next(reader)
            for below in reader:
                if any(row[width:]):
                    self.check_rows()
                yield row if len(row) == width else row[:width] + [""] * (width - len(row))
                row = below
        if row:
            raise csv.Error("a quotation is never closed")

    def parse(self, text: list[int], numbers: Collection[int]) -> pd.DataFrame:
        words = {
            j: missing.SPELLINGS if j in numbers else missing.ANYWHERE
            for j in range(len(self.names))
        }
        with _open(self.path, self.options) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            for _ in range(self.skipped):
                file.readline()
            try:
                return pd.read_csv(
                    file,
                    sep=self.separator,
                    decimal=self.decimal,
                    names=range(len(self.names)),
                    dtype=dict.fromkeys(text, str),
                    index_col=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    na_values=words,
                    **dialect.EXACT,
                )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                if "out of memory" in str(error):
                    raise MemoryError from None
                self.check_rows()
                raise csv.Error(str(error)) from None

    def check_rows(self) -> tuple[list[int], list[int]]:
        """The positions of the blank lines, and of the rows of empty cells.

        A row with too few cells is refused: pandas pads it, though its values may have shifted.
        """
        blank: list[int] = []
        empty: list[int] = []
        with _open(self.path, self.options) as file:
            lines = islice(file, self.skipped, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
            for position, row in enumerate(reader):
                if row == [""] and len(self.names) == 1:
                    continue  # How pandas writes a missing value in a table of one column.
                if not any(map(str.strip, row)):
                    (blank if max(len(row), 1) < self.needed else empty).append(position)
                elif len(row) < self.needed or any(row[len(self.names) :]):
                    raise InputError(
                        f"Line {self.skipped + reader.line_num} of {self.path}, which starts with "
                        f"{row[0][:40]!r}, has {len(row)} cell{'s' * (len(row) > 1)}, but the "
                        f"header has {self.needed}. Correct or remove that line, or give "
                        "--separator or --skip-rows."
                    )
        return blank, empty
