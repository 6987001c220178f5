"""Operations on wide tables, in blocks of columns and without copies.

pandas takes about 0.2 ms to hand over one column, so 100,000 of them can't be checked one at a
time. A column is *plain* if NumPy holds it as integers or floats. Plain columns are screened a
block at a time, and only the others, and those that the screen flags, are looked at singly.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion
from numpy.typing import DTypeLike

MAX_NARROW_COLUMNS = 500
"""A table of more columns is wide."""
_CELLS_PER_BLOCK = 1 << 18
_NO_COPY = {"copy": False} if NumpyVersion(pd.__version__) < "3.0.0" else {}


def is_wide(columns: int) -> bool:
    """Whether so many columns are read in blocks, and their checks allow for multiple testing."""
    return columns > MAX_NARROW_COLUMNS


def plain_columns(table: pd.DataFrame) -> np.ndarray:
    """(columns,) flags the plain columns."""
    kinds = (isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in table.dtypes.tolist())
    return np.fromiter(kinds, bool, table.shape[1])


def numeric_block(table: pd.DataFrame, positions: np.ndarray) -> np.ndarray:
    """(rows, positions) the plain columns at these positions, as float64. It may be a view."""
    return values_at(table, positions, np.float64)


def values_at(table: pd.DataFrame, positions: np.ndarray, kind: DTypeLike) -> np.ndarray:
    """The columns at these distinct positions, as one array of that type. It may be a view."""
    run = len(positions) and (positions[1:] - positions[:-1] == 1).all()
    at = slice(positions[0], positions[-1] + 1) if run else positions
    if len(positions) == table.shape[1]:  # Indexing a frame takes far longer than an array.
        return table.to_numpy(kind)[:, at]
    return table.iloc[:, at].to_numpy(kind)


def positions_of(table: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    place = {name: j for j, name in enumerate(table.columns.tolist())}
    return np.array([place[name] for name in names], np.intp)


def column_blocks(count: int, rows: int) -> Iterator[slice]:
    """Cuts `count` columns of so many `rows` into consecutive blocks of about 2 MB."""
    step = max(_CELLS_PER_BLOCK // max(rows, 1), 16)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def summarise_blocks(
    table: pd.DataFrame, names: list[str], summary: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Flags which named columns are plain, and gives the `summary` of each block of those."""
    positions = positions_of(table, names)
    plain = plain_columns(table)[positions]
    positions = positions[plain]
    return plain, [
        summary(numeric_block(table, positions[at]))
        for at in column_blocks(plain.sum(), len(table))
    ]


def screen_columns(
    table: pd.DataFrame,
    names: Iterable[str],
    test: Callable[[np.ndarray], np.ndarray] | None = None,
) -> list[str]:
    """The named columns that have to be looked at singly: those not plain, or that `test` flags.

    `test` maps a block (rows, k) to flags (k,). A few long columns are not worth copying into
    blocks, so with a test they are all returned.
    """
    names = list(dict.fromkeys(names))
    long = not is_wide(len(names)) and len(names) * len(table) > _CELLS_PER_BLOCK
    if not names or (test and long):
        return names
    if test is None:
        needed = ~plain_columns(table)[positions_of(table, names)]
    else:
        plain, flags = summarise_blocks(table, names, test)
        needed = ~plain
        needed[plain] = np.concatenate([np.zeros(0, bool), *flags])
    return [names[j] for j in needed.nonzero()[0]]


def with_replaced(table: pd.DataFrame, columns: Mapping[int, Any]) -> pd.DataFrame:
    """A shallow copy in which `columns` replaces those at its positions. None drops a column."""
    if not columns:
        return table.copy(deep=False)
    parts = []
    for replaced, run in groupby(range(table.shape[1]), columns.__contains__):
        at = list(run)
        if not replaced:
            parts.append(table.iloc[:, at[0] : at[-1] + 1])
        elif at := [j for j in at if columns[j] is not None]:
            part = pd.DataFrame({j: columns[j] for j in at}, table.index, copy=False)
            parts.append(part.set_axis(table.columns[at], axis=1, **_NO_COPY))
    return side_by_side(parts or [table.iloc[:, :0]], table.attrs)


def side_by_side(
    parts: list[pd.DataFrame], attrs: Mapping[Any, Any], header: pd.Index | None = None
) -> pd.DataFrame:
    """The columns of tables that have the same rows, as one table with these `attrs`, uncopied.

    A `header` stands for the parts' own names, which take longer to join than their columns.
    """
    whole = pd.concat(parts, axis=1, ignore_index=header is not None, **_NO_COPY)
    if header is not None:
        whole.columns = header
    whole.attrs = dict(attrs)
    return whole


@lru_cache(maxsize=8)
def as_header(names: tuple[Any, ...]) -> pd.Index:
    """Of Python's own strings, which are several times as quick to look up as Arrow's.

    Making one takes longer than making a table with it, so the latest are kept.
    """
    return pd.Index(list(names), dtype=object, tupleize_cols=False)
