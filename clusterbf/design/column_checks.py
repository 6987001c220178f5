"""Refuses a column that would silently be misread as a number or as a factor.

Numbers with one stray word would become a factor of hundreds of levels, and `y ~ .` would fit a
slope to an identifier. These checks apply to a *bare* column, which is a variable as it stands.
`factor(x)` or `as.numeric(x)` says what is meant, and passes.
"""

import re
import unicodedata

import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io.cells import FORMATTED_NUMBER, label
from clusterbf.io.columns import UNNAMED, is_numeric, not_numbers, quoted, where
from clusterbf.io.wide import is_wide, screen_columns

_MAX_LEVELS_FROM_DOT = 30
"""A factor of more levels is a term only if the formula names it."""
_MAX_IDENTIFIER_NAMES = 10
"""If more columns of a wide table have names like `id_7`, they are a series of variables."""
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)(\d{1,4}([-/.])\d{1,2}\2\d{1,4}([ T].*)?|(19|20)\d\d([-/]|-?[qm] ?| q)\d\d?"
    rf"|(\d\d?[- ]?)?{_MONTH}[- ]?(\d\d?,? )?\d{{2,4}}|\d\d?:\d\d(:\d\d)?)"
)
_SPREADSHEET_ERROR = r"#(N/A|NV|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
_IDENTIFIER = re.compile(r"(?i:(.*[_. ])?id|id[_. ].*|index|row_?(names?|id)|date)|.*[a-z]I[dD]")


def check_bare_column(column: pd.Series, from_dot: bool) -> list[str]:
    """Refuses a bare column that is neither clean numbers nor a factor, and returns notes.

    One that is a term only through `.` is also refused if it looks like an identifier.
    """
    name = quoted(str(column.name))
    leave_out = f"Leave it out with '. - {name}'" if from_dot else "Leave it out of the formula"
    if from_dot and UNNAMED.fullmatch(str(column.name)):
        raise InputError(f"A column has values but no name. Name it in the header. {leave_out}.")
    if is_numeric(column):
        return _check_numbers_from_dot(column, name) if from_dot else []
    if column.dtype.kind == "c":
        raise not_numbers(column)
    counts = column.value_counts(sort=False)
    counts = counts[counts > 0]
    as_factor = f"'. - {name} + factor({name})'" if from_dot else f"factor({name}) in its place"
    advice = f"{leave_out}, or write {as_factor} if it is a factor."
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if not declared:
        _check_text(column, counts, advice, as_factor)
    if (from_dot and len(counts) > _MAX_LEVELS_FROM_DOT) or (
        _mostly_unique(counts) and (from_dot or not declared)
    ):
        first = int(np.argmax(column.notna()))
        raise InputError(
            f"Column {name} looks like an identifier: it has {len(counts):,} different values in "
            f"{counts.sum():,} rows, such as {label(column.iloc[first])!r} in "
            f"{where(column.index, first)}. {advice}"
        )
    return []


def check_always_column(column: pd.Series) -> None:
    """Refuses to fit a slope to an identifier in every model."""
    if _is_numeric_identifier(column):
        name = quoted(str(column.name))
        raise InputError(
            f"Column {name} looks like an identifier or a date, and --always would fit a line "
            f"through it. Write factor({name}) in its place for an effect of each value, or "
            f"I({name}) if the line is meant."
        )


def columns_to_check(table: pd.DataFrame, names: list[str]) -> set[str]:
    """Those of the bare columns that `check_bare_column` has to see.

    Among very many, a name like `date` may be a counted word, and `id_7` one of a series. So such a
    name counts only if few columns have one, and most rows have a value of their own.
    """
    telling = list(filter(_IDENTIFIER.fullmatch, names))
    if is_wide(len(names)):
        few = telling if len(telling) <= _MAX_IDENTIFIER_NAMES else []
        telling = [name for name in few if _mostly_unique(table[name].value_counts())]
    counting = screen_columns(table, names, lambda block: (block[1:] == block[:-1] + 1).all(axis=0))
    return {*telling, *filter(UNNAMED.fullmatch, names), *counting}


def is_allowed_in_dot(column: pd.Series) -> bool:
    """Whether `.` may stand for this column."""
    try:
        check_bare_column(column, from_dot=True)
    except InputError:
        return False
    return True


def _mostly_unique(counts: pd.Series) -> bool:
    """Whether most rows hold a value that no other row holds."""
    return bool(2 * (counts == 1).sum() > counts.sum() > 2)


def _check_text(column: pd.Series, counts: pd.Series, advice: str, as_factor: str) -> None:
    """Refuse dates, numbers with stray words, failed cells and one level spelled in two ways."""
    name = quoted(str(column.name))
    levels = [label(level) for level in counts.index]
    if column.dtype.kind in "mM" or _mostly(levels, _DATE, counts):
        raise InputError(f"Column {name} holds dates or times, such as {levels[0]!r}. {advice}")
    codes = all(map(str.isdecimal, levels)) and len(levels) <= _MAX_LEVELS_FROM_DOT
    if _mostly(levels, FORMATTED_NUMBER, counts) and (_mostly_unique(counts) or not codes):
        raise InputError(f"{not_numbers(column)} {advice.replace('Leave', 'Otherwise, leave', 1)}")
    for level in levels:
        if re.fullmatch(_SPREADSHEET_ERROR, level):
            raise InputError(
                f"Column {name} has the spreadsheet error {level!r} in "
                f"{where(column.index, int(np.argmax(column.isin([level]))))}. Correct it, or "
                f"write NA for a missing value. {advice.replace('Leave', 'Otherwise, leave', 1)}"
            )
    if _mostly_unique(counts):
        return
    seen: dict[str, str] = {}
    for level in (unicodedata.normalize("NFC", level) for level in levels):
        bare = re.sub(r"[\s\u200b-\u200d\ufeff]|\.$", "", unicodedata.normalize("NFKC", level))
        if (other := seen.setdefault(bare.casefold(), level)) != level:
            raise InputError(
                f"Column {name} has both {other!r} and {level!r}. Spell them alike, "
                f"or write {as_factor} if they are different levels."
            )


def _mostly(levels: list[str], pattern: str, counts: pd.Series) -> bool:
    """Whether `pattern` fits half of the rows, or half of the different values."""
    fits = np.array([bool(re.fullmatch(pattern, level)) for level in levels])
    return bool(2 * fits.sum() >= len(fits) or 2 * counts[fits].sum() >= counts.sum())


def _is_numeric_identifier(column: pd.Series) -> bool:
    """Whether this column has integers, and a name like `id` or `date`."""
    if not (is_numeric(column) and _IDENTIFIER.fullmatch(str(column.name))):
        return False
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    distinct = np.unique(values[np.isfinite(values)])
    common_word = str(column.name).lower() == "index" and len(distinct) < len(values)
    return bool(len(distinct) > 2 and (distinct % 1 == 0).all() and not common_word)


def _check_numbers_from_dot(column: pd.Series, name: str) -> list[str]:
    if _is_numeric_identifier(column):
        raise InputError(
            f"Column {name} looks like an identifier or a date. Leave it out with "
            f"'. - {name}', or keep it as a number with '. + {name}'."
        )
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if len(values) > 5 and (values[1:] == values[:-1] + 1).all():
        return [f"{name} counts the rows. If it isn't a trend, leave it out with '. - {name}'."]
    return []
