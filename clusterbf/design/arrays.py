"""A Design from a matrix X and a response y, with no formula. X is not copied where possible."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clusterbf.design.build import check_distinct
from clusterbf.design.coding import CodedTerm, Coding, Variable
from clusterbf.design.design import Design, Term
from clusterbf.design.effects.ids import columns_of, find_clusters, learn_levels, read_clusters
from clusterbf.design.formula.evaluate import SelectedRows
from clusterbf.design.formula.syntax import Call, Column, Expression, names_in
from clusterbf.design.formula.terms import parse_factors
from clusterbf.design.lazy_matrix import LazyMatrix
from clusterbf.design.limits import check_term_count
from clusterbf.design.missing_codes import are_clean, check_no_codes, mark_missing, spell_codes
from clusterbf.design.response import DEFAULT_READER, ResponseReader
from clusterbf.design.rounding import Rounding
from clusterbf.design.rows import as_floats, as_outcomes, check_aligned, usable_rows, with_column
from clusterbf.design.weights import choose_weights, read_weights
from clusterbf.errors import InputError
from clusterbf.io.columns import (
    ColumnNames,
    check_unrepeated,
    find_column,
    is_numeric,
    matching_columns,
    not_numbers,
    quoted,
    row_name_columns,
)
from clusterbf.io.labelled import codes_of
from clusterbf.io.table import read_table, tidy_names
from clusterbf.io.wide import as_header, is_wide, screen_columns, side_by_side


def design_from_arrays(
    X: Any,
    y: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    always: str | int | Sequence[str | int] | None = None,
    absorb: Any = None,
    clusters: str = "",
    weights: ArrayLike | None = None,
    intercept: bool = True,
    missing: Sequence[str] = (),
    reader: ResponseReader = DEFAULT_READER,
) -> Design:
    """Each column of `X` is a term. The options are those of `fit_arrays`.

    `always` picks columns by name, or by position from 0. `absorb` names columns of `X`, or has
    columns of its own, which then follow those of `X` in new rows. `clusters` names a column of
    either.
    """
    table, matrix, absorbing = as_table(X, names, absorb, clusters)
    clustering = find_clusters(clusters, ColumnNames.of(table))
    ids = columns_of([*absorbing, clustering])
    columns = ColumnNames(name for name in ColumnNames.of(table) if name not in ids)
    fixed = always_positions(always, columns)
    check_term_count(len(columns) - len(fixed))
    if isinstance(weights, str):
        raise InputError("With arrays, the weights are an array too: one number for each row.")
    labelled = isinstance(X, pd.DataFrame)
    if weights is not None and not labelled:
        weights = as_floats(weights, "The weights")
    response, expression, name = _response(y, table, reader)
    if labelled:
        check_aligned(y, table.index, "y")
    used, whole = [*columns, *ids, *response], table
    for each, values in response.items():
        whole = with_column(whole, each, values)
    whole, weighting = choose_weights(whole, weights)
    every = ColumnNames.of(whole)
    codes = spell_codes(missing, every)
    whole = mark_missing(whole, every, codes)
    arrays = matrix, *response.values(), *([] if weights is None else [weights])
    clean = not (ids or codes) and are_clean(arrays)
    check_no_codes(whole, () if clean else (each for each in every if each not in ids), codes)
    weight = read_weights(whole, weighting, used)
    positions, notes = usable_rows(whole, () if clean else used, weight)
    rows = SelectedRows(whole, positions)
    row_weights = None if weight is None else weight.to_numpy()[positions]
    outcome = reader.read(expression, name, rows, row_weights)
    free = sorted(set(range(len(columns))).difference(fixed))
    if not free:
        raise InputError("X leaves no candidate columns to choose among.")

    def coded_terms(chosen: list[int]) -> list[CodedTerm]:
        return [[(i, True)] for i in chosen]

    variables = [Variable(name) for name in columns]
    coding = Coding(bool(intercept), variables, coded_terms(fixed), coded_terms(free))
    coding.order = list(ColumnNames.of(table))
    coding.text = [name for name in ids if not is_numeric(table[name])]
    coding.labels = {name: stored for name in ids if (stored := codes_of(table[name]))}
    coding.missing, coding.clusters = codes, "".join(clustering)
    coding.weights = "" if weight is None else str(weight.name)
    coding.absorbed, levels = learn_levels(absorbing, rows, row_weights, coding.intercept)
    candidates: np.ndarray | LazyMatrix
    as_given = not fixed and len(rows) == len(table)
    if matrix is not None and as_given and (clean or _all_finite(matrix)):
        fixed_columns, candidates = replace(coding, candidates=[]).matrices(rows)[0], matrix
    else:
        fixed_columns, candidates = coding.matrices(rows)
    terms = " + ".join(quoted(columns[i]) for i in free) + ("" if intercept else " - 1")
    return Design(
        formula=f"{quoted(name) if name in response else name} ~ {terms}",
        response=name,
        y=outcome.y,
        intercept=coding.intercept,
        fixed_names=tuple(n for r in coding.fixed_terms for n in coding.column_names(r)),
        fixed=fixed_columns,
        terms=tuple(Term(columns[i], (columns[i],)) for i in free),
        candidates=candidates,
        weights=row_weights,
        coding=coding,
        notes=(*notes, *outcome.notes),
        rounding=Rounding(coding, None if reader.on_link_scale else Variable(name), rows).products,
        event=outcome.event,
        levels=levels,
        clusters=read_clusters(rows, coding.clusters),
        times=outcome.times,
    )


def as_table(
    X: Any, names: Sequence[str] | None, absorb: Any, clusters: str = ""
) -> tuple[pd.DataFrame, np.ndarray | None, list[tuple[str, ...]]]:
    """`X` and the ids as one table, `X` as a matrix if that takes no copy, and the factors."""
    ids = names_in(absorb) if isinstance(absorb, str) else set()
    table, matrix = _table(X, names, ColumnNames(ids | {clusters} - {""}))
    check_distinct(ColumnNames.of(table))
    if isinstance(absorb, str):
        absorbing, matrix = parse_factors([absorb], ColumnNames.of(table)), None
    elif absorb is None:
        absorbing = []
    else:
        more = _ids(absorb, table, isinstance(X, pd.DataFrame))
        absorbing, table = [(name,) for name in more], side_by_side([table, more], table.attrs)
        check_distinct(ColumnNames.of(table))
    return table, None if clusters else matrix, absorbing


def _ids(absorb: Any, table: pd.DataFrame, labelled: bool) -> pd.DataFrame:
    """A column for each factor. Those without a name are absorb1, absorb2 and so on."""
    wanted = f"absorb takes an id for each of the {len(table):,} rows, in one column or several"
    try:
        ids = read_table(absorb if hasattr(absorb, "columns") else pd.DataFrame(absorb))
    except (ValueError, TypeError):
        raise InputError(f'{wanted}, or columns of X as in "firm + year".') from None
    if len(ids) != len(table):
        raise InputError(f"{wanted}, but its shape is {ids.shape}.")
    if labelled and isinstance(absorb, pd.Series | pd.DataFrame):
        check_aligned(ids.iloc[:, 0], table.index, "absorb")
    check_unrepeated(ids, ColumnNames.of(ids))
    names = [f"absorb{j + 1}" if name == str(j) else name for j, name in enumerate(ids)]
    return ids.set_axis(names, axis=1).set_axis(table.index)


def _all_finite(matrix: np.ndarray) -> bool:
    return bool(np.isfinite(matrix.min()) and np.isfinite(matrix.max()))


def _table(
    X: Any, names: Sequence[str] | None, ids: ColumnNames
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """`X` as a table, numeric but for the `ids`, and as a matrix too if that takes no copy."""
    matrix = None
    if hasattr(X, "columns"):
        table = read_table(X)
        check_unrepeated(table, ColumnNames.of(table))
        table = table.iloc[:, len(row_name_columns(table)) :]
        for name in screen_columns(table, ColumnNames.of(table)):
            if not (is_numeric(table[name]) or matching_columns(name, ids)):
                raise InputError(f"{not_numbers(table[name])} For factors, use a formula.")
        whole = isinstance(X, pd.DataFrame) and X.shape == table.shape
        if whole and not is_wide(table.shape[1]) and (X.dtypes == "float64").all():
            matrix = X.to_numpy()
    else:
        matrix = as_floats(X, "X")
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        if matrix.ndim != 2 or not matrix.size:
            raise InputError(f"X must have rows and columns, but its shape is {matrix.shape}.")
        default = tuple(f"x{j + 1}" for j in range(matrix.shape[1]))
        table = pd.DataFrame(matrix, columns=as_header(default), copy=False)
    if names is None:
        return table, matrix
    if isinstance(names, str) or len(names) != table.shape[1]:
        raise InputError(f"names must be a list of one name for each of {table.shape[1]} columns.")
    table.columns = as_header(tuple(tidy_names([str(name) for name in names])))
    return table, matrix


def _response(
    y: ArrayLike, table: pd.DataFrame, reader: ResponseReader
) -> tuple[dict[str, np.ndarray], Expression, str]:
    """The response's columns, under names that `table` lacks; its expression; and its name."""
    values, n = as_outcomes(y, reader.takes_labels), len(table)
    shapes = ((n, 2), (n, 3)) if reader.takes_times else ((n,), (n, 1))
    if values.shape not in shapes:
        wanted = "a time and a status" if reader.takes_times else "one number"
        raise InputError(
            f"y must be {wanted} for each of the {n} rows of X, but its shape is {values.shape}."
        )
    given, columns, taken = getattr(y, "name", None), {}, ColumnNames.of(table)
    single = given.strip() if isinstance(given, str) and given.strip() else "y"
    by_column = values.T if reader.takes_times else [values.ravel()]
    names = [single], ["time", "status"], ["start", "stop", "status"]
    for name, column in zip(names[len(by_column) - 1], by_column, strict=True):
        while name in taken:
            name += "_"
        columns[name] = column
    if reader.takes_times:
        return columns, Call("Surv", tuple(map(Column, columns))), f"Surv({', '.join(columns)})"
    return columns, Column(name), name


def always_positions(
    always: str | int | Sequence[str | int] | None, columns: ColumnNames
) -> list[int]:
    """The positions of the `always` columns."""
    if always is None:
        return []
    if isinstance(always, str):
        always = (
            [always]
            if matching_columns(always, columns)
            else [a.strip(" `") for a in always.split("+")]
        )
    positions = []
    for item in np.atleast_1d(np.array(always, dtype=object)):
        if isinstance(item, str):
            positions.append(columns.index(find_column(item, columns)))
        elif not isinstance(item, bool | np.bool_) and item in range(len(columns)):
            positions.append(int(item))
        else:
            raise InputError(
                f"always takes names of columns, or positions from 0 to {len(columns) - 1}, "
                f"not {item!r}."
            )
    return list(dict.fromkeys(positions))
