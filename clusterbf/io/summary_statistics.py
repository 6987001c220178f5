"""Tables of marginal associations, as FINEMAP and GWAS-SSF define them, and square LD matrices."""

import os
import warnings
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterbf._util.messages import listed
from clusterbf.errors import InputError
from clusterbf.io import layout
from clusterbf.io.cells import label
from clusterbf.io.columns import (
    ColumnNames,
    check_unrepeated,
    is_numeric,
    matching_columns,
    not_numbers,
)
from clusterbf.io.delimited import open_text
from clusterbf.io.table import NOTES, read_table
from clusterbf.options import ReadOptions

_IDS = "rsid", "variant_id", "snp", "id"
_NO_ID = "#NA", "."
_POSITIONS, _ERRORS = ("position", "base_pair_location"), ("se", "standard_error")
_RATIOS = "odds_ratio", "hazard_ratio"
_COORDINATES = (
    ("chromosome",),
    _POSITIONS,
    ("allele1", "other_allele"),
    ("allele2", "effect_allele"),
)
"""The columns that name a variant which has no id."""


class Associations(NamedTuple):
    """Each variant's z = β̂/se, with what else its table has. An array that it lacks is empty."""

    z: np.ndarray
    names: tuple[str, ...] = ()
    positions: np.ndarray = np.zeros(0)
    sample_sizes: np.ndarray = np.zeros(0)
    notes: tuple[str, ...] = ()


def read_associations(source: Any, reading: ReadOptions) -> Associations:
    """From a file or a frame. Columns are found by name, in any letter case."""
    table = read_table(source, reading, wanted=["z", "beta", *_RATIOS])
    positions = _numbers(table, _POSITIONS)
    return Associations(
        z=_z_scores(table),
        names=_names(table),
        positions=positions if np.isfinite(positions).all() else np.zeros(0),
        sample_sizes=_numbers(table, ("n",)),
        notes=table.attrs[NOTES],
    )


def _column(table: pd.DataFrame, names: tuple[str, ...]) -> pd.Series | None:
    """The first of these that the table has, unless all its values are missing."""
    for name in names:
        for found in matching_columns(name, ColumnNames.of(table)):
            check_unrepeated(table, [found])
            if table[found].notna().any():
                return table[found]
    return None


def _numbers(table: pd.DataFrame, names: tuple[str, ...]) -> np.ndarray:
    if (column := _column(table, names)) is None:
        return np.zeros(0)
    if not is_numeric(column):
        raise not_numbers(column)
    return np.asarray(column.to_numpy(float, na_value=np.nan))


def _z_scores(table: pd.DataFrame) -> np.ndarray:
    """The standard error beside an odds or hazard ratio is that of its logarithm."""
    if len(z := _numbers(table, ("z",))):
        return z
    effects, errors = _numbers(table, ("beta",)), _numbers(table, _ERRORS)
    with np.errstate(divide="ignore", invalid="ignore"):
        effects = effects if len(effects) else np.log(_numbers(table, _RATIOS))
        if len(effects) and len(errors):
            return np.where(errors > 0, effects / errors, np.nan)
    raise InputError(
        "Summary statistics need the column z, or beta (or odds_ratio or hazard_ratio) with se (or "
        f"standard_error). This table has: {listed(ColumnNames.of(table), 20)}."
    )


def _names(table: pd.DataFrame) -> tuple[str, ...]:
    """The first column of ids that is complete and distinct, or chromosome:position:alleles."""
    ids = [[column] for name in _IDS if (column := _column(table, (name,))) is not None]
    parts = [column for names in _COORDINATES if (column := _column(table, names)) is not None]
    ways = [*ids, parts] if _column(table, _POSITIONS) is not None else ids
    for columns in ways:
        if all(each.notna().all() and not each.isin(_NO_ID).any() for each in columns):
            cells = (map(label, each.tolist()) for each in columns)
            if len(set(names := tuple(map(":".join, zip(*cells, strict=True))))) == len(table):
                return names
    if ways:
        raise InputError(
            f"The column {ways[0][0].name} has missing or repeated values. Give each variant a "
            "name of its own, and list it once."
        )
    return ()


def read_ld(source: str | os.PathLike[str], variants: int) -> np.ndarray:
    """The numbers in a .npy file, in PLINK's binary square, or else in text with no header."""
    path = Path(os.path.expanduser(source))
    if not path.is_file():
        raise InputError(f"There is no file {path}." + " It is a folder." * path.is_dir())
    try:
        if path.suffix.lower() == ".npy":
            return np.asarray(np.load(path, allow_pickle=False))
        if path.suffix.lower() == ".bin":  # PLINK's bin4 has single precision, and bin double.
            kind = "<f4" if path.stat().st_size == 4 * variants**2 else "<f8"
            return np.fromfile(path, kind).reshape(variants, variants)
        return _read_text(path)
    except (ValueError, OSError, EOFError) as error:
        raise InputError(
            f"Can't read {path} as the LD matrix of {variants:,} variants: "
            f"{str(error).partition(';')[0].rstrip('.')}. It must be a square of numbers, with no "
            "header and no names, as from PLINK's --r square."
        ) from None


def _read_text(path: Path) -> np.ndarray:
    with open_text(path) as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        first = next((line for line in file if line.strip()), "")
        separator = layout.find_separator([first])
        lines = (line for line in chain([first], file) if line.strip(f"{separator} \t\r\n"))
        return np.loadtxt(lines, delimiter=separator.strip() or None, quotechar='"', ndmin=2)
