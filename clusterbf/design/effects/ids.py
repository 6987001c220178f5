"""Reads the id columns of --absorb and --vcov, which are factors whatever their type."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from clusterbf.design.effects.absorbed import FixedEffects, interaction_codes
from clusterbf.design.effects.basis import basis
from clusterbf.design.formula.evaluate import SelectedRows
from clusterbf.design.formula.values import Factor
from clusterbf.errors import InputError
from clusterbf.io.cells import FLOAT_INTEGER_LIMIT, label
from clusterbf.io.columns import find_column, quoted
from clusterbf.io.labelled import CodedText


def columns_of(factors: Sequence[Sequence[str]]) -> list[str]:
    """The distinct columns of these factors."""
    return list(dict.fromkeys(name for factor in factors for name in factor))


def find_clusters(given: str, columns: Sequence[str]) -> list[str]:
    """The column that --vcov cluster(COLUMN) names, in a list that is empty if there is none."""
    if not given:
        return []
    try:
        return [find_column(given, columns)]
    except InputError as error:
        raise InputError(f"--vcov cluster(COLUMN) takes one column of ids. {error}") from None


def read_clusters(rows: SelectedRows, name: str) -> np.ndarray | None:
    """Each row's cluster, numbered in order of first occurrence; None if no column is named."""
    return _read(rows, name).codes if name else None


def learn_levels(
    factors: Sequence[Sequence[str]],
    rows: SelectedRows,
    weights: np.ndarray | None,
    intercept: bool,
) -> tuple[FixedEffects | None, tuple[np.ndarray, ...]]:
    """The fixed effects of these rows, with `effects` still empty, and each factor's levels."""
    if not factors:
        return None, ()
    if not intercept:
        raise InputError(
            "The fixed effects of --absorb hold the intercept, so it can't be removed. Take the "
            "- 1 or + 0 out of the formula, or leave out intercept=False."
        )
    columns = columns_of(factors)
    read = [_read(rows, name) for name in columns]
    ids = np.array([each.codes for each in read], np.int32)
    cell = interaction_codes(ids)
    first = np.unique(cell, return_index=True)[1]
    positions = tuple(tuple(map(columns.index, factor)) for factor in factors)
    levels = tuple(interaction_codes(ids[list(factor)]) for factor in positions)
    absorbed = FixedEffects(
        columns=tuple(columns),
        factors=positions,
        labels=tuple(each.levels for each in read),
        cells=ids[:, first],
        weights=np.bincount(cell, weights).astype(float),
        basis=basis([codes[first] for codes in levels]),
        effects=np.zeros((0, 0)),
    )
    return absorbed, levels


def new_ids(absorbed: FixedEffects, rows: SelectedRows) -> np.ndarray:
    """(columns, rows) the fit's code for each id, or −1 for one that it never saw."""
    ids = []
    for name, known in zip(absorbed.columns, absorbed.labels, strict=True):
        new = _read(rows, name)
        found = pd.Index(known, dtype=object).get_indexer(pd.Index(new.levels, dtype=object))
        if len(unmatched := np.flatnonzero(found < 0)):  # 007 may be what was 7.
            found[unmatched] = Factor(unmatched, new.levels).reordered(known).codes
        ids.append(found[new.codes])
    return np.array(ids)


def _read(rows: SelectedRows, name: str) -> Factor:
    """A factor whose levels are in order of first occurrence. Integers never become floats."""
    codes, values = pd.factorize(rows.table[name].iloc[rows.positions])
    if (
        values.dtype.kind == "f"
        and (huge := np.abs(values.to_numpy(float)) >= FLOAT_INTEGER_LIMIT).any()
    ):
        raise InputError(
            f"Column {quoted(name)} has {values[huge.argmax()]:g} in "
            f"{rows.where(int(huge[codes].argmax()))}, which is too large for floating point to "
            "keep ids apart. Store the ids as text, or as whole numbers."
        )
    stored = (value.text if isinstance(value, CodedText) else value for value in values.tolist())
    names = [unicodedata.normalize("NFC", label(value)) for value in stored]
    merged, distinct = pd.factorize(np.array(names, object))
    return Factor(merged[codes], tuple(distinct))
