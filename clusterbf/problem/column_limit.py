"""The limit of n − k0 − 3 columns in a model, where there are at least n − k0 candidate columns.

A model with next to no residual degrees of freedom has so wide a posterior that even a tiny
probability of it inflates the averaged standard deviations many times over.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from clusterbf._util.messages import all_or_first
from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.regression import Regression

MIN_RESIDUAL_DF = 3
"""The residual degrees of freedom that the limit leaves every model."""


def column_limit(widths: np.ndarray, residual_df: int, cap: int | None) -> int | None:
    """The limit, or None if there is none. `cap` is --max-size, which lifts it if it is higher."""
    limit = max(residual_df - MIN_RESIDUAL_DF, 0)
    return limit if widths.sum() >= residual_df and (cap or 0) <= limit else None


def with_column_limit(
    space: ModelSpace, widths: np.ndarray, residual_df: int, cap: int | None
) -> ModelSpace:
    """`space` under that limit. Raises an InputError if only the null model is left."""
    limit = column_limit(widths, residual_df, cap)
    if limit is None:
        return space
    space = space.limited_to_columns(limit, widths)
    if space.count == 1:
        raise InputError(
            f"There are too few rows for any candidate. The columns in every model leave "
            f"{residual_df} degrees of freedom, so a model may have {limit} candidate columns if "
            f"it is to keep {MIN_RESIDUAL_DF}. Add rows, or lift that limit with --max-size "
            f"{limit + 1}; standard deviations may then be very large or missing."
        )
    return space


def can_saturate(design: Design, regression: Regression, space: ModelSpace) -> bool:
    """Whether the candidates have the rank n − k0. If that isn't known, their columns count."""
    residual_df = regression.n - regression.k0
    if not regression.large:
        return bool(np.count_nonzero(regression.factor.diagonal()[:-1]) == residual_df)
    widest = sorted(len(term.columns) for term in design.terms)[-space.max_size :]
    return min(sum(widest), len(regression.kept)) >= residual_df


def limit_notes(space: ModelSpace, terms: Sequence[str], regression: Regression) -> tuple[str, ...]:
    """The notes on the limit, if there is one, and on the terms that it keeps out altogether."""
    if space.max_columns is None:
        return ()
    n, limit = regression.n, space.max_columns
    notes = [
        f"The candidates have {sum(space.widths)} columns for {n} rows, so only models with at "
        f"most {limit} of them are allowed, which keep {MIN_RESIDUAL_DF} residual degrees of "
        f"freedom. A --max-size above {limit} lifts this limit."
    ]
    if impossible := list(compress(terms, space.impossible_terms())):
        notes.append(f"No allowed model has room for {all_or_first(impossible)}.")
    return tuple(notes)
