"""Value labels, as in Stata and SPSS: a column stores numbers or text, and a label for each.

Such a column becomes a pandas categorical whose categories keep both, so that a formula can use it
as a factor or by its stored values.
"""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.io.cells import label


@dataclass(frozen=True, order=True)
class Coded:
    """A category of a labelled column: the stored number, and the name of its level."""

    number: float
    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def wording(self) -> str:
        """The label, without the number that tells it from others that read the same."""
        return self.name.removesuffix(f" ({label(self.number)})")


@dataclass(frozen=True, order=True)
class CodedText:
    """A category of a labelled text column: the stored text, and the name of its level."""

    text: str
    name: str

    def __str__(self) -> str:
        return self.name


def with_labels(column: pd.Series, labels: Mapping[Any, str], factor: bool) -> pd.Series:
    """A categorical if every value has a label, and otherwise the column as it is.

    `factor` asks for a categorical of a numeric column even so. Values that share a label stay
    separate levels, as in `other (3)` and `other (4)`.
    """
    text = column.dtype.kind not in "fiu"
    stored: Any = label if text else float
    words = {stored(v): unicodedata.normalize("NFC", word.strip()) for v, word in labels.items()}
    values = column.map(label, na_action="ignore").where(column != "") if text else column
    held = np.sort(values.dropna().unique()).tolist()
    if not held or not ((factor and not text) or all(words.get(value) for value in held)):
        return column
    counts, levels = Counter(words.values()), []
    for value in held:
        word = words.get(value) or label(value)
        name = f"{word} ({label(value)})" if counts[word] > bool(words.get(value)) else word
        levels.append(CodedText(value, name) if text else Coded(float(value), name))
    return values.astype(pd.CategoricalDtype(held)).cat.rename_categories(levels)


def texts_of(column: pd.Series) -> dict[str, str]:
    """The stored text of each level. Empty, unless the column is labelled text."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return {}
    levels = takewhile(lambda level: isinstance(level, CodedText), column.cat.categories)
    return {level.name: level.text for level in levels}


def codes_of(column: pd.Series) -> dict[str, float]:
    """The stored number of each level. Empty, unless the column is labelled."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return {}
    levels = takewhile(lambda level: isinstance(level, Coded), column.cat.categories)
    return {level.name: level.number for level in levels}


def stored_numbers(column: pd.Series) -> pd.Series:
    """A labelled column as its numbers, and any other as it is."""
    if not (codes := codes_of(column)):
        return column
    return column.cat.rename_categories(list(codes.values())).astype(np.float64)
