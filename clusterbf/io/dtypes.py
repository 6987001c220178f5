"""The type of a column that arrives as text or as Python objects: numeric, boolean or text.

In a text file or a sheet, a column is numeric if each cell is a number or a word for a missing
value. In a typed source, such as a frame, text stays text unless such a word explains why numbers
were stored as text. Integers that float64 can't hold exactly, as identifiers may be, keep all their
digits.
"""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from clusterbf.io.cells import (
    ALWAYS_MISSING,
    FLOAT_INTEGER_LIMIT,
    is_missing_word,
    label,
    parse_number,
)

_PADDED_CODE = re.compile(r"0\d")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_TRUTH = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}


def with_inferred_type(
    column: pd.Series, decimal: str | None, is_text: bool, encoding: str | None
) -> pd.Series:
    """The column with its type settled, and its missing values marked.

    `decimal` is None for a typed source. `is_text` asks that text stay text, and `encoding` is that
    of any bytes.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories("") if "" in column.cat.categories else column
    if column.dtype.kind == "f" and not isinstance(column.dtype, np.dtype):
        return _floats(column)  # A nullable column can hold NaN besides its own missing values.
    if column.dtype.kind not in "OSU":
        return column
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return _keeping_ids(column, _floats(column))
    if held == "bytes" and encoding:
        column = column.str.decode(encoding, "backslashreplace")
    if held == "string":
        text = column.str.strip()
    else:
        text = column.astype(object).map(label, na_action="ignore")
    text = text.where(~text.isin(ALWAYS_MISSING))
    distinct = text.dropna().unique()
    if len(distinct) and all(value in _TRUTH for value in distinct):
        return text.map(_TRUTH).astype("boolean")
    if is_text:
        if held == "string" and len(distinct):
            return text
        return as_numbers(text, None)
    if decimal is None and held == "string" and _is_meant_as_text(distinct):
        return text
    return as_numbers(text, decimal, words=True)


def _is_meant_as_text(distinct: Collection[str]) -> bool:
    """Whether no cell is a word for a missing value, or some cell is a code like `01`."""
    if not len(distinct):
        return False
    return not any(map(is_missing_word, distinct)) or any(map(_PADDED_CODE.match, distinct))


def as_numbers(text: pd.Series, decimal: str | None, words: bool = False) -> pd.Series:
    """The column as numbers if every cell is one, and otherwise as it is.

    With `words`, a word for a missing value counts as a number.
    """
    try:
        numbers = {
            cell: np.nan if words and is_missing_word(cell) else parse_number(str(cell), decimal)
            for cell in text.dropna().unique()
        }
    except ValueError:
        return text
    return _keeping_ids(text, _floats(text.map(numbers)))


def _keeping_ids(cells: pd.Series, floats: pd.Series) -> pd.Series:
    """`floats`, unless `cells` are whole numbers too long for float64, as ids can be.

    Those become 64-bit integers. Still longer ones become text, if as floats some would merge.
    """
    present = floats.notna().to_numpy()
    if not (floats.abs() >= FLOAT_INTEGER_LIMIT).any():
        return floats
    digits = cells.astype(object).where(present).map(str, na_action="ignore")
    if not all(map(_INTEGER.fullmatch, digits[present])):
        return floats
    whole = [int(cell) if known else None for cell, known in zip(digits, present, strict=True)]
    if floats.abs().max() < 2.0**63:
        return pd.Series(pd.array(whole, dtype="Int64"))
    return digits if len(set(whole) - {None}) > floats.nunique() else floats


def _floats(column: pd.Series) -> pd.Series:
    return pd.Series(column.to_numpy(dtype=np.float64, na_value=np.nan), copy=False)
