"""Tables of very many columns, whose plain numbers are taken in tiles, not a Series at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion

from clusterbf.io.limits import is_wide

_NUMBERS_AT_ONCE = 1 << 18
_SHARED = {"copy": False} if NumpyVersion(pd.__version__) < "3.0.0" else {}


def plain_columns(table: pd.DataFrame) -> np.ndarray:
    """Flags the columns that NumPy holds as real numbers."""
    kinds = (isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in table.dtypes.tolist())
    return np.fromiter(kinds, bool, table.shape[1])


def tile(table: pd.DataFrame, positions: np.ndarray) -> np.ndarray:
    """The plain columns at these positions, as float64. It may be a view of the table."""
    run = len(positions) and (np.diff(positions) == 1).all()
    at = slice(positions[0], positions[-1] + 1) if run else positions
    return table.iloc[:, at].to_numpy(np.float64)


def in_tiles(count: int, rows: int) -> Iterator[slice]:
    step = max(_NUMBERS_AT_ONCE // max(rows, 1), 16)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def for_plain(
    table: pd.DataFrame, names: list[str], summary: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Flags the named columns that are plain, and gives the `summary` of each tile of those."""
    positions = table.columns.get_indexer(names)
    plain = plain_columns(table)[positions]
    positions = positions[plain]
    return plain, [summary(tile(table, positions[at])) for at in in_tiles(plain.sum(), len(table))]


def singled_out(
    table: pd.DataFrame,
    names: Iterable[str],
    test: Callable[[np.ndarray], np.ndarray] | None = None,
) -> list[str]:
    """The named columns that need a look of their own: all, if they are few.

    Of many, it is those that are not plain numbers, and those that `test` flags in a tile.
    """
    names = list(names)
    if not is_wide(len(names)):
        return names
    if test is None:
        needed = ~plain_columns(table)[table.columns.get_indexer(names)]
    else:
        plain, flags = for_plain(table, names, test)
        needed = ~plain
        needed[plain] = np.concatenate([np.zeros(0, bool), *flags])
    return [names[j] for j in np.flatnonzero(needed)]


def with_replaced(table: pd.DataFrame, columns: Mapping[int, Any]) -> pd.DataFrame:
    """A table that shares this one's columns, but for arrays by position. None leaves one out."""
    if not columns:
        return table.copy(deep=False)
    parts = []
    for replaced, run in groupby(range(table.shape[1]), columns.__contains__):
        at = list(run)
        if not replaced:
            parts.append(table.iloc[:, at[0] : at[-1] + 1])
        elif at := [j for j in at if columns[j] is not None]:
            part = pd.DataFrame({j: columns[j] for j in at}, table.index, copy=False)
            parts.append(part.set_axis(table.columns[at], axis=1, **_SHARED))
    return side_by_side(parts or [table.iloc[:, :0]], table.attrs)


def side_by_side(parts: list[pd.DataFrame], attrs: Mapping[Any, Any]) -> pd.DataFrame:
    """They have the same rows, and are not copied."""
    whole = pd.concat(parts, axis=1, **_SHARED)
    whole.attrs = dict(attrs)
    return whole


@dataclass(frozen=True, eq=False)
class Gathered:
    """A matrix that is made when part of it is asked for, as in `matrix[:, 5:9]`.

    Its column j is the table's at `source[j]`, on the given `rows`, or else `made[:, ~source[j]]`.
    """

    table: pd.DataFrame
    rows: np.ndarray
    made: np.ndarray
    source: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.source)

    def __getitem__(self, at: tuple[slice, slice | np.ndarray]) -> np.ndarray:
        rows, source = self.rows[at[0]], self.source[at[1]]
        first, end = rows[0], rows[-1] + 1
        table = self.table if end - first == len(self.table) else self.table.iloc[first:end]
        within = slice(None) if end - first == len(rows) else rows - first
        part, plain = np.empty((len(rows), len(source)), order="F"), np.flatnonzero(source >= 0)
        for some in in_tiles(len(plain), len(table)):
            part[:, plain[some]] = tile(table, source[plain[some]])[within]
        part[:, source < 0] = self.made[at[0], ~source[source < 0]]
        return part
