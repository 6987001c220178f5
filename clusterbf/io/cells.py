"""Single cells: how files spell numbers, missing values and dates, and a value as text."""

import re
from collections.abc import Iterable
from datetime import datetime
from string import ascii_lowercase

import numpy as np

FLOAT_INTEGER_LIMIT = 2**53
"""From here on, different integers can round to the same float64."""

NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
"""A number with either decimal mark, and perhaps with thousands separators."""
FORMATTED_NUMBER = r"[-+−(]?\s*[$€£¥]?\s*[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s*[%$€£)]?"
"""A number as a spreadsheet may display it, such as `$1,200`, `(35)` or `12 %`."""

ALWAYS_MISSING = ("", "NA", "NaN", "nan")
_MISSING_WORDS = frozenset(
    {
        *(".", "..", "...", "…", "._", *(f".{letter}" for letter in ascii_lowercase)),
        *("-", "--", "---", "–", "—", "−", "?", ":"),
        *("", "na", "n/a", "n.a.", "n.a", "<na>", "nan", "null", r"\n", "missing"),
        *("#n/a", "#na", "#nv", "#null!"),
    }
)
"""Missing values among numbers, but levels among text. `None` is not here: it often means 0."""
MISSING_AMONG_NUMBERS = sorted(
    {*ALWAYS_MISSING, *(case(w) for w in _MISSING_WORDS for case in (str, str.upper, str.title))}
)
"""Those words in their usual letter cases, for the `na_values` of pandas."""

SECONDS_PER_DAY = 86_400
_MAX_SECONDS = 9e12
"""The range of datetime64 in microseconds: about 285,000 years either side of 1970."""


def is_missing_word(cell: object) -> bool:
    """Whether this cell is a missing value in a column of numbers."""
    return isinstance(cell, str) and cell.strip().lower() in _MISSING_WORDS


def holds_numbers(cells: Iterable[str]) -> bool:
    """Whether each cell is a number or a missing value."""
    return all(NUMBER.fullmatch(cell) or is_missing_word(cell) for cell in cells)


def parse_number(cell: str, decimal: str | None) -> float:
    """Raises ValueError for any other text, including `1_0` and `1.234` beside decimal commas."""
    if "_" in cell or (decimal == "," and "." in cell):
        raise ValueError(cell)
    return float(cell.replace(decimal or ".", ".").replace("−", "-"))


def label(value: object) -> str:
    """A value as the name of a level or a column. 1.0 and 1 have the same name."""
    if isinstance(value, float | np.floating):
        return str(float(value) + 0.0).removesuffix(".0")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text.rstrip("\0").strip()


def from_seconds(seconds: np.ndarray, epoch: str = "1970-01-01") -> np.ndarray:
    """Seconds since `epoch` as datetime64. Infinite dates, and any out of range, are missing."""
    seconds = seconds + np.datetime64(epoch, "s").astype(np.int64)
    in_range = np.where(np.abs(seconds) < _MAX_SECONDS, seconds, np.nan)
    return np.asarray(np.round(in_range * 1e6).astype("datetime64[us]"))
