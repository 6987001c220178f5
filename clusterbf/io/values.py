"""What an expression comes to: numbers, or the labels of a factor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

_LEGIBLE = 62
EXACT_INTEGERS = 2**53
"""From here on, different whole numbers can have the same float64."""


@dataclass(frozen=True)
class Labels:
    """A factor: `levels[codes[i]]` is the label of row i. `column` is its name in the table.

    `stored` has each level's number, if the file held numbers with labels, and `stored_text` has
    each level's text, if it held text with labels.
    """

    codes: np.ndarray
    levels: tuple[str, ...]
    column: str | None = None
    stored: Mapping[str, float] | None = None
    stored_text: Mapping[str, str] = field(default_factory=dict)

    def level_for(self, value: object) -> str:
        """The level that a formula means by `value`: in a labelled column, a number is stored."""
        if self.stored is None or isinstance(value, str):
            text = label(value)
            named = (level for level, stored in self.stored_text.items() if stored == text)
            return text if text in self.levels else next(named, text)
        named = (level for level, number in self.stored.items() if number == value)
        return next(named, f"number {label(value)}")

    def reordered(self, levels: Sequence[str]) -> "Labels":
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

    def __init__(self, labels: Labels) -> None:
        self.labels = labels


def label(value: object) -> str:
    """The name of a level; 1.0 and 1 are the same one."""
    if isinstance(value, float | np.floating):
        return str(float(value) + 0.0).removesuffix(".0")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text.rstrip("\0").strip()


def listed(items: Sequence[str], most: int = 8) -> str:
    """The first few, for a message of one line."""
    shown = ", ".join(item if item.isprintable() else repr(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def all_or_first(items: Sequence[str]) -> str:
    """For a note: all of them if they are still legible, and else the first few and a count."""
    return ", ".join(items) if len(items) <= _LEGIBLE else listed(items)


def first_notes(notes: Sequence[str], what: str) -> list[str]:
    """Likewise for notes of one kind. `what` says what each of the others is about."""
    if len(notes) <= _LEGIBLE:
        return list(notes)
    return [*notes[:3], f"There are {len(notes) - 3:,} more {what}."]


def numbers(value: object) -> np.ndarray:
    if isinstance(value, Labels):
        if value.stored is None:
            raise NotNumbersError(value)
        return np.array([value.stored.get(level, np.nan) for level in value.levels])[value.codes]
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


def value_of(text: str) -> float | str:
    """The number that `text` spells, or else the text."""
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text
