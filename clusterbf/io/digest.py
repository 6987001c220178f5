"""A SHA-256 hash of tables, arrays and options as given, before any arithmetic could round.

It lets a run resume on a machine whose libraries round differently. It depends on values, types and
shapes, and not on the layout in memory.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from os import PathLike
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.io.table import read_table
from clusterbf.io.wide import values_at

CELLS_PER_BLOCK = 1 << 18
"""So many cells are copied at a time, to bound the memory."""
Pieces = Iterator[str | np.ndarray]
_SCALARS = NoneType, str, int, float, range, PathLike


def digest(given: Any) -> str:
    """The hash in hexadecimal. The same numbers in another type or container may hash otherwise."""
    total = hashlib.sha256()
    for piece in _pieces(given):
        if isinstance(piece, str):
            total.update(f"{len(piece)}:{piece}".encode(errors="surrogatepass"))
        else:
            total.update(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def _pieces(given: Any) -> Pieces:
    """The text and arrays that are hashed, with lengths, so that no two inputs share a stream."""
    if isinstance(given, _SCALARS):
        yield repr(given)
    elif isinstance(given, pd.DataFrame):
        yield from _table(given)
    elif isinstance(given, pd.Series):
        yield repr(given.name)
        yield from _column(given)
    elif isinstance(given, Mapping):
        yield f"{len(given)} pairs"
        for key, value in given.items():
            yield repr(key)
            yield from _pieces(value)
    elif isinstance(given, list | tuple):
        yield f"{len(given)} items"
        for item in given:
            yield from _pieces(item)
    elif hasattr(given, "lazy"):
        yield from _table(read_table(given))
    else:
        yield repr(getattr(given, "name", None))
        yield from _array(np.asarray(given))
        if np.ma.is_masked(given):
            yield from _array(given.mask)


def _table(table: pd.DataFrame) -> Pieces:
    """Columns of one NumPy type go in blocks, as there may be very many."""
    yield repr((table.shape, table.columns.tolist(), table.attrs))
    alike = defaultdict(list)
    for j, kind in enumerate(table.dtypes.tolist()):
        if isinstance(kind, np.dtype):
            alike[kind].append(j)
        else:
            yield f"column {j}"
            yield from _column(table.iloc[:, j])
    step = max(CELLS_PER_BLOCK // max(len(table), 1), 1)
    for kind, positions in alike.items():
        yield repr(positions)
        for start in range(0, len(positions), step):
            yield from _array(values_at(table, np.array(positions[start : start + step]), kind).T)


def _column(column: pd.Series) -> Pieces:
    yield str(column.dtype)
    if isinstance(column.dtype, pd.CategoricalDtype):
        yield repr((column.dtype.categories.tolist(), column.dtype.ordered))
        yield from _array(column.array.codes)
    elif isinstance(column.dtype, np.dtype):
        yield from _array(column.to_numpy())
    else:
        yield from _array(column.isna().to_numpy())
        yield from _array(column.dropna().to_numpy())


def _array(array: np.ndarray) -> Pieces:
    yield f"{array.dtype.str} {array.shape}"
    rows = np.atleast_1d(array)
    step = max(CELLS_PER_BLOCK * len(rows) // max(rows.size, 1), 1)
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        yield repr(some.tolist()) if array.dtype.hasobject else some
