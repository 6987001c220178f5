"""From the options of an analysis with --ld to its summary statistics, and on to its Problem."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.analysis.build import check_needs_no_rows, problem_from_cross_products
from clusterbf.design.arrays import always_positions
from clusterbf.design.build import check_distinct
from clusterbf.design.rows import as_floats
from clusterbf.errors import InputError
from clusterbf.io.columns import ColumnNames
from clusterbf.io.memory import check_room
from clusterbf.io.summary_statistics import Associations, read_associations, read_ld
from clusterbf.io.table import tidy_names
from clusterbf.options import ReadOptions, Settings, SummaryOptions
from clusterbf.problem.problem import Problem
from clusterbf.problem.summary_statistics import MAX_VARIANTS, SummaryStatistics

_COPIES_OF_LD = 4
"""Twice so many matrices of its size are in memory at once."""


def check_options(options: Mapping[str, Any], settings: Settings) -> None:
    """Refuses, by name, each option that needs rows."""
    if options.get("formula"):
        raise InputError("With --ld there is no formula: every variant is a term. Leave it out.")
    for name in "absorb", "weights", "missing", "heredity":
        if options.get(name) is not None:
            raise InputError(f"--{name} needs the rows, and not just summary statistics.")
    check_needs_no_rows(settings)


def read_statistics(options: Mapping[str, Any]) -> SummaryStatistics:
    """`options["data"]` has the z scores, as a table or an array."""
    given = SummaryOptions.among(options)
    found = _associations(options["data"], ReadOptions.among(options))
    if (p := len(found.z)) > MAX_VARIANTS:
        raise InputError(
            f"There are {p:,} variants, and the limit is {MAX_VARIANTS:,}. Give one region at a "
            "time: --batch takes many."
        )
    check_room(_COPIES_OF_LD * p**2)
    n, notes = _sample_size(given.n, found)
    names = _names(options.get("names"), p)
    matrix, labels = _correlations(given.ld, p, found.names or names)
    names = names or found.names or labels or tuple(f"x{j + 1}" for j in range(p))
    check_distinct(names)
    columns, always = ColumnNames(names), options.get("always")
    texts = always if isinstance(always, list | tuple) else [always]
    fixed = tuple(names[j] for each in texts for j in always_positions(each, columns))
    return SummaryStatistics(
        found.z, matrix, n, names, found.positions, fixed, given.mismatch, notes
    )


def build_summary_problem(statistics: SummaryStatistics, settings: Settings) -> Problem:
    """Raises an InputError for statistics that contradict one another."""
    products, likelihood, notes = statistics.reconciled()
    problem = problem_from_cross_products(products, settings, likelihood, notes)
    if len(likelihood.positions):
        position = dict(zip(products.names, likelihood.positions, strict=True))
        of_terms = np.array([position[term] for term in problem.terms])
        problem = replace(problem, likelihood=replace(likelihood, base_pairs=of_terms))
    return problem


def _associations(given: Any, reading: ReadOptions) -> Associations:
    if isinstance(given, str | os.PathLike | Mapping) or hasattr(given, "columns"):
        return read_associations(given, reading)
    z = as_floats(given, "z")
    z = z[:, 0] if z.shape[1:] == (1,) else z
    if z.ndim != 1 or not len(z):
        raise InputError(f"z must be one number for each variant, but its shape is {z.shape}.")
    return Associations(z, _labels(given.index) if isinstance(given, pd.Series) else ())


def _labels(index: pd.Index) -> tuple[str, ...]:
    """Empty for an index that only counts."""
    return () if index.dtype.kind in "iu" else tuple(tidy_names(index.tolist()))


def _sample_size(given: int | None, found: Associations) -> tuple[int, tuple[str, ...]]:
    """With the notes so far. Without --n, it is the median of the table's column n."""
    if given is not None:
        return given, found.notes
    if not len(sizes := found.sample_sizes[np.isfinite(found.sample_sizes)]):
        raise InputError("Summary statistics need the sample size. Give --n (n= in Python).")
    n = SummaryOptions(n=np.median(sizes)).n
    assert n is not None
    return n, (*found.notes, f"The sample size of {n:,} is the median of the column n.")


def _correlations(given: Any, p: int, names: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """The matrix, and any names of its columns. A labelled frame is put in the order of `names`."""
    if isinstance(given, str | os.PathLike):
        given = read_ld(given, p)
    matrix = as_floats(given, "The LD matrix")
    labels = _labels(given.columns) if isinstance(given, pd.DataFrame) else ()
    if not (labels and matrix.shape == (p, p)):
        return matrix, ()
    place = {name: j for j, name in enumerate(labels)}
    if absent := [name for name in names if name not in place]:
        raise InputError(
            f"The variant {absent[0]!r} has a z score, but no column in the LD matrix."
        )
    order = [place[name] for name in names] or list(range(p))
    return matrix[np.ix_(order, order)], labels


def _names(given: Any, p: int) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, str) or len(given) != p:
        raise InputError(f"names must be a list of one name for each of {p:,} variants.")
    return tuple(tidy_names([str(name) for name in given]))
