"""The reader for each kind of file, and those for Parquet and HDF5."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io import dialect
from clusterbf.io.limits import is_wide
from clusterbf.io.memory import check_room
from clusterbf.io.r_files import read_r
from clusterbf.io.request import Request
from clusterbf.io.stata_spss_sas import read_sas7bdat, read_spss, read_stata, read_xport
from clusterbf.io.values import EXACT_INTEGERS, listed
from clusterbf.io.wide import with_replaced
from clusterbf.io.workbook import read_other_workbook, read_xlsx

Reader = Callable[[Request], dialect.Cells]

_BATCHES = 32


def _parquet(request: Request) -> dialect.Cells:
    """A column at a time: `pandas.read_parquet` holds four copies of the table at its peak."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(request.path) as file:
        check_room(file.metadata.num_rows * file.metadata.num_columns)
        schema = file.schema_arrow
        saved = schema.pandas_metadata or {}
        index = saved.get("index_columns", [])
        # Parquet stores categories of numbers as plain numbers, without their order.
        ordered = {
            c["name"]: c["metadata"]["ordered"]
            for c in saved.get("columns", [])
            if c["pandas_type"] == "categorical"
        }
        del saved
        names = [n for n in dict.fromkeys(schema.names) if n not in index or request.wants(n)]
        wide = is_wide(len(names))
        table = _in_batches(file, names, set(ordered)) if wide else _one_by_one(file, names)
    named = {j: name for j, name in enumerate(table.columns.tolist()) if name in ordered}
    lost = [n for j, n in named.items() if ordered[n] and table.iloc[:, j].dtype != "category"]
    note = f"Parquet doesn't store the order of the levels of {listed(lost)}, so they are sorted."
    table = with_replaced(table, {j: table.iloc[:, j].astype("category").array for j in named})
    for each in index:  # A range is stored as its description, not as a column.
        if isinstance(each, dict) and each["name"] and len(rows := _range(each)) == len(table):
            table.index = rows
    return dialect.Cells(table, [note] * bool(lost))


def _range(index: dict[str, Any]) -> pd.RangeIndex:
    return pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])


def _one_by_one(file: Any, names: list[str]) -> pd.DataFrame:
    parts = [_as_frame(file.read([name], use_threads=False)) for name in names]
    columns = [part.iloc[:, j].array for part in parts for j in range(part.shape[1])]
    table = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return table.set_axis([name for part in parts for name in part], axis=1)


def _in_batches(file: Any, names: list[str], categorical: set[str]) -> pd.DataFrame:
    """Very many columns, with the numbers in one block."""
    from pyarrow import types

    width, step = len(file.schema_arrow), len(names) // _BATCHES + 1
    numbers, read, others = np.empty((width, file.metadata.num_rows)), list[str](), {}
    for start in range(0, len(names), step):
        batch = file.read(names[start : start + step], use_threads=False)
        for j, (name, column) in enumerate(zip(batch.column_names, batch.columns, strict=True)):
            real = types.is_floating(column.type) or types.is_integer(column.type)
            if real := real and name not in categorical:
                values = numbers[len(read) + j] = column.to_numpy()
                real = types.is_floating(column.type) or not (abs(values) >= EXACT_INTEGERS).any()
            if not real:
                others[len(read) + j] = _as_frame(batch.select([j])).iloc[:, 0].array
        read += batch.column_names
    return with_replaced(pd.DataFrame(numbers[: len(read)].T, columns=read, copy=False), others)


def _as_frame(columns: Any) -> pd.DataFrame:
    """Whole numbers with missing values don't become floats, in which long ids would merge."""
    from pyarrow import int64, uint64

    nullable = {int64(): pd.Int64Dtype(), uint64(): pd.UInt64Dtype()}
    mapper = nullable.get if any(column.null_count for column in columns.columns) else None
    return columns.replace_schema_metadata().to_pandas(use_threads=False, types_mapper=mapper)


def _hdf5(request: Request) -> dialect.Cells:
    from clusterbf.io import hdf5

    key = request.named(hdf5.table_keys(request.path), "table")
    return dialect.Cells(hdf5.read_key(request.path, key))


def _unsupported(request: Request) -> dialect.Cells:
    raise InputError(
        f"Can't read {request.path.suffix} files. Save the table as CSV, Parquet, .xlsx or .dta."
    )


READERS: dict[str, tuple[Reader, str]] = {
    **dict.fromkeys((".parquet", ".pq"), (_parquet, "parquet")),
    **dict.fromkeys((".xlsx", ".xlsm"), (read_xlsx, "excel")),
    **dict.fromkeys((".xls", ".xlsb", ".ods"), (read_other_workbook, "excel")),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), (_hdf5, "hdf5")),
    ".dta": (read_stata, ""),
    **dict.fromkeys((".sav", ".zsav"), (read_spss, "spss")),
    ".xpt": (read_xport, "sas"),
    ".sas7bdat": (read_sas7bdat, "sas"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), (read_r, "r")),
    **dict.fromkeys((".pkl", ".zst"), (_unsupported, "")),
}
"""For each suffix, its reader and the extra that installs the library."""
