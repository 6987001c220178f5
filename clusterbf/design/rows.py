"""Which rows are used (listwise deletion), and arrays that are given beside a table's rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from clusterbf._util.messages import all_or_first, counted
from clusterbf._util.warn import Caution
from clusterbf.design.formula.evaluate import SelectedRows
from clusterbf.errors import InputError
from clusterbf.io.columns import is_numeric, where
from clusterbf.io.wide import (
    as_header,
    is_wide,
    plain_columns,
    screen_columns,
    side_by_side,
    summarise_blocks,
)


def as_floats(values: Any, what: str) -> np.ndarray:
    """`values` as float64, with NaN where missing, and not copied if they are that already."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("these are complex")
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.to_numpy(dtype=np.float64, na_value=np.nan)
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(np.float64), np.nan)
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be an array of real numbers: {error}.") from None


def as_outcomes(y: Any, takes_labels: bool) -> Any:
    """A response that is given as an array: float64, or labels if the family takes those."""
    if takes_labels and np.ndim(y) == 1:
        labels = pd.Series(y).infer_objects()
        if labels.dtype.kind == "b" or not is_numeric(labels):
            return labels.array
    return as_floats(y, "y")


def with_column(table: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
    """A wider table that shares the columns of this one."""
    cells = values[:, None] if isinstance(values, np.ndarray) else {name: values}
    column = pd.DataFrame(cells, table.index, as_header((name,)), copy=False)
    return side_by_side([table, column], table.attrs, as_header((*table.columns.tolist(), name)))


def check_aligned(values: object, index: pd.Index, what: str) -> None:
    """Refuses a Series or a frame that has the table's rows in another order."""
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(index):
        return
    if values.index.isin(index).all() and index.isin(values.index).all():
        raise InputError(
            f"{what} and the table have the same row labels in different orders. "
            "Put them in one order, or pass a plain array to match rows by position."
        )


def _maybe_incomplete(table: pd.DataFrame, used: Iterable[str]) -> Iterator[pd.Series]:
    """The columns that may have a missing value."""
    return (table[name] for name in screen_columns(table, used, lambda t: np.isnan(t).any(axis=0)))


def complete_rows(table: pd.DataFrame, used: Iterable[str]) -> np.ndarray:
    """Flags the rows with no missing value in `used`."""
    complete = np.ones(len(table), bool)
    for column in _maybe_incomplete(table, used):
        complete &= column.notna().to_numpy()
    return complete


def usable_rows(
    table: pd.DataFrame, used: Sequence[str], weights: pd.Series | None
) -> tuple[np.ndarray, list[str]]:
    """The positions of rows with a positive weight and no missing value in `used`, and notes."""
    dropped = np.zeros(len(table), dtype=bool)
    missing = {}
    for column in chain(_maybe_incomplete(table, used), [] if weights is None else [weights]):
        absent = column.isna().to_numpy()
        if absent.any():
            missing[column.name] = int(absent.sum())
            dropped |= absent
    notes: list[str] = []
    if missing:
        causes = all_or_first(
            [f"{name} ({missing[name]:,})" for name in sorted(missing, key=lambda n: -missing[n])]
        )
        said = f"Dropped {dropped.sum():,} of {len(table):,} rows for missing values in {causes}."
        notes.append(Caution(said))
    if weights is not None and (weightless := (weights == 0).to_numpy() & ~dropped).any():
        notes.append(f"Dropped {counted(int(weightless.sum()), 'row')} of weight 0.")
        dropped |= weightless
    if dropped.all():
        advice = " Leave the columns with the most missing values out of the formula."
        raise InputError(f"No rows are left. {' '.join(notes)}{advice if missing else ''}")
    return np.flatnonzero(~dropped), notes


def check_no_total(rows: SelectedRows, used: Sequence[str]) -> None:
    """Refuses a spreadsheet's last row, if it is called a total and sums the rows above it.

    Among very many columns some add up by chance, so then most of those with a number there must.
    """
    table, last = rows.table, int(rows.positions[-1])
    text = np.flatnonzero(~plain_columns(table))
    cells = table.iloc[last : last + 1, text].to_numpy().ravel() if len(text) else ()
    if not any(re.search(r"(?i)\b(totals?|sum)\b", str(cell)) for cell in cells):
        return

    def adds_up(values: np.ndarray) -> np.ndarray:
        above, own = np.nansum(values[:last], axis=0), np.nan_to_num(values[last])
        return (own != 0) & np.isclose(above, own, rtol=1e-3, atol=0)

    def tally(block: np.ndarray) -> np.ndarray:
        return 2 * adds_up(block).sum() - np.count_nonzero(block[last])

    if is_wide(len(used)) and sum(summarise_blocks(table, list(used), tally)[1]) < 0:
        return
    for name in used:
        if is_numeric(table[name]) and adds_up(as_floats(table[name], name)):
            raise InputError(
                f"The table ends with a total: in {where(table.index, last)}, {name} is the "
                "sum of the rows above. Remove that row."
            )
