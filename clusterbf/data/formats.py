"""Parquet, Excel, Stata and HDF5 files."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from clusterbf.data import layout
from clusterbf.data.columns import LINE
from clusterbf.data.options import ReadOptions
from clusterbf.data.values import label
from clusterbf.errors import InputError, unknown

Reader = Callable[[Path, ReadOptions], layout.Cells]


def _parquet(path: Path, options: ReadOptions) -> layout.Cells:
    """A column at a time: `pandas.read_parquet` holds four copies of the table at its peak."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        saved = file.schema_arrow.pandas_metadata or {}
        index = saved.get("index_columns", [])
        names = [name for name in dict.fromkeys(file.schema_arrow.names) if name not in index]
        parts = [file.read([name]).to_pandas(ignore_metadata=True) for name in names]
    columns = [part.iloc[:, j].array for part in parts for j in range(part.shape[1])]
    table = pd.DataFrame(dict(enumerate(columns)), copy=False)
    table = table.set_axis([name for part in parts for name in part], axis=1)
    for column in saved.get("columns", []):  # Parquet stores categories of numbers as numbers.
        if column["pandas_type"] == "categorical" and column["name"] in table:
            table[column["name"]] = table[column["name"]].astype("category")
    return layout.Cells(table)


def _stata(path: Path, options: ReadOptions) -> layout.Cells:
    """Labelled values are a factor, unless only some have labels, as when 99 is 'refused'."""
    table = pd.read_stata(path)
    for name in table.select_dtypes("category"):
        if table[name].cat.categories.inferred_type != "string":
            table[name] = table[name].astype(object)
    if table.columns[0] == "index" and table["index"].is_unique:  # What pandas calls row numbers.
        table = table.rename(columns={"index": ""})
    return layout.Cells(table)


def _excel(path: Path, options: ReadOptions) -> layout.Cells:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        names = [str(name) for name in book.sheet_names]
        if options.sheet is None:
            names = [
                name for name in names if len(pd.read_excel(book, name, header=None, nrows=100))
            ]
        sheet = _choose(names, options, path, "sheet")
        cells = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    cells.index = pd.RangeIndex(1, len(cells) + 1, name=LINE)
    cells = cells.iloc[options.skip_rows or 0 :]
    filled = (cells != "").any(axis=1).to_numpy()
    if not filled.any():
        raise InputError(f"The sheet {sheet!r} of {path} is empty.")
    rows = [[label(cell) for cell in row] for row in cells[filled].head(1000).to_numpy()]
    title = layout.find_header(rows) if options.skip_rows is None else 0
    start = filled.nonzero()[0][title] + 1
    table = cells.iloc[start:].set_axis(rows[title], axis=1)
    empty = (~filled[start:]).nonzero()[0].tolist()
    return layout.Cells(table.where(table != ""), title, options.decimal or ".", empty=empty)


def _hdf5(path: Path, options: ReadOptions) -> layout.Cells:
    from clusterbf.data import hdf5

    return layout.Cells(hdf5.read_key(path, _choose(hdf5.table_keys(path), options, path, "table")))


def _unsupported(path: Path, options: ReadOptions) -> layout.Cells:
    raise InputError(
        f"Can't read {path.suffix} files. Save the table as CSV, Parquet, .xlsx, .dta or HDF5."
    )


def _choose(names: Sequence[str], options: ReadOptions, path: Path, kind: str) -> str:
    if not names:
        raise InputError(f"{path} holds no table.")
    if options.sheet is None:
        if len(names) > 1:
            raise InputError(
                f"{path} has {len(names)} {kind}s. Choose one with --sheet: {', '.join(names)}."
            )
        return names[0]
    wanted = str(options.sheet).lstrip("/") or "/"
    if wanted not in names:
        raise unknown(kind, wanted, names)
    return wanted


READERS: dict[str, tuple[Reader, str]] = {
    **dict.fromkeys((".parquet", ".pq"), (_parquet, "parquet")),
    **dict.fromkeys((".xlsx", ".xlsm"), (_excel, "excel")),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), (_hdf5, "hdf5")),
    ".dta": (_stata, ""),
    **dict.fromkeys((".xls", ".ods", ".rds", ".rda", ".rdata", ".sav", ".pkl"), (_unsupported, "")),
}
"""For each suffix, its reader and the extra that installs the library."""
