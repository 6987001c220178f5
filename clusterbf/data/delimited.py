"""Text files of separated values. pandas reads them, once the layout is known."""

import csv
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.lib import NumpyVersion
from pandas.api.types import infer_dtype
from pandas.io.common import get_handle

from clusterbf.data import layout
from clusterbf.data.columns import LINE
from clusterbf.data.options import ReadOptions
from clusterbf.errors import InputError

SAMPLE_LINES = 1000
# Before 3.1, pandas by default loses the last digits of a number, and most of 0.000000000012345678.
_EXACT = {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}


def read_delimited(path: Path, options: ReadOptions, text: Collection[str]) -> layout.Cells:
    """The table, with each row's line as its index."""
    try:
        return _read(path, options, text)
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding or 'UTF-8'} text. Name its encoding with --encoding: "
            "cp1252 is usual from Excel on Windows, and utf-16 for its 'Unicode text'."
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"Can't read {path}: {str(error).strip()}. Check its quotation marks, or give "
            "--separator or --skip-rows."
        ) from None


def _open(path: Path, options: ReadOptions) -> Any:
    encoding = options.encoding or "utf-8"
    encoding = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    return get_handle(path, "r", encoding=encoding, compression="infer")


def _read(path: Path, options: ReadOptions, text: Collection[str]) -> layout.Cells:
    skipped = options.skip_rows or 0
    with _open(path, options) as opened:
        lines = list(islice(opened.handle, skipped, skipped + SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError
    separator = options.separator
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator, lines, skipped = separator or declared[1], lines[1:], skipped + 1
    separator = separator or layout.find_separator(lines)
    rows = list(layout.split(lines, separator))
    if not any(map(any, rows)):
        raise InputError(f"{path} holds no table: it is empty.")
    filled = [i for i, row in enumerate(rows) if any(row)]
    top = layout.find_header(rows) if options.skip_rows is None else filled[0]
    header, body = rows[top], rows[top + 1 :]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    skipped += max(reader.line_num for _ in islice(reader, top + 1))
    names = _names(header, body, path)
    decimal = options.decimal or layout.find_decimal(body, separator)
    source = _Body(path, options, skipped, separator, decimal, names)
    table = source.parse([j for j, name in enumerate(names) if name in text])
    # pandas types each stretch of a long file by itself, and so can read 01 as 1 in only some.
    if mixed := [j for j in table if infer_dtype(table[j]).startswith("mixed")]:
        del table
        table = source.parse([j for j, name in enumerate(names) if name in text or j in mixed])
    table.index = pd.RangeIndex(skipped + 1, skipped + 1 + len(table), name=LINE)
    blank, empty = source.check_rows() if table[source.needed - 1].hasnans else ([], [])
    return layout.Cells(table.set_axis(names, axis=1), filled.index(top), decimal, blank, empty)


def _names(header: list[str], body: list[list[str]], path: Path) -> list[str]:
    """The header, with a blank name for R's row names or for separators that end each row."""
    width = layout.usual_width(body)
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
    return len(set(cells)) == len(cells) and not any(map(layout.NUMBER.fullmatch, cells))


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

    def parse(self, text: list[int]) -> pd.DataFrame:
        with _open(self.path, self.options) as opened, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            for _ in range(self.skipped):
                opened.handle.readline()
            try:
                return pd.read_csv(
                    opened.handle,
                    sep=self.separator,
                    decimal=self.decimal,
                    names=range(len(self.names)),
                    dtype=dict.fromkeys(text, str),
                    index_col=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    na_values=layout.GAPS,
                    **_EXACT,
                )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                self.check_rows()
                raise csv.Error(str(error)) from None

    def check_rows(self) -> tuple[list[int], list[int]]:
        """The positions of the blank lines, and of the rows of empty cells.

        A row with too few cells is refused: pandas pads it, though its values may have shifted.
        """
        blank: list[int] = []
        empty: list[int] = []
        with _open(self.path, self.options) as opened:
            lines = islice(opened.handle, self.skipped, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
            for position, row in enumerate(reader):
                if row == [""] and len(self.names) == 1:
                    continue  # How pandas writes a gap in a table of one column.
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
