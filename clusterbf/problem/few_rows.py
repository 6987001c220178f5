"""The limit on a model's columns, where the candidates have as many as the rows leave room for.

A model with next to no residual degrees of freedom has so wide a posterior that even a tiny
probability of it inflates the averaged standard deviations many times over.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.io.values import all_or_first
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.regression import Regression

SPARE_FREEDOM = 3


def column_limit(widths: np.ndarray, residual_df: int, cap: int | None) -> int | None:
    """The limit for n − k0 = `freedom`, if there is one under the --max-size that was given."""
    limit = max(residual_df - SPARE_FREEDOM, 0)
    return limit if widths.sum() >= residual_df and (cap or 0) <= limit else None


def limited(space: ModelSpace, widths: np.ndarray, residual_df: int, cap: int | None) -> ModelSpace:
    """`space` under that limit."""
    limit = column_limit(widths, residual_df, cap)
    if limit is None:
        return space
    space = space.within(limit, widths)
    if space.count == 1:
        raise InputError(
            f"There are too few rows for any candidate. With n − k0 = {residual_df}, a model may "
            f"have {limit} candidate columns, so as to keep {SPARE_FREEDOM} residual degrees of "
            f"freedom. Add rows, or lift that limit with --max-size {limit + 1}; standard "
            "deviations may then be very large or missing."
        )
    return space


def can_saturate(design: Design, regression: Regression, space: ModelSpace) -> bool:
    """Whether the candidates span the rows. A large problem's rank isn't known: columns count."""
    residual_df = regression.n - regression.k0
    if not regression.large:
        return bool(np.count_nonzero(regression.factor.diagonal()[:-1]) == residual_df)
    widest = sorted(len(term.columns) for term in design.terms)[-space.max_size :]
    return min(sum(widest), len(regression.kept)) >= residual_df


def limit_notes(space: ModelSpace, terms: Sequence[str], regression: Regression) -> tuple[str, ...]:
    if space.max_columns is None:
        return ()
    n, most = regression.n, space.max_columns
    notes = [
        f"The candidates have {sum(space.widths)} columns for {n} rows, so only models with at "
        f"most {most} of them (n − k0 − {SPARE_FREEDOM}) are allowed. A --max-size above {most} "
        "lifts this limit."
    ]
    inclusion = space.paths(np.zeros(space.p)).inclusion(-space.log_counts)
    if barred := list(compress(terms, inclusion == 0)):
        notes.append(f"No allowed model has room for {all_or_first(barred)}.")
    return tuple(notes)
