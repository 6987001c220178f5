"""Text files of separated values, which may be compressed.

`layout.py` finds the separator, the header and the decimal mark in the first lines, and pandas then
parses the file. Two things are added to it. A row with too few cells is refused, where pandas would
pad it. And a wide file is parsed into one block of floats, in half the time and memory that pandas
takes for its many columns.
"""

import csv
import io
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion
from pandas.api.types import infer_dtype
from pandas.io.common import get_handle, infer_compression

from clusterbf._util.messages import counted
from clusterbf.errors import InputError
from clusterbf.io import layout
from clusterbf.io.cells import (
    ALWAYS_MISSING,
    FLOAT_INTEGER_LIMIT,
    MISSING_AMONG_NUMBERS,
    NUMBER,
    holds_numbers,
    is_missing_word,
    parse_number,
)
from clusterbf.io.columns import LINE
from clusterbf.io.memory import BYTES_PER_CELL, check_room, memory_limit
from clusterbf.io.request import RawTable, ReadRequest
from clusterbf.io.wide import is_wide, with_replaced

_LONG_ID = re.compile(r"[-+]?[0-9]{16,}")
_CELLS_PER_BATCH = 1 << 15
_READ_CSV: dict[str, Any] = {"skip_blank_lines": False, "keep_default_na": False}
if NumpyVersion(pd.__version__) < "3.1.0":  # By default it loses the last digits of a number.
    _READ_CSV["float_precision"] = "round_trip"


def read_delimited(request: ReadRequest) -> RawTable:
    """The table, indexed by each row's line in the file."""
    try:
        return _read(request)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"Can't read {request.path}: {str(error).strip()}. Check its quotation marks, or give "
            "--separator or --skip-rows."
        ) from None


@contextmanager
def open_text(path: Path, encoding: str | None = None, skipped: int = 0) -> Iterator[TextIO]:
    """The text after `skipped` lines, decompressed if the suffix says so."""
    path, encoding = path.absolute(), encoding or "utf-8"
    encoding = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    compression = infer_compression(path, "infer")
    with get_handle(path, "r", encoding=encoding, compression=compression) as opened:
        for _ in islice(opened.handle, skipped):
            pass
        yield opened.handle


def _open(request: ReadRequest, skipped: int) -> AbstractContextManager[TextIO]:
    return open_text(request.path, request.options.encoding, skipped)


def _read(request: ReadRequest) -> RawTable:
    options, text = request.options, set(request.text)
    skipped, separator = options.skip_rows or 0, options.separator
    with _open(request, skipped) as file:
        lines = layout.first_lines(file)
    if any("\0" in line for line in lines):
        raise UnicodeError  # UTF-16 can be valid UTF-8, and would be split into nonsense.
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # Excel's convention.
        separator, lines, skipped = separator or declared[1], lines[1:], skipped + 1
    separator = separator or layout.find_separator(lines)
    rows = layout.split(lines, separator)
    filled = [i for i, row in enumerate(rows) if any(row)]
    if not filled:
        raise InputError(f"{request.path} holds no table: it is empty.")
    top = layout.find_header(rows) if options.skip_rows is None else filled[0]
    reader = layout.csv_reader(lines, separator)
    skipped += max(reader.line_num for _ in islice(reader, top + 1))  # A cell can span lines.
    sample = rows[top + 1 :]
    names = _column_names(rows[top], sample, request.path)
    above = rows[top - 1] if top and options.skip_rows is None else []
    layout.check_one_header_row(above, [names, *sample], skipped, text)
    decimal = options.decimal or layout.find_decimal(sample, separator)
    body = _Body(request, skipped, separator, decimal, names)
    body.check_size()
    table = body.read(sample, [j for j, name in enumerate(names) if name in text])
    table.index = pd.RangeIndex(skipped + 1, skipped + 1 + len(table), name=LINE)
    table.columns = pd.Index(names)
    if table.iloc[:, body.required - 1].hasnans:  # As it has if any row is short or empty.
        table = body.without_empty_rows(table)
    return RawTable(table, layout.title_notes(filled.index(top)), decimal)


def _column_names(header: list[str], sample: list[list[str]], path: Path) -> list[str]:
    """The header, with a blank name for R's row names or for separators that end each row."""
    width = layout.modal_width(sample)
    if width <= len(header):
        return header
    if not any(cell for row in sample for cell in row[len(header) :]):
        return header + [""] * (width - len(header))
    if width == len(header) + 1 and _are_row_names([row[0] for row in sample if any(row)]):
        return ["", *header]
    raise InputError(
        f"The header of {path} has {len(header)} names, but its rows have {width} cells. "
        "Give --separator, or --skip-rows if there is a title above the header."
    )


def _are_row_names(cells: list[str]) -> bool:
    """Whether these are increasing integers, or distinct words."""
    if all(map(str.isdecimal, cells)):
        return all(int(before) < int(after) for before, after in pairwise(cells))
    return len(set(cells)) == len(cells) and not any(map(NUMBER.fullmatch, cells))


@dataclass(frozen=True)
class _Body:
    """The lines below the header, which ends on line `skipped`. Columns are given by position."""

    request: ReadRequest
    skipped: int
    separator: str
    decimal: str
    names: list[str]

    @property
    def required(self) -> int:
        """The number of cells that a row must have: up to the last column with a name."""
        return max(j for j, name in enumerate(self.names) if name) + 1

    def check_size(self) -> None:
        """Refuses a file that can't fit in memory, by a count that is far quicker than parsing."""
        path, limit = self.request.path, memory_limit() // BYTES_PER_CELL
        if not infer_compression(path, "infer") and path.stat().st_size < limit:
            return
        cells = lines = separators = 0
        with _open(self.request, 0) as file:
            while cells <= limit and (block := file.read(1 << 20)):
                lines += block.count("\n") or block.count("\r")
                separators += block.count(self.separator)
                cells = min(lines * len(self.names), lines + separators)
        check_room(cells)

    def read(self, sample: list[list[str]], text: list[int]) -> pd.DataFrame:
        """A column that is numeric in `sample` is read as numbers, and again as text if it isn't.

        Long identifiers are read as text too, where they would otherwise pass through float64.
        """
        columns = enumerate(zip_longest(*sample, fillvalue=""))
        numeric = {j for j, cells in columns if holds_numbers(cells)}.difference(text)
        if is_wide(width := len(self.names)):
            ids = {j for row in sample for j, cell in enumerate(row) if _LONG_ID.fullmatch(cell)}
            return self._read_wide(set(range(width)) - (numeric - ids))
        table = self._read_csv(text, numeric)
        # pandas types each chunk of a long file by itself, and so can read 01 as 1 in only some.
        again = [
            j
            for j, column in table.items()
            if (column.dtype.kind not in "fiu" and j in numeric)
            or infer_dtype(column).startswith("mixed")
            or (
                column.dtype.kind == "f" and max(column.max(), -column.min()) >= FLOAT_INTEGER_LIMIT
            )
        ]
        if not again:
            return table
        del table
        return self._read_csv(text + again, numeric.difference(again))

    def without_empty_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Drops blank lines, and rows of empty cells unless the request keeps the inner ones."""
        blank, empty = self._scan_rows()
        keep = np.ones(len(table), bool)
        keep[blank + empty] = False
        if self.request.keep_empty_rows and keep.any():
            last = np.flatnonzero(keep)[-1]
            keep[[position for position in empty if position < last]] = True
        return table if keep.all() else table[keep]

    def _read_csv(self, text: list[int], numeric: Collection[int]) -> pd.DataFrame:
        columns = range(len(self.names))
        missing = {j: MISSING_AMONG_NUMBERS if j in numeric else ALWAYS_MISSING for j in columns}
        with _open(self.request, self.skipped) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            try:
                return pd.read_csv(
                    file,
                    sep=self.separator,
                    decimal=self.decimal,
                    names=columns,
                    dtype=dict.fromkeys(text, str),
                    index_col=False,
                    skipinitialspace=True,
                    na_values=missing,
                    **_READ_CSV,
                )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                if "out of memory" in str(error):
                    raise MemoryError from None
                self._scan_rows()
                raise csv.Error(str(error)) from None

    def _scan_rows(self) -> tuple[list[int], list[int]]:
        """The positions of the blank lines, and of the rows of empty cells.

        Raises an InputError for a row with too few or too many cells, whose values may be shifted.
        """
        blank, empty, required = list[int](), list[int](), self.required
        with _open(self.request, self.skipped) as file:
            reader = layout.csv_reader(file, self.separator)
            for position, row in enumerate(reader):
                if row == [""] and len(self.names) == 1:
                    continue  # How pandas writes a missing value in a table of one column.
                if not any(map(str.strip, row)):
                    (blank if max(len(row), 1) < required else empty).append(position)
                elif len(row) < required or any(row[len(self.names) :]):
                    raise InputError(
                        f"Line {self.skipped + reader.line_num} of {self.request.path}, which "
                        f"starts with {row[0][:40]!r}, has {counted(len(row), 'cell')}, but the "
                        f"header has {required:,}. Correct or remove that line, or give "
                        "--separator or --skip-rows."
                    )
        return blank, empty

    def _read_wide(self, text: set[int]) -> pd.DataFrame:
        """One block of floats, beside the `text` columns and any others that hold a word."""
        with _open(self.request, self.skipped) as file:
            numbers = np.empty((sum(1 for _ in file), len(self.names)))
        cells: dict[int, list[str]] = {j: [] for j in text}
        rows, count, worded = self._padded_rows(), 0, set[int]()
        while batch := list(islice(rows, _CELLS_PER_BATCH // len(self.names) + 1)):
            for row in batch:
                for j, column in cells.items():
                    column.append(sys.intern(row[j]))
                for j in chain(text, worded):
                    row[j] = "0"
            numbers[count : count + len(batch)] = _parse_batch(batch, self.decimal, worded)
            count += len(batch)
        if worded:
            del numbers
            return self._read_wide(text | worded)
        columns = {j: pd.Series(column, dtype=str) for j, column in cells.items()}
        return with_replaced(
            pd.DataFrame(numbers[:count], copy=False),
            {j: column.mask(column.isin(ALWAYS_MISSING)).array for j, column in columns.items()},
        )

    def _padded_rows(self) -> Iterator[list[str]]:
        """The rows, each with exactly one cell for each name."""
        width = len(self.names)
        with _open(self.request, self.skipped) as file:
            # The added blank line is a row of its own, unless an open quotation takes it in.
            reader = layout.csv_reader(chain(file, ["\n"]), self.separator)
            row = next(reader)
            for below in reader:
                if any(row[width:]):
                    self._scan_rows()
                yield row if len(row) == width else row[:width] + [""] * (width - len(row))
                row = below
        if row:
            raise csv.Error("a quotation is never closed")


def _parse_batch(rows: list[list[str]], decimal: str, worded: set[int]) -> np.ndarray:
    """The cells as floats. Adds to `worded` each column with a cell that is no number or NA."""
    with suppress(ValueError):  # pandas parses one long column far faster than Python its cells.
        column = pd.read_csv(
            io.StringIO("\n".join(map("\n".join, rows)) + "\n"),
            sep="\x1f",
            decimal=decimal,
            names=[0],
            dtype=float,
            quoting=csv.QUOTE_NONE,
            na_values=MISSING_AMONG_NUMBERS,
            **_READ_CSV,
        )
        return column.to_numpy().reshape(len(rows), len(rows[0]))
    numbers = np.full((len(rows), len(rows[0])), np.nan)
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            try:
                numbers[i, j] = parse_number(cell, decimal)
            except ValueError:
                if not is_missing_word(cell):
                    worded.add(j)
    return numbers
