"""What a column of the table holds, and whether it can be what the formula takes it for."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from clusterbf.data.values import Labels, label
from clusterbf.errors import InputError, unknown

LINE = "line of the file"
"""The name of the index of a table whose rows are labelled with their place in a file."""

MOST_SWEPT_LEVELS = 30
UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.\d+")
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DRESSED_NUMBER = r"[-+−(]?\s*[$€£¥]?\s*[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s*[%$€£)]?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)(\d{1,4}([-/.])\d{1,2}\2\d{1,4}([ T].*)?|(19|20)\d\d([-/]|-?[qm] ?| q)\d\d?"
    rf"|(\d\d?[- ]?)?{_MONTH}[- ]?(\d\d?,? )?\d{{2,4}}|\d\d?:\d\d(:\d\d)?)"
)
_SPREADSHEET_ERROR = r"#(N/A|NV|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
_IDENTIFIER = re.compile(r"(?i:(.*[_. ])?id|id[_. ].*|index|row_?(names?|id)|date)|.*[a-z]I[dD]")


def find_column(name: str, columns: Sequence[str]) -> str:
    """The table's spelling of `name`: an accent may be one character or two."""
    if name in columns:
        return name
    for column in columns:
        if unicodedata.normalize("NFC", column) == unicodedata.normalize("NFC", name.strip()):
            return column
    if all(re.fullmatch(_NUMBER, column) for column in columns):
        raise InputError(
            f"Unknown column {name!r}. The table's header holds only numbers: "
            "its first row must name the columns."
        )
    raise unknown("column", name, columns)


def header_hint(table: pd.DataFrame, formula: str) -> str:
    """The mend for a file whose title passed for the header, so that the response is in a row."""
    response = set(re.findall(r"[^\W\d][\w.]*", formula.partition("~")[0]))
    if table.index.name == LINE and response.isdisjoint(table.columns):
        for line, *cells in table.head(20).itertuples():
            if response.intersection(map(label, cells)):
                return f" If line {line} of the file is the header, give --skip-rows {line - 1}."
    return ""


def where(index: pd.Index, position: int) -> str:
    """A row for a message: counted from 1, and as the user's file or frame knows it."""
    known_as = "line {} of the file" if index.name == LINE else "index {}"
    return f"row {position + 1} ({known_as.format(index[position])})"


def quoted(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"


def is_numeric(column: pd.Series) -> bool:
    """Real numbers or booleans."""
    return column.dtype.kind in "fiub"


def read_column(column: pd.Series, rows: np.ndarray | slice) -> np.ndarray | Labels:
    """The values in `rows`, none of which is a gap. Levels that those rows don't use are gone."""
    if is_numeric(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)[rows]
    categories = column.iloc[rows].astype("category").cat.remove_unused_categories().cat
    names = tuple(unicodedata.normalize("NFC", label(level)) for level in categories.categories)
    labels = Labels(categories.codes.to_numpy(), names, str(column.name))
    return labels.reordered(list(dict.fromkeys(names)))


def not_numbers(column: pd.Series) -> InputError:
    """The error for a column that must hold numbers, and doesn't."""
    name = quoted(str(column.name))
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "mMc":
        return InputError(f"Column {name} must hold numbers, but its type is {column.dtype}.")
    text = column.astype(str).where(column.notna(), "0")
    stray = np.flatnonzero(~text.str.fullmatch(_NUMBER).to_numpy(dtype=bool))
    if not len(stray):
        example = max(column.dropna().head(1000).astype(str), key=lambda cell: "." in cell)
        return InputError(
            f"Column {name} holds numbers as text, such as {example!r}. In a file, use one decimal "
            f"mark (--decimal) and no marks between thousands. Or write as.numeric({name})."
        )
    value = text.iloc[stray[0]]
    mend = "Correct it, or write NA for a gap."
    if re.fullmatch(_DRESSED_NUMBER, value):
        mend = (
            "Save plain numbers, without units or marks between the thousands; "
            "if a comma is the decimal mark, give --decimal ','."
        )
    more = f" (one of {len(stray):,} such cells)" if len(stray) > 1 else ""
    return InputError(
        f"Column {name} has {value!r} in {where(column.index, int(stray[0]))}, "
        f"which is not a number{more}. {mend}"
    )


def row_labels(table: pd.DataFrame) -> list[str]:
    """The unnamed columns that lead the table, in which R and pandas write the rows' names."""

    def labels_rows(name: str) -> bool:
        column = table[name]
        return bool(UNNAMED.fullmatch(name)) and (
            column.dtype.kind != "f" or not (column % 1).any()
        )

    return list(takewhile(labels_rows, table.columns))


def check_bare_column(column: pd.Series, swept: bool) -> list[str]:
    """Refuse a column that stands alone in a term, if it is neither numbers nor a factor.

    One that `.` swept in has to pass more. Returns notes.
    """
    name = quoted(str(column.name))
    leave_out = f"Leave it out with '. - {name}'" if swept else "Leave it out of the formula"
    if swept and UNNAMED.fullmatch(str(column.name)):
        raise InputError(f"A column has values but no name. Name it in the header. {leave_out}.")
    if is_numeric(column):
        return _check_swept_numbers(column, name) if swept else []
    if column.dtype.kind == "c":
        raise not_numbers(column)
    counts = column.value_counts(sort=False)
    counts = counts[counts > 0]
    mend = f"{leave_out}, or write factor({name}) in its place if it is a factor."
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if not declared:
        _check_text(column, counts, mend)
    if (swept and len(counts) > MOST_SWEPT_LEVELS) or (
        _unrepeated(counts) and (swept or not declared)
    ):
        first = int(np.argmax(column.notna()))
        raise InputError(
            f"Column {name} looks like an identifier: it has {len(counts):,} different values in "
            f"{counts.sum():,} rows, such as {label(column.iloc[first])!r} in "
            f"{where(column.index, first)}. {mend}"
        )
    return []


def _unrepeated(counts: pd.Series) -> bool:
    """Whether most rows hold a value that no other row holds."""
    return bool(2 * (counts == 1).sum() > counts.sum() > 2)


def _check_text(column: pd.Series, counts: pd.Series, mend: str) -> None:
    """Refuse dates, numbers with stray words, failed cells and one level spelled in two ways."""
    name = quoted(str(column.name))
    levels = [label(level) for level in counts.index]
    if column.dtype.kind in "mM" or _mostly(levels, _DATE, counts):
        raise InputError(f"Column {name} holds dates or times, such as {levels[0]!r}. {mend}")
    codes = all(map(str.isdecimal, levels)) and len(levels) <= MOST_SWEPT_LEVELS
    if _mostly(levels, _DRESSED_NUMBER, counts) and (_unrepeated(counts) or not codes):
        raise InputError(f"{not_numbers(column)} {mend.replace('Leave', 'Otherwise, leave', 1)}")
    for level in levels:
        if re.fullmatch(_SPREADSHEET_ERROR, level):
            raise InputError(
                f"Column {name} has the spreadsheet error {level!r} in "
                f"{where(column.index, int(np.argmax(column.isin([level]))))}. Correct it, or "
                f"write NA for a gap. {mend.replace('Leave', 'Otherwise, leave', 1)}"
            )
    if _unrepeated(counts):
        return
    seen: dict[str, str] = {}
    for level in (unicodedata.normalize("NFC", level) for level in levels):
        bare = re.sub(r"[\s\u200b-\u200d\ufeff]|\.$", "", unicodedata.normalize("NFKC", level))
        if (other := seen.setdefault(bare.casefold(), level)) != level:
            raise InputError(
                f"Column {name} has both {other!r} and {level!r}. Spell them alike, "
                f"or write factor({name}) in its place if they are different levels."
            )


def _mostly(levels: list[str], pattern: str, counts: pd.Series) -> bool:
    """Whether `pattern` fits half of the rows, or half of the different values."""
    fits = np.array([bool(re.fullmatch(pattern, level)) for level in levels])
    return bool(2 * fits.sum() >= len(fits) or 2 * counts[fits].sum() >= counts.sum())


def _check_swept_numbers(column: pd.Series, name: str) -> list[str]:
    if column.dtype.kind == "b":
        return []
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if _IDENTIFIER.fullmatch(str(column.name)):
        distinct = np.unique(values[np.isfinite(values)])
        common_word = str(column.name).lower() == "index" and len(distinct) < len(values)
        if len(distinct) > 2 and (distinct % 1 == 0).all() and not common_word:
            raise InputError(
                f"Column {name} looks like an identifier or a date. Leave it out with "
                f"'. - {name}', or keep it as a number with '. + {name}'."
            )
    if len(values) > 5 and (values[1:] == values[:-1] + 1).all():
        return [f"{name} counts the rows. If it isn't a trend, leave it out with '. - {name}'."]
    return []
