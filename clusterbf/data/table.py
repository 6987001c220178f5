"""A file or a frame, as a pandas table with distinct names and with its gaps marked."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.data.columns import UNNAMED
from clusterbf.data.delimited import read_delimited
from clusterbf.data.formats import READERS
from clusterbf.data.layout import GAPS, Cells
from clusterbf.data.options import ReadOptions
from clusterbf.data.values import label
from clusterbf.errors import InputError

__all__ = ["NOTES", "ReadOptions", "read_table"]

NOTES = "clusterbf notes"
"""The key, in a table's `attrs`, of what the reader has to say about it."""

_TRUTH = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}


def read_table(
    source: Any,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    *,
    text: Collection[str] = (),
    keep_empty_rows: bool = False,
) -> pd.DataFrame:
    """Read a path, a pandas or polars frame, or a dict of columns. The source is not changed.

    The columns of a file that are named in `text` are not read as numbers. `keep_empty_rows`
    makes a row of empty cells between other rows a row of gaps.
    """
    if isinstance(source, str | os.PathLike):
        cells = _read_file(Path(os.path.expanduser(source)), options, text)
        table, decimal = cells.rows(keep_empty_rows), cells.decimal
        title = f"Passed over {cells.title} line{'s' * (cells.title > 1)} above the header."
        notes = (title,) if cells.title else ()
    else:
        table, decimal = _frame(source), None
        notes = table.attrs.get(NOTES, ())
    if not len(table):
        raise InputError("The table has no rows.")
    columns = {}
    for j, name in enumerate(_names(table.columns)):
        column = _tidy(table.iloc[:, j], None if name in text else decimal)
        if not (UNNAMED.fullmatch(name) and column.isna().all()):
            columns[name] = column.array
    result = pd.DataFrame(columns, table.index, copy=False)
    result.attrs[NOTES] = notes
    return result


def _read_file(path: Path, options: ReadOptions, text: Collection[str]) -> Cells:
    if not path.is_file():
        raise InputError(f"There is no file {path}." + " It is a folder." * path.is_dir())
    reader, extra = READERS.get(path.suffix.lower(), (None, ""))
    try:
        return reader(path, options) if reader else read_delimited(path, options, text)
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        mend = f"Install it with: pip install 'clusterbf[{extra}]'" if extra else str(error)
        raise InputError(f"Reading {path.name} needs another package. {mend}") from None
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = str(error).strip().rpartition("\n")[2].rstrip(".")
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
    return (
        pd.Series(column.to_list(), dtype=object) if column.dtype.is_nested() else column.to_numpy()
    )


def _names(header: Sequence[Any]) -> list[str]:
    names = [label(name) for name in header]
    for j in [j for j, name in enumerate(names) if not name]:
        names[j] = f"Unnamed: {j}" + ".1" * (f"Unnamed: {j}" in names)  # As pandas names them.
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"Duplicate column names: {count} columns are called {name!r}. Rename them."
            )
    return names


def _tidy(column: pd.Series, decimal: str | None) -> pd.Series:
    """Give a column of objects or text its type. With a `decimal` mark, text may be numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories("") if "" in column.cat.categories else column
    if column.dtype.kind == "f" and not isinstance(column.dtype, np.dtype):
        return _floats(column)  # A nullable column can hold NaN besides its own gaps.
    if column.dtype.kind not in "OSU":
        return column
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return _floats(column)
    if held == "string":
        text = column.str.strip()
    else:
        text = column.astype(object).map(label, na_action="ignore")
    text = text.where(~text.isin(GAPS))
    distinct = text.dropna().unique()
    if len(distinct) and all(value in _TRUTH for value in distinct):
        return text.map(_TRUTH).astype("boolean")
    if decimal is None and held == "string" and len(distinct):
        return text
    try:
        return _floats(text.map({cell: _number(cell, decimal) for cell in distinct}))
    except ValueError:
        return text


def _floats(column: pd.Series) -> pd.Series:
    return pd.Series(column.to_numpy(dtype=np.float64, na_value=np.nan), copy=False)


def _number(cell: str, decimal: str | None) -> float:
    if "_" in cell or (decimal == "," and "." in cell):
        raise ValueError(cell)
    return float(cell.replace(decimal or ".", ".").replace("−", "-"))
