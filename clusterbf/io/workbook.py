"""Workbooks, a row at a time, so that only the cells that hold something take memory."""

import zipfile
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from importlib import import_module
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io import dialect
from clusterbf.io.apart import call_apart
from clusterbf.io.columns import LINE
from clusterbf.io.header import check_one_row, unnamed
from clusterbf.io.memory import check_room
from clusterbf.io.missing import is_missing_word
from clusterbf.io.request import Request
from clusterbf.io.values import label

Row = tuple[int, dict[int, Any]]
"""A row's line, and by position its cells that aren't blank."""

_XML_BYTES_A_CELL = 50
_STRICT = b"purl.oclc.org/ooxml/"
_ERRORS = {"#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A", "#SPILL!", "#CALC!"}


def read_xlsx(request: Request) -> dialect.Cells:
    """openpyxl streams. calamine holds every cell up to the farthest one, at 32 bytes each.

    Only calamine reads Strict Open XML.
    """
    import openpyxl

    with zipfile.ZipFile(request.path) as archive:
        check_room(max(part.file_size for part in archive.infolist()) // _XML_BYTES_A_CELL)
        if _STRICT in archive.read("_rels/.rels"):
            return read_other_workbook(request)
    with closing(
        openpyxl.load_workbook(request.path, read_only=True, data_only=True, keep_links=False)
    ) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()
        return _read({sheet.title: sheet.values for sheet in book.worksheets}, request)


def read_other_workbook(request: Request) -> dialect.Cells:
    import_module("python_calamine")  # Here, a missing extra gets its own error.
    return call_apart(_read_with_calamine, request)


def _read_with_calamine(request: Request) -> dialect.Cells:
    from python_calamine import load_workbook

    def rows(name: str) -> Iterator[Sequence[Any]]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.start:
            yield from sheet.iter_rows()

    with load_workbook(request.path) as book:
        return _read({name: rows(name) for name in book.sheet_names}, request)


def _read(sheets: Mapping[str, Iterable[Sequence[Any]]], request: Request) -> dialect.Cells:
    if request.options.sheet is not None:
        name = request.named(list(sheets), "sheet")
        sheets = {name: sheets[name]}
    opened = {name: _Sheet(rows, request) for name, rows in sheets.items()}
    headers = {name: sheet.names.values() for name, sheet in opened.items() if sheet.names}
    if not headers and len(sheets) == 1:
        raise InputError(f"The sheet {next(iter(sheets))!r} of {request.path} is empty.")
    name, notes = request.choose(headers, "sheet")
    sheet = opened[name]
    notes += dialect.title_notes(sheet.title)
    return dialect.Cells(sheet.table(), notes, request.options.decimal or ".")


class _Sheet:
    """A sheet whose first rows have been read, to find its header."""

    def __init__(self, rows: Iterable[Sequence[Any]], request: Request) -> None:
        skipped = request.options.skip_rows
        self.request, self.rest = request, _filled(rows, skipped or 0)
        self.first = list(islice(self.rest, dialect.SAMPLE_LINES))
        positions = sorted({0}.union(*(cells for _, cells in self.first)))
        self.words = [[label(cells.get(j, "")) for j in positions] for _, cells in self.first]
        self.title = dialect.find_header(self.words) if skipped is None else 0
        header = self.first[self.title][1] if self.first else {}
        self.names = {j: label(cell) for j, cell in header.items()}

    def table(self) -> pd.DataFrame:
        title, line = self.title, self.first[self.title][0]
        above = self.words[title - 1] if title and self.first[title - 1][0] == line - 1 else []
        check_one_row(above, self.words[title:], line, self.request.text)
        lines, columns = _gather(chain(self.first[title + 1 :], self.rest), self.names)
        order = sorted(columns)
        names = [self.names.get(j) or unnamed(j, self.names.values()) for j in order]
        values = {
            j: columns.pop(j).values(len(lines), name in self.request.text)
            for j, name in zip(order, names, strict=True)
        }
        table = pd.DataFrame(values, copy=False).set_axis(pd.Index(lines, name=LINE))
        if self.request.keep_empty_rows and len(lines):
            check_room((lines[-1] - line) * len(names))
            table = table.reindex(pd.RangeIndex(line + 1, lines[-1] + 1, name=LINE))
        return table.set_axis(names, axis=1)


def _filled(rows: Iterable[Sequence[Any]], skipped: int) -> Iterator[Row]:
    for line, row in enumerate(islice(rows, skipped, None), skipped + 1):
        if row and (cells := {j: c for j, c in enumerate(row) if c is not None and _shows(c)}):
            yield line, cells


def _shows(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


class _Column:
    """Its numbers as float64, and beside them whatever else it holds."""

    def __init__(self) -> None:
        self.numbers = array("d")
        self.positions = array("q")
        self.others: list[Any] = []

    def put(self, position: int, cell: Any) -> None:
        if type(cell) in (float, int):
            if len(self.numbers) < position:
                self._pad(position)
            self.numbers.append(cell)
        elif cell not in _ERRORS:
            self.positions.append(position)
            self.others.append(cell)

    def _pad(self, rows: int) -> None:
        self.numbers += array("d", [np.nan]) * (rows - len(self.numbers))

    def values(self, rows: int, text: bool) -> pd.Series:
        self._pad(rows)
        numbers = np.frombuffer(self.numbers)
        if not self.others or (not text and all(map(is_missing_word, self.others))):
            return pd.Series(numbers, copy=False)
        cells = numbers.astype(object)
        cells[self.positions] = self.others
        return pd.Series(cells, dtype=object, copy=False)


def _gather(rows: Iterable[Row], names: Mapping[int, str]) -> tuple[np.ndarray, dict[int, _Column]]:
    """The lines and the columns. Cells that stand alone to the right of the table are no row."""
    lines, columns, last = array("q"), {j: _Column() for j in names}, max(names)
    for line, cells in rows:
        if next(iter(cells)) > last:
            continue
        for j, cell in cells.items():
            if j not in columns:
                check_room(len(lines) * len(columns))
                columns[j] = _Column()
            columns[j].put(len(lines), cell)
        lines.append(line)
    return np.array(lines), columns
