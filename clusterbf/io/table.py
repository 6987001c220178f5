"""A file or a frame, as a pandas table with distinct names and with its missing values marked."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io.columns import UNNAMED, spellings
from clusterbf.io.delimited import read_delimited
from clusterbf.io.dialect import Cells, number
from clusterbf.io.formats import READERS
from clusterbf.io.header import REPEATED, unnamed
from clusterbf.io.memory import within_memory
from clusterbf.io.missing import ANYWHERE, is_missing_word
from clusterbf.io.request import Request
from clusterbf.io.values import EXACT_INTEGERS, label
from clusterbf.io.wide import plain_columns, side_by_side, with_replaced
from clusterbf.options import ReadOptions

NOTES = "clusterbf notes"
"""The key, in a table's `attrs`, of what the reader has to say about it."""

_PADDED_CODE = re.compile(r"0\d")
_WHOLE = re.compile(r"[-+]?[0-9]+")
_TRUTH = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}


@within_memory()
def read_table(
    source: Any,
    options: ReadOptions = ReadOptions(),
    *,
    text: Collection[str] = (),
    wanted: Collection[str] = (),
    keep_empty_rows: bool = False,
) -> pd.DataFrame:
    """Read a path, a pandas or polars frame, or a dict of columns. The source is not changed.

    The columns that are named in `text` are not read as numbers. Of several sheets, the one with
    the `wanted` columns is read, and a pandas index with a `wanted` name becomes a column.
    `keep_empty_rows` makes a row of empty cells between other rows a row of missing values.
    Columns that share a name come as one, for `check_unrepeated` to refuse.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        cells = _read_file(Request(path, options, text, wanted, keep_empty_rows))
        table, decimal, notes = cells.rows(keep_empty_rows), cells.decimal, tuple(cells.notes)
    else:
        table, decimal = _frame(source), None
        notes = table.attrs.get(NOTES, ())
    table = _with_wanted_index(table, wanted)
    typed = NOTES in table.attrs  # Read before, perhaps with another decimal mark: text stays text.
    if not len(table):
        raise InputError("The table has no rows.")
    names, text = tidy_names(table.columns.tolist()), set(text)
    counts = Counter(names)
    columns, seen = dict[int, Any](), set[str]()
    for j, (name, plain) in enumerate(zip(names, plain_columns(table), strict=True)):
        if name in seen:
            columns[j] = None
        elif not plain or UNNAMED.fullmatch(name):
            column = _tidy(table.iloc[:, j], decimal, typed or name in text, options.encoding)
            columns[j] = None if UNNAMED.fullmatch(name) and column.isna().all() else column.array
        if counts[name] > 1 and columns.get(j, name) is not None:
            seen.add(name)
    result = with_replaced(table, columns)
    names = [name for j, name in enumerate(names) if columns.get(j, name) is not None]
    if names != result.columns.tolist():
        result.columns = pd.Index(names)
    repeated = {name: count for name, count in counts.items() if count > 1}
    result.attrs = {NOTES: notes, REPEATED: table.attrs.get(REPEATED, {}) | repeated}
    return result


def _with_wanted_index(table: pd.DataFrame, wanted: Collection[str]) -> pd.DataFrame:
    levels = [name for name in table.index.names if isinstance(name, str)]
    added = [
        name
        for name in dict.fromkeys(levels)
        if spellings(name, list(wanted)) and not spellings(name, tidy_names(table.columns.tolist()))
    ]
    columns = {name: table.index.get_level_values(name) for name in added}
    return (
        side_by_side([table, pd.DataFrame(columns, table.index)], table.attrs) if added else table
    )


def _read_file(request: Request) -> Cells:
    path = request.path
    if not path.is_file():
        raise InputError(f"There is no file {path}." + " It is a folder." * path.is_dir())
    reader, extra = READERS.get(path.suffix.lower(), (read_delimited, ""))
    try:
        return reader(request)
    except (InputError, MemoryError):
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not {request.options.encoding or 'UTF-8'} text. Name its encoding with "
            "--encoding: cp1252 is usual from Excel on Windows, and utf-16 for its 'Unicode text'."
        ) from None
    except ImportError as error:
        advice = f"Install it with: pip install 'clusterbf[{extra}]'" if extra else str(error)
        raise InputError(f"Reading {path.name} needs another package. {advice}") from None
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = str(error).strip().rpartition("\n")[2].rstrip(".") or type(error).__name__
        raise InputError(f"Can't read {path} as a {path.suffix or 'text'} file: {cause}.") from None


def _frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if type(source).__module__.startswith("polars") and hasattr(source, "lazy"):
        frame = source.lazy().collect()
        return pd.DataFrame({c.name: _from_polars(c) for c in frame.get_columns()}, copy=False)
    if isinstance(source, Mapping):
        try:
            single = all(map(pd.api.types.is_scalar, source.values()))
            return pd.DataFrame([source] if single else dict(source))
        except ValueError as error:
            raise InputError(f"The columns don't make a table: {error}.") from None
    raise InputError(
        f"The data must be a path, or a pandas or polars DataFrame, not {type(source).__name__}."
    )


def _from_polars(column: Any) -> Any:
    """Through NumPy, because polars's own conversion needs pyarrow."""
    kind = column.dtype.base_type().__name__
    if kind == "Enum":
        return pd.Categorical(column.to_list(), categories=column.dtype.categories.to_list())
    if kind == "Categorical":
        return pd.Categorical(column.to_list())
    if column.dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    if kind in ("Int64", "UInt64") and column.null_count():  # As floats, long ids would merge.
        whole = column.fill_null(0).to_numpy()
        return pd.arrays.IntegerArray(whole, column.is_null().to_numpy())
    return column.to_numpy()


def tidy_names(header: Sequence[Any]) -> list[str]:
    """With no space at either end, and none empty."""
    names = [label(name) for name in header]
    taken = set(names)
    return [name or unnamed(j, taken) for j, name in enumerate(names)]


def _tidy(column: pd.Series, decimal: str | None, is_text: bool, encoding: str | None) -> pd.Series:
    """Give a column of objects or text its type. With a `decimal` mark, text may be numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories("") if "" in column.cat.categories else column
    if column.dtype.kind == "f" and not isinstance(column.dtype, np.dtype):
        return _floats(column)  # A nullable column can hold NaN besides its own missing values.
    if column.dtype.kind not in "OSU":
        return column
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return _keeping_ids(column, _floats(column))
    if held == "bytes" and encoding:
        column = column.str.decode(encoding, "backslashreplace")
    if held == "string":
        text = column.str.strip()
    else:
        text = column.astype(object).map(label, na_action="ignore")
    text = text.where(~text.isin(ANYWHERE))
    distinct = text.dropna().unique()
    if len(distinct) and all(value in _TRUTH for value in distinct):
        return text.map(_TRUTH).astype("boolean")
    if is_text:
        if held == "string" and len(distinct):
            return text
        return as_numbers(text, None)
    if decimal is None and held == "string" and _is_meant_as_text(distinct):
        return text
    return as_numbers(text, decimal, words=True)


def _is_meant_as_text(distinct: Collection[str]) -> bool:
    """In a typed source, only a word for a missing value explains why numbers would be text."""
    if not len(distinct):
        return False
    return not any(map(is_missing_word, distinct)) or any(map(_PADDED_CODE.match, distinct))


def as_numbers(text: pd.Series, decimal: str | None, words: bool = False) -> pd.Series:
    """Numbers, if every cell is one or, with `words`, stands for a missing value."""
    try:
        numbers = {
            cell: np.nan if words and is_missing_word(cell) else number(str(cell), decimal)
            for cell in text.dropna().unique()
        }
    except ValueError:
        return text
    return _keeping_ids(text, _floats(text.map(numbers)))


def _keeping_ids(cells: pd.Series, floats: pd.Series) -> pd.Series:
    """`floats`, unless `cells` are whole numbers too long for float64, as ids can be.

    Those become 64-bit integers. Still longer ones become text, if as floats some would merge.
    """
    present = floats.notna().to_numpy()
    if not (floats.abs() >= EXACT_INTEGERS).any():
        return floats
    digits = cells.astype(object).where(present).map(str, na_action="ignore")
    if not all(map(_WHOLE.fullmatch, digits[present])):
        return floats
    whole = [int(cell) if known else None for cell, known in zip(digits, present, strict=True)]
    if floats.abs().max() < 2.0**63:
        return pd.Series(pd.array(whole, dtype="Int64"))
    return digits if len(set(whole) - {None}) > floats.nunique() else floats


def _floats(column: pd.Series) -> pd.Series:
    return pd.Series(column.to_numpy(dtype=np.float64, na_value=np.nan), copy=False)
