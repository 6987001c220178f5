"""The files of Stata, which pandas reads, and of SPSS and SAS, which pyreadstat reads.

Value labels are kept beside the stored values (`labelled.py`), and numbers with a date format
become dates.
"""

import codecs
import io
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clusterbf._util.messages import listed
from clusterbf.io.cells import SECONDS_PER_DAY, from_seconds, label
from clusterbf.io.labelled import with_labels
from clusterbf.io.memory import check_room
from clusterbf.io.request import RawTable, ReadRequest

ValueLabels = Mapping[str, Mapping[Any, str]]
"""For each column that has labels, the label of each stored value."""

_UNICODE_STATA = re.compile(rb"<stata_dta><header><release>(?!117)")
"""Stata 14 and later write UTF-8. Earlier formats don't name their encoding."""
_XPORT_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER|V8)  HEADER RECORD!{7}")
_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh"}

_SPSS_DATES = re.compile(r"[AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR")
_SAS_DATETIMES = re.compile(
    r"DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|([BE]|IS)8601D[NTXZ]|NLDATM[A-Z]*"
)
_SAS_DATES = re.compile(
    r"DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|WEEK[UVW]"
    r"|DAY|WEEKDAY|(DOW|MON)NAME|MONTH|QTRR?|YEAR|JUL(IAN|DAY)|([BE]|IS)8601DA|NLDATE[A-Z]*"
)
_TIMES = re.compile(r"D?TIME|HHMM|TOD|TIMEAMPM|([BE]|IS)8601TM")


def read_stata(request: ReadRequest) -> RawTable:
    """Years in %ty stay numbers, and a first variable `index` of row names loses its name."""
    check_room(request.path.stat().st_size // 8)
    labels = _stata_labels(request.path)
    table = pd.read_stata(request.path, convert_categoricals=False)
    for name in table.columns[table.dtypes == np.dtype(object)]:  # pandas 2 has years among them.
        table[name] = table[name].infer_objects()
    dates = [name for name in table if table[name].dtype.kind == "M" and name not in request.text]
    if yearly := [name for name in dates if (table[name].dropna().dt.day_of_year == 1).all()]:
        stored = pd.read_stata(
            request.path, columns=yearly, convert_dates=False, convert_categoricals=False
        )
        for name in yearly:  # pandas doesn't give the formats, but only %ty stores the year itself.
            if (table[name].dt.year == stored[name])[stored[name].notna()].all():
                table[name] = stored[name]
    with request.path.open("rb") as file:
        if request.options.encoding and not _UNICODE_STATA.match(file.read(40)):
            table, labels = _decoded(table, labels, request.options.encoding)
    first = table.iloc[:, 0]
    row_names = first.name == "index" and first.dtype.kind != "f" and first.is_unique
    if row_names and not request.wants("index"):  # As DataFrame.to_stata writes them.
        table = table.rename(columns={"index": ""})
    return _labelled(table, labels, request)


def _decoded(
    table: pd.DataFrame, labels: ValueLabels, encoding: str
) -> tuple[pd.DataFrame, ValueLabels]:
    """The text in `encoding`. pandas reads older formats as Latin-1, which keeps every byte."""

    def decode(text: str) -> str:
        return text.encode("latin-1").decode(encoding)

    for name in filter(lambda name: pd.api.types.is_string_dtype(table[name]), table):
        table[name] = table[name].map(decode)
    labels = {
        decode(name): {number: decode(word) for number, word in words.items()}
        for name, words in labels.items()
    }
    return table.rename(columns=decode), labels


def _stata_labels(path: Path) -> ValueLabels:
    """Each column's value labels.

    pandas gives the sets of labels, but not which one a column has, and refuses repeated labels. So
    it is made to label each value with the name of its set.
    """
    with pd.read_stata(path, chunksize=50_000, convert_dates=False) as reader:
        sets = {name: dict(labels) for name, labels in reader.value_labels().items()}
        for name, labels in reader.value_labels().items():
            labels.update({number: f"{name} {number}" for number in labels})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.CategoricalConversionWarning)
            return {
                name: sets[level.rpartition(" ")[0]]
                for chunk in (reader if sets else ())
                for name in chunk.select_dtypes("category")
                for level in chunk[name].cat.categories
                if isinstance(level, str)
            }


def _labelled(table: pd.DataFrame, labels: ValueLabels, request: ReadRequest) -> RawTable:
    """Attaches the labels. A note names those of columns that stay numeric: they may mean NA."""
    partly = []
    for name in labels:
        if name in table and table[name].dtype.kind in "fiuO":
            column = table[name] = with_labels(table[name], labels[name], name in request.text)
            if column.dtype.kind in "fiu" and (request.wants(name) or "." in request.wanted):
                held = column[column.isin(list(labels[name]))].unique().tolist()
                partly += [f"{name} = {label(n)} ({labels[name][n]})" for n in sorted(held)]
    note = (
        f"These values have labels, but count as numbers: {listed(partly)}. If one stands for a "
        "missing value, name it with --missing."
    )
    return RawTable(table, [note] * bool(partly))


def read_spss(request: ReadRequest) -> RawTable:
    """The values that SPSS is told to treat as missing come as missing values."""
    import pyreadstat

    return _read(pyreadstat.read_sav, request.path, request, _spss_dates)


def read_sas7bdat(request: ReadRequest) -> RawTable:
    import pyreadstat

    return _read(pyreadstat.read_sas7bdat, request.path, request, _sas_dates)


def read_xport(request: ReadRequest) -> RawTable:
    """One table of a transport file. pyreadstat would read the later ones as rows of the first."""
    import pyreadstat

    check_room(request.path.stat().st_size // 8)
    content = request.path.read_bytes()
    starts = [found.start() for found in _XPORT_MEMBER.finditer(content)] or [0]
    members, headers = {}, {}
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        member = io.BytesIO(content[: starts[0]] + content[start:end])
        _, about = pyreadstat.read_xport(member, metadataonly=True, encoding=_encoding(request))
        members[about.table_name or ""] = member
        headers[about.table_name or ""] = about.column_names
    del content
    name, notes = request.choose(headers, "table")
    return RawTable(_read(pyreadstat.read_xport, members[name], request, _sas_dates).table, notes)


def _read(
    read: Callable[..., Any],
    source: Path | io.BytesIO,
    request: ReadRequest,
    as_dates: Callable[[np.ndarray, str], np.ndarray],
) -> RawTable:
    """Reads with pyreadstat. `as_dates` converts a column's numbers if their format is a date's.

    pyreadstat's own conversion lacks many date formats, and fails on a year above 9999.
    """
    options = {"encoding": _encoding(request), "disable_datetime_conversion": True}
    _, about = read(source, metadataonly=True, **options)
    check_room((about.number_rows or 0) * about.number_columns or request.path.stat().st_size // 8)
    table, about = read(source, **options)
    for name, shown_as in about.original_variable_types.items():
        if shown_as and table[name].dtype.kind == "f":
            numbers, shown_as = table[name].to_numpy(), shown_as.upper().rstrip("0123456789.")
            if _TIMES.fullmatch(shown_as):
                table[name] = pd.Series(from_seconds(numbers)).dt.time
            elif (dates := as_dates(numbers, shown_as)) is not numbers:
                table[name] = dates
    return _labelled(table, about.variable_value_labels, request)


def _spss_dates(numbers: np.ndarray, shown_as: str) -> np.ndarray:
    return from_seconds(numbers, "1582-10-14") if _SPSS_DATES.fullmatch(shown_as) else numbers


def _sas_dates(numbers: np.ndarray, shown_as: str) -> np.ndarray:
    if _SAS_DATES.fullmatch(shown_as):
        return from_seconds(numbers * SECONDS_PER_DAY, "1960-01-01")
    return from_seconds(numbers, "1960-01-01") if _SAS_DATETIMES.fullmatch(shown_as) else numbers


def _encoding(request: ReadRequest) -> str | None:
    """--encoding takes Python's names, and pyreadstat those of iconv, which lacks latin-1."""
    if not request.options.encoding:
        return None
    name = codecs.lookup(request.options.encoding).name.replace("_", "-")
    return _ICONV_NAMES.get(name, name)
