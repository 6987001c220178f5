"""Excel and OpenDocument workbooks, a row at a time.

openpyxl reads `.xlsx`, because it streams: a stray cell far from the table costs nothing. calamine
reads the formats that openpyxl can't. It allocates the whole rectangle up to the farthest cell, at
32 bytes a cell, refuses over 10^8 of them, and aborts the process if the allocation fails.
"""

import os
import pickle
import subprocess
import sys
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
from clusterbf.io import layout
from clusterbf.io.cells import is_missing_word, label
from clusterbf.io.columns import LINE, unnamed
from clusterbf.io.memory import check_room
from clusterbf.io.request import RawTable, ReadRequest

Row = tuple[int, dict[int, Any]]
"""A row's line, and by position its cells that aren't blank."""

_XML_BYTES_PER_CELL = 50
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml/"
_ERROR_VALUES = {
    "#NULL!",
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NAME?",
    "#NUM!",
    "#N/A",
    "#SPILL!",
    "#CALC!",
}


def read_xlsx(request: ReadRequest) -> RawTable:
    """Strict Open XML, which has the same suffix, goes to calamine."""
    import openpyxl

    with zipfile.ZipFile(request.path) as archive:
        check_room(max(part.file_size for part in archive.infolist()) // _XML_BYTES_PER_CELL)
        if _STRICT_NAMESPACE in archive.read("_rels/.rels"):
            return read_with_calamine(request)
    with closing(
        openpyxl.load_workbook(request.path, read_only=True, data_only=True, keep_links=False)
    ) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()
        return _read({sheet.title: sheet.values for sheet in book.worksheets}, request)


def read_with_calamine(request: ReadRequest) -> RawTable:
    """Runs this module as a child process, so that an abort there is a MemoryError here.

    multiprocessing would run the user's script again, or fork a process that has threads.
    """
    import_module("python_calamine")  # A missing extra gets its own error.
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps(request),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"},
    )
    if child.returncode:
        said, killed = child.stderr.decode(errors="replace"), child.returncode == -9
        if killed or "memory allocation of" in said or "MemoryError" in said:
            raise MemoryError
        raise RuntimeError(said)
    if isinstance(outcome := pickle.loads(child.stdout), InputError):
        raise outcome
    return outcome


def _calamine(request: ReadRequest) -> RawTable | InputError:
    from python_calamine import load_workbook

    def rows(name: str) -> Iterator[Sequence[Any]]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.start:
            yield from sheet.iter_rows()

    with load_workbook(request.path) as book:
        try:
            return _read({name: rows(name) for name in book.sheet_names}, request)
        except InputError as error:
            return error


def _read(sheets: Mapping[str, Iterable[Sequence[Any]]], request: ReadRequest) -> RawTable:
    """The chosen one of the `sheets`, each of which yields its rows from line 1."""
    if request.options.sheet is not None:
        name = request.named(list(sheets), "sheet")
        sheets = {name: sheets[name]}
    opened = {name: _Sheet(rows, request) for name, rows in sheets.items()}
    headers = {name: sheet.names.values() for name, sheet in opened.items() if sheet.names}
    if not headers and len(sheets) == 1:
        raise InputError(f"The sheet {next(iter(sheets))!r} of {request.path} is empty.")
    name, notes = request.choose(headers, "sheet")
    sheet = opened[name]
    notes += layout.title_notes(sheet.title_rows)
    return RawTable(sheet.table(), notes, request.options.decimal or ".")


class _Sheet:
    """A sheet whose first rows have been read, to find its header."""

    def __init__(self, rows: Iterable[Sequence[Any]], request: ReadRequest) -> None:
        skipped = request.options.skip_rows
        self.request, self.rest = request, _filled(rows, skipped or 0)
        self.first = list(islice(self.rest, layout.SAMPLE_LINES))
        positions = sorted({0}.union(*(cells for _, cells in self.first)))
        self.words = [[label(cells.get(j, "")) for j in positions] for _, cells in self.first]
        self.title_rows = layout.find_header(self.words) if skipped is None else 0
        header = self.first[self.title_rows][1] if self.first else {}
        self.names = {j: label(cell) for j, cell in header.items()}

    def table(self) -> pd.DataFrame:
        title, line = self.title_rows, self.first[self.title_rows][0]
        above = self.words[title - 1] if title and self.first[title - 1][0] == line - 1 else []
        layout.check_one_header_row(above, self.words[title:], line, self.request.text)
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
    """The rows after the first `skipped` that have something in them."""
    for line, row in enumerate(islice(rows, skipped, None), skipped + 1):
        if row and (cells := {j: c for j, c in enumerate(row) if c is not None and _is_visible(c)}):
            yield line, cells


def _is_visible(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


class _Column:
    """A column as it is read: its numbers as float64, and its other cells with their positions."""

    def __init__(self) -> None:
        self.numbers = array("d")
        self.positions = array("q")
        self.others: list[Any] = []

    def put(self, position: int, cell: Any) -> None:
        if type(cell) in (float, int):
            if len(self.numbers) < position:
                self._pad(position)
            self.numbers.append(cell)
        elif cell not in _ERROR_VALUES:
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
    """Each row's line, and the columns by position. Cells alone to the right are no row."""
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


if __name__ == "__main__":
    pickle.dump(_calamine(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
