"""Which rows are used: gaps and weights."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clusterbf.data.columns import is_numeric, not_numbers, where
from clusterbf.data.evaluate import Rows
from clusterbf.errors import InputError


def read_weights(table: pd.DataFrame, weights: str | ArrayLike | None) -> pd.Series | None:
    """A weight or a gap for each row, from a column's name or from numbers in the rows' order."""
    if weights is None:
        return None
    name = "(array of weights)"
    if isinstance(weights, str):
        if not is_numeric(table[weights]):
            raise InputError(f"The weights must be numbers. {not_numbers(table[weights])}")
        name, weights = weights, table[weights]
    values = as_floats(weights, "The weights")
    if values.shape != (len(table),):
        raise InputError(
            f"The weights must be one number for each of the {len(table)} rows, "
            f"but their shape is {values.shape}."
        )
    check_aligned(weights, table.index, "The weights")
    bad = np.flatnonzero((values < 0) | np.isinf(values))
    if len(bad):
        raise InputError(
            f"The weight in {where(table.index, int(bad[0]))} is {values[bad[0]]:g}. "
            "Weights must be finite, and not negative."
        )
    return pd.Series(values, name=name)


def as_floats(values: Any, what: str) -> np.ndarray:
    """`values` as float64, with NaN for a gap, and not copied if they are that already."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("these are complex")
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.to_numpy(dtype=np.float64, na_value=np.nan)
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(np.float64), np.nan)
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of real numbers: {error}.") from None


def check_aligned(values: object, index: pd.Index, what: str) -> None:
    """Refuse a Series that has the table's rows in another order."""
    if not isinstance(values, pd.Series) or values.index.equals(index):
        return
    if values.index.isin(index).all() and index.isin(values.index).all():
        raise InputError(
            f"{what} and the table have the same row labels in different orders. "
            "Put them in one order, or pass a plain array to match rows by position."
        )


def usable_rows(
    table: pd.DataFrame, used: Sequence[str], weights: pd.Series | None
) -> tuple[np.ndarray, list[str]]:
    """The positions of the rows with a positive weight and no gap in `used`, and notes."""
    dropped = np.zeros(len(table), dtype=bool)
    gaps = {}
    for column in [*(table[name] for name in used), *([] if weights is None else [weights])]:
        missing = column.isna().to_numpy()
        if missing.any():
            gaps[column.name] = int(missing.sum())
            dropped |= missing
    notes = []
    if gaps:
        causes = ", ".join(
            f"{name} ({gaps[name]:,})" for name in sorted(gaps, key=lambda n: -gaps[n])
        )
        notes.append(f"Dropped {dropped.sum():,} of {len(table):,} rows for gaps in {causes}.")
    if weights is not None and (weightless := (weights == 0).to_numpy() & ~dropped).any():
        count = int(weightless.sum())
        notes.append(f"Dropped {count:,} row{'s' * (count > 1)} of weight 0.")
        dropped |= weightless
    if dropped.all():
        mend = " Leave the columns with the most gaps out of the formula." if gaps else ""
        raise InputError(f"No rows are left. {' '.join(notes)}{mend}")
    return np.flatnonzero(~dropped), notes


def check_no_total(rows: Rows, used: Sequence[str]) -> None:
    """Refuse a spreadsheet's last row, if it is called a total and adds up the rows above it."""
    table, last = rows.table, int(rows.positions[-1])
    if not any(re.search(r"(?i)\b(totals?|sum)\b", str(cell)) for cell in table.iloc[last]):
        return
    for name in used:
        if is_numeric(table[name]):
            values = table[name].to_numpy(dtype=np.float64, na_value=0.0)
            if values[last] and np.isclose(values[:last].sum(), values[last], rtol=1e-3, atol=0):
                raise InputError(
                    f"The table ends with a total: in {where(table.index, last)}, {name} is the "
                    "sum of the rows above. Remove that row."
                )
