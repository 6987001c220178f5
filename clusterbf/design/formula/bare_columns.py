"""Whether a column that stands alone in a term is what the formula takes it for."""

import re
import unicodedata

import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.io.columns import DRESSED_NUMBER, UNNAMED, is_numeric, not_numbers, quoted, where
from clusterbf.io.limits import is_wide
from clusterbf.io.values import label
from clusterbf.io.wide import singled_out

MOST_SWEPT_LEVELS = 30
_MOST_IDENTIFIERS = 10
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)(\d{1,4}([-/.])\d{1,2}\2\d{1,4}([ T].*)?|(19|20)\d\d([-/]|-?[qm] ?| q)\d\d?"
    rf"|(\d\d?[- ]?)?{_MONTH}[- ]?(\d\d?,? )?\d{{2,4}}|\d\d?:\d\d(:\d\d)?)"
)
_SPREADSHEET_ERROR = r"#(N/A|NV|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
_IDENTIFIER = re.compile(r"(?i:(.*[_. ])?id|id[_. ].*|index|row_?(names?|id)|date)|.*[a-z]I[dD]")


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
    as_factor = f"'. - {name} + factor({name})'" if swept else f"factor({name}) in its place"
    advice = f"{leave_out}, or write {as_factor} if it is a factor."
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if not declared:
        _check_text(column, counts, advice, as_factor)
    if (swept and len(counts) > MOST_SWEPT_LEVELS) or (
        _unrepeated(counts) and (swept or not declared)
    ):
        first = int(np.argmax(column.notna()))
        raise InputError(
            f"Column {name} looks like an identifier: it has {len(counts):,} different values in "
            f"{counts.sum():,} rows, such as {label(column.iloc[first])!r} in "
            f"{where(column.index, first)}. {advice}"
        )
    return []


def check_always_column(column: pd.Series) -> None:
    """Refuse to fit a line through an identifier in every model."""
    if _numbers_identify(column):
        name = quoted(str(column.name))
        raise InputError(
            f"Column {name} looks like an identifier or a date, and --always would fit a line "
            f"through it. Write factor({name}) in its place for an effect of each value, or "
            f"I({name}) if the line is meant."
        )


def in_doubt(table: pd.DataFrame, names: list[str]) -> set[str]:
    """Of the columns that stand alone, those that `check_bare_column` must see.

    Among very many, a name like `date` may be a counted word, and `id_7` one of a series. So such
    a name tells only if few columns have one, and most rows have a value of their own.
    """
    if not is_wide(len(names)):
        return set(names)
    named = list(filter(_IDENTIFIER.fullmatch, names))
    telling = named if len(named) <= _MOST_IDENTIFIERS else []
    counting = singled_out(table, names, lambda tile: (tile[1:] == tile[:-1] + 1).all(axis=0))
    return {
        *(name for name in telling if _unrepeated(table[name].value_counts())),
        *filter(UNNAMED.fullmatch, names),
        *counting,
    }


def can_be_swept(column: pd.Series) -> bool:
    try:
        check_bare_column(column, swept=True)
    except InputError:
        return False
    return True


def _unrepeated(counts: pd.Series) -> bool:
    """Whether most rows hold a value that no other row holds."""
    return bool(2 * (counts == 1).sum() > counts.sum() > 2)


def _check_text(column: pd.Series, counts: pd.Series, advice: str, as_factor: str) -> None:
    """Refuse dates, numbers with stray words, failed cells and one level spelled in two ways."""
    name = quoted(str(column.name))
    levels = [label(level) for level in counts.index]
    if column.dtype.kind in "mM" or _mostly(levels, _DATE, counts):
        raise InputError(f"Column {name} holds dates or times, such as {levels[0]!r}. {advice}")
    codes = all(map(str.isdecimal, levels)) and len(levels) <= MOST_SWEPT_LEVELS
    if _mostly(levels, DRESSED_NUMBER, counts) and (_unrepeated(counts) or not codes):
        raise InputError(f"{not_numbers(column)} {advice.replace('Leave', 'Otherwise, leave', 1)}")
    for level in levels:
        if re.fullmatch(_SPREADSHEET_ERROR, level):
            raise InputError(
                f"Column {name} has the spreadsheet error {level!r} in "
                f"{where(column.index, int(np.argmax(column.isin([level]))))}. Correct it, or "
                f"write NA for a missing value. {advice.replace('Leave', 'Otherwise, leave', 1)}"
            )
    if _unrepeated(counts):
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


def _numbers_identify(column: pd.Series) -> bool:
    if not (is_numeric(column) and _IDENTIFIER.fullmatch(str(column.name))):
        return False
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    distinct = np.unique(values[np.isfinite(values)])
    common_word = str(column.name).lower() == "index" and len(distinct) < len(values)
    return bool(len(distinct) > 2 and (distinct % 1 == 0).all() and not common_word)


def _check_swept_numbers(column: pd.Series, name: str) -> list[str]:
    if _numbers_identify(column):
        raise InputError(
            f"Column {name} looks like an identifier or a date. Leave it out with "
            f"'. - {name}', or keep it as a number with '. + {name}'."
        )
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if len(values) > 5 and (values[1:] == values[:-1] + 1).all():
        return [f"{name} counts the rows. If it isn't a trend, leave it out with '. - {name}'."]
    return []
