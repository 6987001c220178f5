"""The value of an expression on some rows: an array of float64, or a factor."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from clusterbf.io.cells import label
from clusterbf.io.columns import is_numeric
from clusterbf.io.labelled import codes_of, texts_of


@dataclass(frozen=True)
class Factor:
    """A factor, as in R: row i has the level `levels[codes[i]]`.

    codes        (rows,) positions in `levels`
    column       its name in the table, if it is a column
    stored       each level's number, if the file held numbers with value labels
    stored_text  each level's text, if the file held text with value labels
    """

    codes: np.ndarray
    levels: tuple[str, ...]
    column: str | None = None
    stored: Mapping[str, float] | None = None
    stored_text: Mapping[str, str] = field(default_factory=dict)

    def level_for(self, value: object) -> str:
        """The level that a literal in a formula means. A number means the stored number, if any."""
        if self.stored is None or isinstance(value, str):
            text = label(value)
            named = (level for level, stored in self.stored_text.items() if stored == text)
            return text if text in self.levels else next(named, text)
        named = (level for level, number in self.stored.items() if number == value)
        return next(named, f"number {label(value)}")

    def reordered(self, levels: Sequence[str]) -> "Factor":
        """The same rows under `levels`, with a code of -1 for a label that isn't among them.

        A label that no level spells exactly takes the one level of the same value, if there is
        one: a file may hold `01`, `1.0` or `TRUE` for what was `1` or `True`. Labelled text takes
        the level of its stored text, if none has its label.
        """
        exact = {level: code for code, level in enumerate(levels)}
        by_value: dict[float | str, int] = {}
        for code, level in enumerate(levels):
            by_value[value_of(level)] = -1 if value_of(level) in by_value else code

        def code_of(name: str) -> int:
            name = name if name in exact else self.stored_text.get(name, name)
            code = exact.get(name, by_value.get(value_of(name), -1))
            long_ids = code >= 0 and name.isdecimal() and levels[code].isdecimal()
            return -1 if long_ids and name.lstrip("0") != levels[code].lstrip("0") else code

        recoded = np.array(list(map(code_of, self.levels)), dtype=np.int32)[self.codes]
        return replace(self, codes=recoded, levels=tuple(levels))


class NotFiniteError(ArithmeticError):
    """NaN or infinity, first met in the row at this position."""

    def __init__(self, position: int, value: float) -> None:
        self.position, self.value = position, value


class NotNumbersError(TypeError):
    """Labels, where numbers are needed."""

    def __init__(self, labels: Factor) -> None:
        self.labels = labels


def numbers(value: object) -> np.ndarray:
    """The value as float64. A factor gives its stored numbers, or raises NotNumbersError."""
    if isinstance(value, Factor):
        if value.stored is None:
            raise NotNumbersError(value)
        return np.array([value.stored.get(level, np.nan) for level in value.levels])[value.codes]
    if isinstance(value, str):
        raise ValueError(f"{value!r} is text, not a number. A column's name takes backticks")
    return np.asarray(value, dtype=np.float64)


def finite(value: object) -> np.ndarray:
    """The value as float64. Raises NotFiniteError for NaN or infinity."""
    array = numbers(value)
    good = np.isfinite(array)
    if not good.all():
        first = np.argwhere(~np.atleast_1d(good))[0]
        raise NotFiniteError(int(first[0]), float(np.atleast_1d(array)[tuple(first)]))
    return array


def value_of(text: str) -> float | str:
    """The number that `text` spells, with true as 1 and false as 0, or else the text."""
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text


def read_column(column: pd.Series, rows: np.ndarray | slice) -> np.ndarray | Factor:
    """The values in `rows`, none of them missing: numbers, or else a factor."""
    if is_numeric(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)[rows]
    return read_labels(column, rows)


def read_labels(column: pd.Series, rows: np.ndarray | slice) -> Factor:
    """The values in `rows` as a factor, whatever their type, without unused levels."""
    categories = column.iloc[rows].astype("category").cat.remove_unused_categories().cat
    names = tuple(unicodedata.normalize("NFC", label(level)) for level in categories.categories)
    stored = codes_of(column) or None, texts_of(column)
    labels = Factor(categories.codes.to_numpy(), names, str(column.name), *stored)
    return labels.reordered(list(dict.fromkeys(names)))
