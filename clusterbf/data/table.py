"""A file or a frame, as a pandas table with distinct names and with its gaps marked."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from clusterbf.data.columns import UNNAMED, is_numeric
from clusterbf.data.delimited import read_delimited
from clusterbf.data.formats import READERS
from clusterbf.data.layout import GAPS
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
) -> pd.DataFrame:
    """Read a path, a pandas or polars frame, or a dict of columns. The source is not changed.

    The columns of a file that are named in `text` are not read as numbers.
    """
    decimal = None
    if isinstance(source, str | os.PathLike):
        table, notes, decimal = _read_file(Path(source).expanduser(), options, text)
    else:
        table = _frame(source)
        notes = list(table.attrs.get(NOTES, ()))
    if not len(table):
        raise InputError("The table has no rows.")
    columns: dict[str, pd.Series] = {}
    for j, name in enumerate(_names(table.columns)):
        column = _tidy(table.iloc[:, j], None if name in text else decimal)
        unnamed = UNNAMED.fullmatch(name)
        if unnamed and column.isna().all():
            continue
        if unnamed and not columns and (not is_numeric(column) or (column % 1 == 0).all()):
            notes.append("The unnamed first column labels the rows, and is not a candidate.")
            continue
        columns[name] = column
    result = pd.DataFrame({name: c.array for name, c in columns.items()}, table.index, copy=False)
    result.attrs[NOTES] = tuple(dict.fromkeys(notes))
    return result


def _read_file(
    path: Path, options: ReadOptions, text: Collection[str]
) -> tuple[pd.DataFrame, list[str], str | None]:
    """The cells, notes, and the decimal mark of numbers that are still text, if any can be."""
    if not path.is_file():
        raise InputError(f"There is no file {path}." + " It is a folder." * path.is_dir())
    reader, extra = READERS.get(path.suffix.lower(), (None, ""))
    try:
        table, title = reader(path, options) if reader else read_delimited(path, options, text)
    except InputError:
        raise
    except ImportError as error:
        mend = f"Install it with: pip install 'clusterbf[{extra}]'" if extra else str(error)
        raise InputError(f"Reading {path.name} needs another package. {mend}") from None
    except MemoryError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise InputError(
            f"Can't read {path}: {str(error).strip().splitlines()[-1:] or error}"
        ) from None
    notes = [f"Passed over {title} line{'s' * (title > 1)} above the header."] if title else []
    return table, notes, table.attrs.get("decimal")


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
    names = [label(name) or f"Unnamed: {j}" for j, name in enumerate(header)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"Duplicate column names: {count} columns are called {name!r}. Rename them."
            )
    return names


def _tidy(column: pd.Series, decimal: str | None) -> pd.Series:
    """Give a column of objects or text its type. With a `decimal` mark, text may be numbers."""
    if column.dtype.kind not in "OU" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return column.astype(object).where(column.notna(), None).astype(float)
    if held in ("date", "datetime", "period"):
        return column.map(str, na_action="ignore")
    text = column.map(label, na_action="ignore") if held != "string" else column.str.strip()
    text = text.where(~text.isin(GAPS))
    distinct = text.dropna().unique()
    if len(distinct) and all(value in _TRUTH for value in distinct):
        return text.map(_TRUTH).astype("boolean")
    if decimal is None and held == "string" and len(distinct):
        return text
    try:
        return (
            text.astype(object)
            .map(lambda cell: _number(cell, decimal), na_action="ignore")
            .astype(float)
        )
    except ValueError:
        return text


def _number(cell: str, decimal: str | None) -> float:
    if "_" in cell or (decimal == "," and "." in cell):
        raise ValueError(cell)
    return float(cell.replace(decimal or ".", ".").replace("−", "-"))
