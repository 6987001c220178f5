"""Odds ratios and rate ratios: exp(β · change), for a change in the coefficient's column."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import cast

import numpy as np
import pandas as pd

from clusterbf.errors import InputError, unknown
from clusterbf.families.glm.problem.likelihood import GlmLikelihood
from clusterbf.posterior.conditional import Per
from clusterbf.posterior.records import DrawnAverages
from clusterbf.problem.problem import Problem
from clusterbf.problem.reported import ALWAYS


def ratios(
    problem: Problem, averages: DrawnAverages, quantiles: np.ndarray, per: Per
) -> pd.DataFrame:
    """`quantiles` has a row for each coefficient: its median, and the ends of its interval."""
    change = _changes(problem, per)
    with np.errstate(over="ignore"):
        overall, given = np.exp(averages.mean * change), np.exp(quantiles * change[:, None])
    if problem.regression.dependent_fixed:
        unknown_in_every_model = ~problem.reported.identified & (problem.reported.source == ALWAYS)
        overall[unknown_in_every_model] = given[unknown_in_every_model] = np.nan
    table = pd.DataFrame(
        np.column_stack([overall, averages.inclusion, given]),
        pd.Index(problem.reported.names, name="column"),
        ["ratio", "inclusion", "ratio_given_inclusion", "lower", "upper"],
    )
    return table if per is None else table.assign(per=change)


def _changes(problem: Problem, per: Per) -> np.ndarray:
    """By coefficient. The intercept and the contrasts of a factor have no sd, and stay at 1."""
    names = problem.reported.names
    if isinstance(per, str) and per.casefold() == "sd":
        if (sds := cast(GlmLikelihood, problem.likelihood).column_sds) is None:
            raise InputError(
                "This result did not store its columns' standard deviations. Give them by name, "
                'as in per={"age": 10.8}, or run it again.'
            )
        columns = (*problem.fixed_names, *problem.columns)[problem.coding.intercept :]
        by_name = dict(zip(columns, sds[problem.coding.intercept :].tolist(), strict=True))
        return np.array([by_name.get(name) or 1.0 for name in names])
    if not (per is None or isinstance(per, Mapping | pd.Series)):
        raise InputError(f'per is "sd", or changes by name, as in {{"age": 10}}: got {per!r}.')
    by_name = dict({} if per is None else per)
    for name, change in by_name.items():
        if name not in names:
            raise unknown("coefficient", str(name), names)
        if not (isinstance(change, Real) and 0 < float(change) < math.inf):
            raise InputError(f"The change in {name} must be a positive number: got {change!r}.")
    return np.array([by_name.get(name, 1) for name in names], float)
