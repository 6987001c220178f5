"""The analyses of a batch: their names and options."""

import os
import tomllib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from clusterbf._util import checks
from clusterbf.errors import InputError, unknown
from clusterbf.io.cells import label
from clusterbf.io.columns import ColumnNames, check_unrepeated, row_name_columns, where
from clusterbf.io.table import read_table
from clusterbf.options import (
    BatchOptions,
    Execution,
    Printing,
    ReadOptions,
    Settings,
    SlurmRequest,
    SummaryOptions,
    Variables,
)

Options = Mapping[str, Any]

GROUPS = Variables, SummaryOptions, Settings, ReadOptions
_OPTIONS = {option.name: option for group in GROUPS for option in group.options()}
DEFAULTS = {name: value for group in GROUPS for name, value in vars(group()).items()}
_OF_THE_RUN = {
    option.name
    for group in (Execution, Printing, SlurmRequest, BatchOptions)
    for option in group.options()
}
ANALYSIS_KEYS = "data", "z", "X", "y", "names", "intercept", *_OPTIONS
"""The options that one analysis can have."""
FILE_KEYS = "data", "ld"
_DECIMALS = {name for name, option in _OPTIONS.items() if option.kind is float}


@dataclass(frozen=True, eq=False)
class Batch:
    """Analysis i has the `common` options, overridden by `own[i]`.

    A batch of responses has no `own`. Its `names` are columns, and `predictors` the table's others.
    `digests` has a hash for each response, of its own column and the predictors'.
    """

    names: tuple[str, ...]
    common: Options
    own: tuple[Options, ...] = ()
    predictors: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()

    def options(self, number: int) -> Options:
        return {**self.common, **self.own[number]} if self.own else self.common

    def without(self, option: str) -> "Batch":
        """With that option at its default in every analysis."""
        common, *own = (
            {name: value for name, value in options.items() if name != option}
            for options in (self.common, *self.own)
        )
        return replace(self, common=common, own=tuple(own))


def canonical(options: Options) -> dict[str, Any]:
    """An analysis's options that are set, each in one form, with absolute paths.

    A bad value stays as it is, so that only its own analysis fails.
    """
    found = {}
    for name, value in options.items():
        if name in _OPTIONS and value is not None:
            with suppress(InputError):
                value = _OPTIONS[name].check(name, value)
        name = "data" if name == "z" else name
        if name in FILE_KEYS and isinstance(value, str | os.PathLike):
            value = os.path.abspath(os.path.expanduser(value))
        if name in ANALYSIS_KEYS and value is not None:
            found[name] = value
    return found


def batch_of(analyses: Any, common: Options) -> Batch:
    """From a mapping of names to options, or from a batch table."""
    if isinstance(analyses, Mapping):
        if not all(isinstance(own, Mapping) for own in analyses.values()):
            raise InputError('Give a dict of options for each analysis: {"a": {"data": "a.csv"}}.')
        named = [(label(name), own) for name, own in analyses.items()]
    else:
        named = _rows(analyses)
    if not named:
        raise InputError("The batch has no analyses.")
    for key in {key for _, own in named for key in own}:
        _check_key(key, ANALYSIS_KEYS)
    for name, count in Counter(name for name, _ in named).items():
        if count > 1 or not checks.text("The name of an analysis", name):
            raise InputError(f"Each analysis needs a name of its own, and {name!r} is not that.")
    names, own = zip(*named, strict=True)
    return Batch(names, common, tuple(map(canonical, own)))


def _check_key(key: str, known: tuple[str, ...]) -> None:
    if key in _OF_THE_RUN:
        raise InputError(f"{key} is an option of the whole batch, and not of one analysis.")
    if key not in known:
        raise unknown("option of an analysis", key, known)


def _rows(source: Any) -> list[tuple[str, Options]]:
    """Each row's name and options. An empty cell sets nothing."""
    table = read_table(source, wanted=["name"])
    check_unrepeated(table, ColumnNames.of(table))
    folder = Path()
    if isinstance(source, str | os.PathLike):  # A name such as 007 must stay text.
        text = [column for column in table if _key(column) not in _DECIMALS]
        table = read_table(source, wanted=["name"], text=text)
        folder = Path(os.path.expanduser(source)).parent
    table = table.drop(columns=row_name_columns(table)).dropna(how="all")
    keys = [_key(column) for column in table]
    if "name" not in keys:
        raise InputError("A batch table needs the column name, which labels each analysis.")
    for key, count in Counter(keys).items():
        _check_key(key, ("name", "data", *_OPTIONS))
        if count > 1:
            raise InputError(f"The batch table sets {key!r} twice. Remove one column.")
    named: list[tuple[str, Options]] = []
    for position, row in enumerate(table.itertuples(index=False)):
        cells = {key: cell for key, cell in zip(keys, row, strict=True) if not _is_empty(cell)}
        if "name" not in cells:
            raise InputError(f"The batch table has no name in {where(table.index, position)}.")
        name = label(cells.pop("name"))
        named.append((name, {key: _value(key, cell, folder) for key, cell in cells.items()}))
    return named


def _key(column: str) -> str:
    return column.lower().replace("-", "_")


def _is_empty(cell: Any) -> bool:
    return pd.isna(cell) is True or (isinstance(cell, str) and not cell.strip())


def _value(key: str, cell: Any, folder: Path) -> Any:
    """A cell as a job file would have it. Lists, numbers and switches are spelled as in TOML."""
    if key in FILE_KEYS:
        return folder / os.path.expanduser(label(cell))
    kind = _OPTIONS[key].kind
    if isinstance(cell, str):
        cell = cell.strip()
        with suppress(ValueError):
            if kind is float:
                return float(cell)
            if kind in (int, bool) or (cell.startswith(("[", "{")) and kind == list[str]):
                cell = tomllib.loads(f"value = {cell.lower() if kind is bool else cell}")["value"]
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
