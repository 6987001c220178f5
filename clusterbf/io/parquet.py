"""Parquet files, read by pyarrow a few columns at a time.

`pandas.read_parquet` peaks at 2.5 times this reader's memory on a long table, and 5 times on a wide
one.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
from pyarrow import int64, types, uint64

from clusterbf._util.messages import listed
from clusterbf.io.cells import FLOAT_INTEGER_LIMIT
from clusterbf.io.memory import check_room
from clusterbf.io.request import RawTable, ReadRequest
from clusterbf.io.wide import is_wide, with_replaced

_BATCHES = 32


def read_parquet(request: ReadRequest) -> RawTable:
    """Restores from pandas's metadata which columns are categorical, and a named index."""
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
    return RawTable(table, [note] * bool(lost))


def _range(index: dict[str, Any]) -> pd.RangeIndex:
    return pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])


def _one_by_one(file: Any, names: list[str]) -> pd.DataFrame:
    parts = [_as_frame(file.read([name], use_threads=False)) for name in names]
    columns = [part.iloc[:, j].array for part in parts for j in range(part.shape[1])]
    table = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return table.set_axis([name for part in parts for name in part], axis=1)


def _in_batches(file: Any, names: list[str], categorical: set[str]) -> pd.DataFrame:
    """A wide table, with its numbers in one block of floats."""
    width, step = len(file.schema_arrow), len(names) // _BATCHES + 1
    numbers, read, others = np.empty((width, file.metadata.num_rows)), list[str](), {}
    for start in range(0, len(names), step):
        batch = file.read(names[start : start + step], use_threads=False)
        for j, (name, column) in enumerate(zip(batch.column_names, batch.columns, strict=True)):
            real = types.is_floating(column.type) or types.is_integer(column.type)
            if real := real and name not in categorical:
                values = numbers[len(read) + j] = column.to_numpy()
                real = (
                    types.is_floating(column.type) or not (abs(values) >= FLOAT_INTEGER_LIMIT).any()
                )
            if not real:
                others[len(read) + j] = _as_frame(batch.select([j])).iloc[:, 0].array
        read += batch.column_names
    return with_replaced(pd.DataFrame(numbers[: len(read)].T, columns=read, copy=False), others)


def _as_frame(columns: Any) -> pd.DataFrame:
    """Integers with missing values stay integers, since as floats long identifiers would merge."""
    nullable = {int64(): pd.Int64Dtype(), uint64(): pd.UInt64Dtype()}
    mapper = nullable.get if any(column.null_count for column in columns.columns) else None
    return columns.replace_schema_metadata().to_pandas(use_threads=False, types_mapper=mapper)
