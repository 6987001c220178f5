"""Parquet, Excel, Stata and HDF5 files."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from clusterbf.data import layout
from clusterbf.data.columns import LINE
from clusterbf.data.options import ReadOptions
from clusterbf.data.values import label
from clusterbf.errors import InputError, unknown

Reader = Callable[[Path, ReadOptions], tuple[pd.DataFrame, int]]
"""Gives the table, and the number of title rows passed over."""


def _parquet(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, int]:
    return pd.read_parquet(path), 0


def _stata(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, int]:
    return pd.read_stata(path), 0


def _excel(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, int]:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        names = [str(name) for name in book.sheet_names]
        if options.sheet is None:
            names = [name for name in names if len(book.parse(name, header=None, nrows=100))]
        sheet = _choose(names, options, path, "sheet")
        cells = book.parse(sheet, header=None, dtype=object, na_filter=False)
    cells.index = pd.RangeIndex(1, len(cells) + 1, name=LINE)
    cells = cells.iloc[options.skip_rows or 0 :]
    cells = cells[(cells != "").any(axis=1)]
    if not len(cells):
        raise InputError(f"The sheet {sheet!r} of {path} is empty.")
    rows = [[label(cell) for cell in row] for row in cells.head(1000).to_numpy()]
    top = layout.find_header(rows) if options.skip_rows is None else 0
    table = cells.iloc[top + 1 :].set_axis(rows[top], axis=1)
    table = table.where(table != "")
    table.attrs["decimal"] = options.decimal or "."
    return table, top


def _hdf5(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, int]:
    with pd.HDFStore(path, mode="r") as store:
        keys = [key.lstrip("/") for key in store]
        return store[_choose(keys, options, path, "table")], 0


def _choose(names: Sequence[str], options: ReadOptions, path: Path, kind: str) -> str:
    if not names:
        raise InputError(f"{path} holds no table.")
    if options.sheet is None:
        if len(names) > 1:
            raise InputError(
                f"{path} has {len(names)} {kind}s. Choose one with --sheet: {', '.join(names)}."
            )
        return names[0]
    wanted = str(options.sheet).lstrip("/")
    if wanted not in names:
        raise unknown(kind, wanted, names)
    return wanted


READERS: dict[str, tuple[Reader, str]] = {
    **dict.fromkeys((".parquet", ".pq"), (_parquet, "parquet")),
    **dict.fromkeys((".xlsx", ".xlsm"), (_excel, "excel")),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), (_hdf5, "hdf5")),
    ".dta": (_stata, ""),
}
"""For each suffix, its reader and the extra that installs the library."""
