"""A file or a frame as a pandas table, with distinct names, settled types and marked NAs."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io.cells import label
from clusterbf.io.columns import REPEATED, UNNAMED, matching_columns, unnamed
from clusterbf.io.dtypes import with_inferred_type
from clusterbf.io.memory import within_memory
from clusterbf.io.request import RawTable, ReadRequest
from clusterbf.io.wide import plain_columns, side_by_side, with_replaced
from clusterbf.options import ReadOptions

NOTES = "clusterbf notes"
"""The key, in a table's `attrs`, of what the reader has to say about it."""


_READERS = {
    **dict.fromkeys((".parquet", ".pq"), ("parquet:read_parquet", "parquet")),
    **dict.fromkeys((".xlsx", ".xlsm"), ("workbook:read_xlsx", "excel")),
    **dict.fromkeys((".xls", ".xlsb", ".ods"), ("workbook:read_with_calamine", "excel")),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), ("hdf5:read_hdf5", "hdf5")),
    ".dta": ("stata_spss_sas:read_stata", ""),
    **dict.fromkeys((".sav", ".zsav"), ("stata_spss_sas:read_spss", "spss")),
    ".xpt": ("stata_spss_sas:read_xport", "sas"),
    ".sas7bdat": ("stata_spss_sas:read_sas7bdat", "sas"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), ("r_files:read_r", "r")),
}
"""By suffix, the reader, which is imported on use, and the extra that installs its library."""
_UNSUPPORTED = ".pkl", ".zst"


@within_memory()
def read_table(
    source: Any,
    options: ReadOptions = ReadOptions(),
    *,
    text: Collection[str] = (),
    wanted: Collection[str] = (),
    keep_empty_rows: bool = False,
) -> pd.DataFrame:
    """Reads a path, a pandas or polars frame, or a dict of columns. The source is not changed.

    text             columns that must not be read as numbers
    wanted           names that the analysis may use. Of several sheets, the one that has them is
                     read, and a level of a pandas index with such a name becomes a column
    keep_empty_rows  a row of empty cells between other rows stays, as a row of missing values

    Of columns that share a name only the first is kept, and `check_unrepeated` refuses its use.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        table, notes, decimal = _read_file(
            ReadRequest(path, options, text, wanted, keep_empty_rows)
        )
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
            is_text = typed or name in text
            column = with_inferred_type(table.iloc[:, j], decimal, is_text, options.encoding)
            columns[j] = None if UNNAMED.fullmatch(name) and column.isna().all() else column.array
        if counts[name] > 1 and columns.get(j, name) is not None:
            seen.add(name)
    result = with_replaced(table, columns)
    names = [name for j, name in enumerate(names) if columns.get(j, name) is not None]
    if names != result.columns.tolist():
        result.columns = pd.Index(names)
    repeated = {name: count for name, count in counts.items() if count > 1}
    result.attrs = {NOTES: tuple(notes), REPEATED: table.attrs.get(REPEATED, {}) | repeated}
    return result


def _with_wanted_index(table: pd.DataFrame, wanted: Collection[str]) -> pd.DataFrame:
    """The table with each `wanted` level of its index as a further column."""
    levels = [name for name in table.index.names if isinstance(name, str)]
    added = [
        name
        for name in dict.fromkeys(levels)
        if matching_columns(name, list(wanted))
        and not matching_columns(name, tidy_names(table.columns.tolist()))
    ]
    columns = {name: table.index.get_level_values(name) for name in added}
    return (
        side_by_side([table, pd.DataFrame(columns, table.index)], table.attrs) if added else table
    )


def _read_file(request: ReadRequest) -> RawTable:
    """Calls the suffix's reader, and turns whatever its library raises into an InputError."""
    path = request.path
    if not path.is_file():
        raise InputError(f"There is no file {path}." + " It is a folder." * path.is_dir())
    if path.suffix.lower() in _UNSUPPORTED:
        raise InputError(
            f"Can't read {path.suffix} files. Save the table as CSV, Parquet, .xlsx or .dta."
        )
    name, extra = _READERS.get(path.suffix.lower(), ("delimited:read_delimited", ""))
    try:
        reader: Callable[[ReadRequest], RawTable] = resolve_name(f"clusterbf.io.{name}")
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
    """A polars column for pandas, by way of NumPy, as polars's own conversion needs pyarrow."""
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
    """The names as text with no space at either end, and a blank one as `Unnamed: j`."""
    names = [label(name) for name in header]
    taken = set(names)
    return [name or unnamed(j, taken) for j, name in enumerate(names)]
