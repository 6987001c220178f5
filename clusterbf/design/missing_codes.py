"""Sentinel codes for missing values, such as −999: marking the named ones, and detecting others.

A code is written `CODE` or `COLUMN=CODE`, and `none` says that no other number is one. An unnamed
code would be fitted as an outlier, and could change every result. So a value stops the run if it
has the form of a code, is repeated, and lies far outside the rest of its column.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress, takewhile
from typing import Any

import numpy as np
import pandas as pd

from clusterbf._util.messages import counted, listed
from clusterbf.errors import InputError
from clusterbf.io.cells import label
from clusterbf.io.columns import (
    LINE,
    find_column,
    has_long_integers,
    is_numeric,
    matching_columns,
    quoted,
)
from clusterbf.io.dtypes import as_numbers
from clusterbf.io.labelled import codes_of, stored_numbers, texts_of
from clusterbf.io.wide import is_wide, screen_columns, summarise_blocks, with_replaced

_NONE = "none"
_CODE = re.compile(
    r"-?(9+[6-9](\.9+)?|6{3,}|7{2,}|8{2,}|3276[78]|214748364[78]|1e\+(20|3\d|99)"
    r"|9\.96921e\+36|3\.40282\d*e\+38)|-[789]|-9\.9+"
)
"""Runs of nines, the surveys' 98, 888 and -9, and the fill values of binary files."""
_OUTLIER_RATIO = 2
"""A code's distance from the nearest other value, over that value's from the opposite quartile."""
_OUTLIER_RATIO_FOR_PRICES = 50
"""The same, in a column whose values mostly end in 9."""
_SIGNIFICANCE_LEVEL = 1e-4
_MAX_FLAGS_SHOWN = 20


def spell_codes(given: Iterable[str], columns: Sequence[str]) -> list[str]:
    """The codes, with each column spelled as in the table."""
    return [
        f"{find_column(name, columns)}={code}" if name else code
        for name, code in map(_parts, given)
    ]


def codes_without(given: Iterable[str], columns: Sequence[str]) -> list[str]:
    """The codes, less those that are for one of these columns."""
    return [code for code in given if not matching_columns(_parts(code)[0], columns)]


def for_new_rows(fitted: Sequence[str], given: Sequence[str], columns: Sequence[str]) -> list[str]:
    """The `given` codes, and those of the fit unless `none` is given for their columns."""
    given, kept = spell_codes(given, columns), []
    codes_given = _by_column(given)
    if _NONE in codes_given(""):
        return given
    set_aside = any(code == _NONE for _, code in map(_parts, given))
    for name, code in map(_parts, fitted):
        for column in matching_columns(name, columns) if name else columns if set_aside else [""]:
            if _NONE not in codes_given(column):
                kept.append(f"{column}={code}")
    return given + kept


def mark_missing(
    table: pd.DataFrame, used: Iterable[str], codes: Sequence[str], text: Collection[str] = ()
) -> pd.DataFrame:
    """`table` with the codes in the `used` columns as missing values. It is not changed itself.

    A file's column in which only the codes were words becomes numbers, unless it is in `text`.
    """
    if not codes:
        return table
    codes_for, marked = _by_column(codes), {}
    numbers = np.array([_number(code) for code in {_parts(each)[1] for each in codes} - {_NONE}])
    if not len(numbers):
        return table

    def may_hold(block: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            single, wanted = block.astype(np.float32), numbers.astype(np.float32)
        return np.asarray(np.isin(single, wanted).any(axis=0))

    for name in screen_columns(table, dict.fromkeys(used), may_hold):
        own = [code for code in codes_for(name) if code != _NONE]
        if (found := np.any([_holds(table[name], code) for code in own], axis=0)).any():
            column = table[name]
            column = (column.convert_dtypes() if has_long_integers(column) else column).mask(found)
            from_file = table.index.name == LINE and name not in text
            column = _numbers_if_all(column) if from_file else column
            marked[table.columns.get_loc(name)] = column.array
    return with_replaced(table, marked)


def _numbers_if_all(column: pd.Series) -> pd.Series:
    if is_numeric(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return as_numbers(column, None) if column.dtype.kind == "O" else column


def check_no_codes(table: pd.DataFrame, used: Iterable[str], codes: Sequence[str]) -> None:
    """Refuses a likely code that is repeated and lies far outside the rest of its column."""
    codes_for, names = _by_column(codes), list(dict.fromkeys(used))
    if not names or _NONE in codes_for(""):
        return
    ends = None
    if is_wide(len(names)):
        plain, blocks = summarise_blocks(table, names, _extremes)
        ends = np.vstack([np.zeros((0, 2)), *blocks])
        likely = [value for value in np.unique(ends[_could_be_code(ends)]) if _as_code(value)]
        plain[plain] = ~np.isin(ends, likely).any(axis=1)
        names = list(compress(names, ~plain))
    else:
        names = screen_columns(table, names, _may_end_in_code)
    columns = ((name, stored_numbers(table[name])) for name in names)
    found = {
        (name, code): count
        for name, column in columns
        if is_numeric(column) and _NONE not in codes_for(name)
        for code, count in _far_codes(column.to_numpy(np.float64, na_value=np.nan))
    }
    if ends is not None:
        found = _beyond_chance(found, ends)
    anywhere = Counter([*(code for _, code in found), *(_parts(each)[1] for each in codes)])
    # Two digits, once in each of two columns, can be chance.
    repeated = [k for k, n in found.items() if n > 1 or (anywhere[k[1]] > 1 and len(k[1]) > 2)]
    if repeated:
        raise _looks_like_codes({key: found[key] for key in repeated})


def _extremes(block: np.ndarray) -> np.ndarray:
    """(columns, 2) each column's minimum and maximum."""
    return np.column_stack([np.fmin.reduce(block), np.fmax.reduce(block)])


def are_clean(arrays: Sequence[Any]) -> bool:
    """Whether all are float64 arrays whose extremes rule out NaN, infinity and any likely code."""
    if not all(type(each) is np.ndarray and each.dtype == float and each.size for each in arrays):
        return False
    ends = np.concatenate([end(axis=0) for a in arrays for end in (a.min, a.max)], axis=None)
    return bool(np.isfinite(ends).all()) and not any(map(_as_code, ends[_could_be_code(ends)]))


def _may_end_in_code(block: np.ndarray) -> np.ndarray:
    """Flags the columns with an extreme that could be a code, or hide one by being infinite."""
    ends = _extremes(block)
    return np.asarray((_could_be_code(ends) | np.isinf(ends)).any(axis=1))


def _could_be_code(values: np.ndarray) -> np.ndarray:
    """A quick screen that few other values pass: a code is an integer, or near a power of ten."""
    size = np.where(np.isfinite(values), np.abs(values), 0)
    nines = np.abs(size / 10.0 ** np.round(np.log10(np.maximum(size, 1))) - 1) < 0.05
    return (size >= 7) & (nines | (size % 1 == 0))


def _beyond_chance(
    found: dict[tuple[str, str], int], ends: np.ndarray
) -> dict[tuple[str, str], int]:
    """Those of the counts by column and code whose code is too frequent to be chance.

    Among very many columns, some have an extreme of 99 or 888, as others do at the values near by.
    The number of cells that hold a code is tested against a Poisson distribution. Its mean is the
    average frequency, among the columns' extremes `ends`, of a value with as many decimals between
    half and twice the code.
    """
    cells = Counter[str]()
    for (_, code), count in found.items():
        cells[code] += count

    def stands_out(code: str) -> bool:
        from scipy.special import pdtrc

        number, steps = float(code), 10.0 ** len(code.partition(".")[2])
        near = ends[(ends / number > 0.5) & (ends / number < 2)]
        near = near[np.abs(near * steps - np.round(near * steps)) < 1e-2]
        values, counts = np.unique(near, return_counts=True)
        others = sum(counts[[not _as_code(value) for value in values]])
        return bool(
            pdtrc(cells[code] - 1, others / (1.5 * abs(number) * steps)) < _SIGNIFICANCE_LEVEL
        )

    standing = set(filter(stands_out, cells))
    return {key: count for key, count in found.items() if key[1] in standing}


def _looks_like_codes(counts: dict[tuple[str, str], int]) -> InputError:
    places = [
        f"{quoted(name)} has {code} in {counted(count, 'row')}"
        for (name, code), count in counts.items()
    ]
    coded = [f"{name}={code}" for name, code in counts]
    anywhere = list(dict.fromkeys(code for _, code in counts))
    real = list(dict.fromkeys(f"{name}={_NONE}" for name, _ in counts))
    found = (
        f"Column {listed(places)}, far outside the other values, like a code for missing values."
    )
    if len(counts) > _MAX_FLAGS_SHOWN:
        return InputError(
            f"{found} If so, give {_flags(anywhere)} (missing={anywhere} in Python). If the "
            f"values are real, give {_flags([_NONE])}."
        )
    return InputError(
        f"{found} If so, give {_flags(coded)} (missing={coded} in Python), or "
        f"{_flags(anywhere)} for every column. If the values are real, give {_flags(real)}, or "
        f"{_flags([_NONE])} for all."
    )


def _flags(codes: list[str]) -> str:
    return " ".join(f"--missing {shlex.quote(code)}" for code in codes)


def _parts(given: str) -> tuple[str, str]:
    name, _, code = (part.strip() for part in given.rpartition("="))
    return name.strip("`"), code


def _by_column(codes: Sequence[str]) -> Callable[[str], list[str]]:
    """A function from a column to its codes. For "" it gives the codes of all columns."""
    named = defaultdict(list)
    for name, code in map(_parts, codes):
        named[name].append(code)
    return lambda column: named[""] + named.get(column, [])


def _number(text: str) -> float:
    try:
        return float(text.replace("−", "-"))
    except ValueError:
        return np.nan


def _holds(column: pd.Series, code: str) -> np.ndarray:
    """Flags the cells that hold `code`, or its copy in single precision, as for −999.999."""
    number = _number(code)
    if codes_of(column) and not np.isnan(number):
        column = stored_numbers(column)
    if not is_numeric(column):
        texts, same = texts_of(column), []
        for level in column.dropna().unique():
            stored = texts.get(label(level), label(level))
            same += [level] * (code in (label(level), stored) or _number(stored) == number)
        return column.isin(same).to_numpy(bool)
    values = column.to_numpy(np.float64, na_value=np.nan)
    whole = number.is_integer() and abs(number) < 2**53
    if column.dtype.kind != "f" or (whole and column.dtype.itemsize > 4):
        return (values == number) & (column.dtype.kind != "b")
    with np.errstate(over="ignore"):
        return values.astype(np.float32) == np.float32(number)


def _as_code(value: float) -> str:
    """The likely code that `value` is, in double or single precision, or else ""."""
    with np.errstate(over="ignore"):
        single = label(float(str(np.float32(value))))
    texts = (label(value),) if value.is_integer() and abs(value) < 2**53 else (single, label(value))
    return next(filter(_CODE.fullmatch, texts), "")


def _far_codes(values: np.ndarray) -> list[tuple[str, int]]:
    """The codes at either end of a column that lie far from its other values, and their counts."""
    values = values[np.isfinite(values)]
    if not (len(values) and (_as_code(values.min()) or _as_code(values.max()))):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    low, high = (len(list(takewhile(_as_code, end))) for end in (distinct, distinct[::-1]))
    rest = distinct[low : len(distinct) - high]
    ends = [*range(low), *range(len(distinct) - high, len(distinct))] if len(rest) > 1 else []
    return [(_as_code(distinct[i]), int(counts[i])) for i in ends if _is_far(distinct[i], rest)]


def _is_far(code: float, rest: np.ndarray) -> bool:
    """Whether `code` is an outlier against `rest`, the column's other distinct values in order.

    It is if it alone is negative, or if it differs from the nearest value by a factor of two and by
    several times the spread. That spread is measured from the opposite quartile, so that a long
    tail there doesn't hide a code.
    """
    if code < 0 <= rest[0]:
        return True
    edge, quartile = (rest[-1], 0.25) if code > rest[-1] else (rest[0], 0.75)
    reach, distance = abs(edge - np.quantile(rest, quartile)), abs(code - edge)
    prices = code > 0 and np.mean([bool(re.search(r"9(\.95?)?$", f"{v:g}")) for v in rest]) > 0.5
    far = _OUTLIER_RATIO_FOR_PRICES if prices else _OUTLIER_RATIO
    return bool(distance > far * reach and 2 * distance > max(abs(code), abs(edge)))
