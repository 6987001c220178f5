"""The posterior predictive distribution at new rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterbf.design.formula.new_rows import Encoded, encode_in_full, new_weights
from clusterbf.design.formula.rows import as_floats, check_aligned
from clusterbf.errors import InputError, unknown
from clusterbf.families.gaussian import mixture
from clusterbf.families.gaussian.new_effects import new_effects
from clusterbf.models import Models
from clusterbf.options import ReadOptions
from clusterbf.posterior import coefficients
from clusterbf.posterior.view import View
from clusterbf.problem.problem import Problem


class NewRows(NamedTuple):
    """New rows, with y = centre + √SSE0 · (slopes @ β + σ √spread · z) for unit-length β and σ.

    `centre` is the null model's prediction. `slopes` is each row less its fit on X0: with the
    intercept and the slopes taken apart, columns far from zero would cancel. `spread` is the new
    row's own noise plus the doubt about the coefficients of X0 and the fixed effects. These hold
    only the rows that `complete` marks: those with no missing value, less any that `unsettled`
    marks as having fixed effects that the fit doesn't know. `spread` is NaN for a row whose weight
    is 0 or missing.
    """

    centre: np.ndarray
    slopes: np.ndarray
    spread: np.ndarray
    outside_span: np.ndarray
    complete: np.ndarray
    unsettled: np.ndarray | bool = False


def choose(view: View, model: str) -> Models | None:
    """The model that is named, or None for the average."""
    match str(model).lower():
        case "average":
            view.require_averages(
                "Predictions over all models, unlike those of the median or the best,"
            )
            return None
        case "median":
            return view.median_model
        case "best":
            return view.require_top().models[:1]
    raise unknown("model", str(model), ["average", "median", "best"])


def read(
    problem: Problem, new: Any, weights: Any, options: ReadOptions, spread: bool = True
) -> NewRows:
    """Means need no `spread`, which fixed effects make costly."""
    encoded = encode_in_full(problem.coding, new, options)
    if isinstance(weights, str):
        weights = new_weights(problem.coding, new, weights, options)
    if isinstance(new, pd.DataFrame):
        check_aligned(weights, new.index, "The weights")
    return standardised(problem, encoded, weights, spread)


def standardised(problem: Problem, encoded: Encoded, weights: Any, spread: bool) -> NewRows:
    regression, (fixed, candidates, ids, _) = problem.regression, encoded
    complete = ~np.isnan(candidates).any(axis=1)
    fixed, candidates = fixed[complete], candidates[complete]
    unsettled, (effect, leverage) = np.zeros(len(complete), bool), np.zeros((2, 1))
    if problem.coding.absorbed:
        settled, taken, leverage = new_effects(problem.coding.absorbed, ids, complete, spread)
        unsettled[complete] = ~settled
        complete &= ~unsettled
        c0, effect = fixed.shape[1], taken[:, -1]
        fixed, candidates = fixed[settled] - taken[:, :c0], candidates[settled] - taken[:, c0:-1]
    leverage = leverage + ((fixed @ regression.fixed_root) ** 2).sum(axis=1)
    fitted = fixed @ regression.fixed_fit
    broken = np.hstack([fixed, candidates]) @ regression.relations.T
    return NewRows(
        centre=fitted[:, -1] + effect,
        slopes=(candidates[:, regression.kept] - fitted[:, :-1]) / regression.lengths[:-1],
        spread=_noise(weights, complete) + leverage,
        outside_span=(np.abs(broken) > 1).any(axis=1),
        complete=complete,
        unsettled=unsettled,
    )


def weight_caution(problem: Problem) -> str:
    """What to say of predictions without weights, if the fit had them."""
    name = problem.coding.weights * problem.likelihood.least_squares
    return name and (
        f"The fit was weighted by {name}, but sd, lower and upper are for rows of weight 1. Give "
        "the new rows' weights with --weights (weights= in Python)."
    )


def moments(view: View, rows: NewRows, model: Models | None) -> dict[str, np.ndarray]:
    if model is None:
        beta, noise = coefficients.averaged(view)
        variance = coefficients.variance_along(view, rows.slopes, noise * rows.spread)
    else:
        beta, root, noise = mixture.of_one(view.problem, view.prior, model)
        variance = ((rows.slopes @ root) ** 2).sum(axis=1) + noise * rows.spread
    unit = view.problem.regression.lengths[-1]
    return {"mean": rows.centre + unit * (rows.slopes @ beta), "sd": unit * np.sqrt(variance)}


def frame(new: Any, rows: NewRows, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """One row for each new one, with NaN for those that have a missing value or unknown effects."""
    every = pd.RangeIndex(len(rows.complete))
    table = pd.DataFrame(columns, every[rows.complete]).reindex(every)
    table["outside_span"] = rows.unsettled
    table.loc[rows.complete, "outside_span"] = rows.outside_span
    return table.set_axis(new.index) if isinstance(new, pd.DataFrame) else table


def _noise(weights: Any, complete: np.ndarray) -> np.ndarray:
    try:
        weights = as_floats(1 if weights is None else weights, "The weights")
        weights = np.broadcast_to(weights, complete.shape)
    except ValueError:
        raise InputError(
            f"The weights must be one number, or one for each of the {len(complete):,} new rows."
        ) from None
    wrong = complete & (weights < 0)
    if wrong.any():
        raise InputError(
            f"The weights must be 0 or more, but new row {wrong.argmax() + 1} has "
            f"{weights[wrong.argmax()]:g}."
        )
    return 1 / np.where(weights > 0, weights, np.nan)[complete]
