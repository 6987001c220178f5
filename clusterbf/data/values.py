"""What an expression comes to: numbers, or the labels of a factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np


@dataclass(frozen=True)
class Labels:
    """A factor: `levels[codes[i]]` is the label of row i. `column` is its name in the table."""

    codes: np.ndarray
    levels: tuple[str, ...]
    column: str | None = None

    def reordered(self, levels: Sequence[str]) -> "Labels":
        """The same rows under `levels`, with a code of -1 for a label that isn't among them.

        A label that no level spells exactly takes the one level of the same value, if there is
        one: a file may hold `01`, `1.0` or `TRUE` for what was `1` or `True`.
        """
        exact = {level: code for code, level in enumerate(levels)}
        by_value: dict[float | str, int] = {}
        for code, level in enumerate(levels):
            by_value[_value(level)] = -1 if _value(level) in by_value else code
        codes = [exact.get(label, by_value.get(_value(label), -1)) for label in self.levels]
        return Labels(np.array(codes, dtype=np.int32)[self.codes], tuple(levels), self.column)


class NotFiniteError(ArithmeticError):
    """NaN or infinity, first met in the row at this position."""

    def __init__(self, position: int, value: float) -> None:
        self.position, self.value = position, value


class NotNumbersError(TypeError):
    """Labels, where numbers are needed."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels


def label(value: object) -> str:
    """The name of a level; 1.0 and 1 are the same one."""
    if isinstance(value, float | np.floating):
        return str(float(value) + 0.0).removesuffix(".0")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def listed(items: Sequence[str], most: int = 8) -> str:
    """The first few, for a message of one line."""
    shown = ", ".join(item if item.isprintable() else repr(item) for item in items[:most])
    return shown + (f" and {len(items) - most} more" if len(items) > most else "")


def numbers(value: object) -> np.ndarray:
    if isinstance(value, Labels):
        raise NotNumbersError(value)
    if isinstance(value, str):
        raise ValueError(f"{value!r} is text, not a number. A column's name takes backticks")
    return np.asarray(value, dtype=np.float64)


def finite(value: object) -> np.ndarray:
    array = numbers(value)
    good = np.isfinite(array)
    if not good.all():
        first = np.argwhere(~np.atleast_1d(good))[0]
        raise NotFiniteError(int(first[0]), float(np.atleast_1d(array)[tuple(first)]))
    return array


def _value(text: str) -> float | str:
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text
