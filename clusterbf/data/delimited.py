"""Text files of separated values. pandas reads them, once the layout is known."""

import csv
import re
import warnings
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion
from pandas.io.common import get_handle

from clusterbf.data import layout
from clusterbf.data.columns import LINE
from clusterbf.data.options import ReadOptions
from clusterbf.errors import InputError

SAMPLE_LINES = 1000
# Before 3.1, pandas by default loses the last digits of a number, and most of 0.000000000012345678.
_EXACT = {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}


def read_delimited(
    path: Path, options: ReadOptions, text: Collection[str]
) -> tuple[pd.DataFrame, int]:
    """The table, with each row's line as its index, and the number of title lines passed over."""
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


def _read(path: Path, options: ReadOptions, text: Collection[str]) -> tuple[pd.DataFrame, int]:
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
    settings = {
        "sep": separator,
        "decimal": options.decimal or layout.find_decimal(body, separator),
        "names": range(len(names)),
        "dtype": {j: str for j, name in enumerate(names) if name in text},
    }
    try:
        table = _parse(path, options, skipped, settings)
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        _blank_rows(path, options, skipped, separator, names)
        raise csv.Error("a quotation mark is never closed, or a row is too long") from None
    table.index = pd.RangeIndex(skipped + 1, skipped + 1 + len(table), name=LINE)
    last = table[max(j for j, name in enumerate(names) if name)]
    if last.isna().any() or last.dtype.kind == "O":
        blank = _blank_rows(path, options, skipped, separator, names)
        table = _without(table, blank) if blank else table
    table.columns = pd.Index(names)
    return table, filled.index(top)


def _names(header: list[str], body: list[list[str]], path: Path) -> list[str]:
    """The header, with a blank name for R's row names or for separators that end each row."""
    width = layout.usual_width(body)
    if width <= len(header):
        return header
    if not any(cell for row in body for cell in row[len(header) :]):
        return header + [""] * (width - len(header))
    first = [row[0] for row in body if any(row)]
    if width == len(header) + 1 and len(set(first)) == len(first):
        return ["", *header]
    raise InputError(
        f"The header of {path} has {len(header)} names, but its rows have {width} cells. "
        "Give --separator, or --skip-rows if there is a title above the header."
    )


def _parse(
    path: Path, options: ReadOptions, skipped: int, settings: dict[str, Any]
) -> pd.DataFrame:
    with _open(path, options) as opened, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)
        for _ in range(skipped):
            opened.handle.readline()
        table = pd.read_csv(
            opened.handle,
            header=None,
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=layout.GAPS,
            **_EXACT,
            **settings,
        )
    table.attrs["decimal"] = settings["decimal"]
    return table


def _blank_rows(
    path: Path, options: ReadOptions, skipped: int, separator: str, names: list[str]
) -> list[int]:
    """The positions of the blank rows. pandas pads a short row with gaps: here it is refused."""
    needed = max(j for j, name in enumerate(names) if name) + 1
    blank = []
    with _open(path, options) as opened:
        lines = islice(opened.handle, skipped, None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for position, row in enumerate(reader):
            if not any(map(str.strip, row)):
                blank.append(position)
            elif not needed <= len(row) <= len(names):
                raise InputError(
                    f"Line {skipped + reader.line_num} of {path}, which starts with {row[0]!r}, "
                    f"has {len(row)} cells, but the header has {len(names)}. Correct or remove "
                    "that line, or give --separator or --skip-rows."
                )
    return blank


def _without(table: pd.DataFrame, positions: list[int]) -> pd.DataFrame:
    keep = np.ones(len(table), dtype=bool)
    keep[positions] = False
    return table[keep]
