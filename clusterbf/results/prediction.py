"""The posterior predictive distribution at new rows."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterbf.data.coding import encode, weights_name
from clusterbf.data.columns import find_column, is_numeric, not_numbers
from clusterbf.data.rows import as_floats, check_aligned
from clusterbf.data.table import ReadOptions, read_table
from clusterbf.engine.problem import Problem
from clusterbf.errors import InputError, unknown
from clusterbf.results import averaging, mixture
from clusterbf.results.draws import Sample
from clusterbf.results.view import View

_NUMBERS_AT_ONCE = 1 << 21
_CLOSE_ENOUGH = 1e-2
"""The relative error in a tail probability after which one last Newton step squares it."""


class NewRows(NamedTuple):
    """New rows, with y = centre + √SSE0 · (slopes @ β + σ √spread · z) for unit-length β and σ.

    `centre` is the null model's prediction. `slopes` is each row less its fit on X0: with the
    intercept and the slopes taken apart, columns far from zero would cancel. `spread` is the new
    row's own noise plus the doubt about the coefficients of X0. These hold only the rows
    that `complete` marks as having no gap. `spread` is NaN for a row whose weight is 0 or a gap.
    """

    centre: np.ndarray
    slopes: np.ndarray
    spread: np.ndarray
    outside_span: np.ndarray
    complete: np.ndarray


def choose(view: View, model: str) -> int | None:
    """The index of the model that is named, or None for the average."""
    match str(model).lower():
        case "average":
            if not view.problem.average:
                raise InputError(
                    "Predictions over all models need model averaging, which this run did not "
                    "do. Run it again with --average (average=True in Python), or predict from "
                    "the median or the best model, with --model (model= in Python)."
                )
            view.require_pair("Predictions over all models")
            return None
        case "median":
            return view.median_model
        case "best":
            return int(view.require_top().model[0])
    raise unknown("model", str(model), ["average", "median", "best"])


def read(problem: Problem, new: Any, weights: Any, reading: dict[str, Any]) -> NewRows:
    known = [field.name for field in fields(ReadOptions)]
    for name in reading.keys() - known:
        raise unknown("option", name, [*known, "model", "level", "weights", "count", "seed"])
    options, regression = ReadOptions(**reading), problem.regression
    fixed, candidates = encode(problem.coding, new, options)
    if isinstance(weights, str):
        table = read_table(new, options, keep_empty_rows=True)
        weights = table[find_column(weights, list(table.columns))]
        if not is_numeric(weights):
            raise InputError(f"The weights must be numbers. {not_numbers(weights)}")
    if isinstance(new, pd.DataFrame):
        check_aligned(weights, new.index, "The weights")
    complete = ~np.isnan(candidates).any(axis=1)
    fixed, candidates = fixed[complete], candidates[complete]
    fitted = fixed @ regression.fixed_fit
    broken = np.hstack([fixed, candidates]) @ regression.relations.T
    return NewRows(
        centre=fitted[:, -1],
        slopes=(candidates[:, regression.kept] - fitted[:, :-1]) / regression.lengths[:-1],
        spread=_noise(weights, complete) + ((fixed @ regression.fixed_root) ** 2).sum(axis=1),
        outside_span=(np.abs(broken) > 1).any(axis=1),
        complete=complete,
    )


def weight_caution(problem: Problem) -> str:
    """What to say of predictions without weights, if the fit had them."""
    name = weights_name(problem.coding)
    return name and (
        f"The fit was weighted by {name}, but sd, lower and upper are for rows of weight 1. Give "
        "the new rows' weights with --weights (weights= in Python)."
    )


def moments(view: View, rows: NewRows, model: int | None) -> dict[str, np.ndarray]:
    if model is None:
        beta, _, noise = averaging.averaged(view)
        variance = averaging.variance_along(view, rows.slopes, noise * rows.spread)
    else:
        beta, root, noise = mixture.of_one(view.problem, view.prior, model)
        variance = ((rows.slopes @ root) ** 2).sum(axis=1) + noise * rows.spread
    unit = view.problem.regression.lengths[-1]
    return {"mean": rows.centre + unit * (rows.slopes @ beta), "sd": unit * np.sqrt(variance)}


def bounds(problem: Problem, rows: NewRows, drawn: Sample, side: float) -> dict[str, np.ndarray]:
    """Quantiles of a mixture of normals, one for each draw of the model, g and σ.

    They vary far less from seed to seed than the quantiles of drawn predictions would.
    """
    ends = np.full((2, len(rows.centre)), np.nan)
    known = np.flatnonzero(~np.isnan(rows.spread))
    step = max(_NUMBERS_AT_ONCE // max(len(drawn.u), *(f.columns.size for f in drawn.fits)), 1)
    for start in range(0, len(known), step):
        block = known[start : start + step]
        mean, sd = _normals(rows.slopes[block], rows.spread[block], drawn)
        ends[:, block] = _quantile(mean, sd, side), -_quantile(-mean, sd, side)
    lower, upper = rows.centre + problem.regression.lengths[-1] * ends
    return {"lower": lower, "upper": upper}


def frame(new: Any, rows: NewRows, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """One row for each new one, with NaN for those that have a gap."""
    every = pd.RangeIndex(len(rows.complete))
    table = pd.DataFrame(columns, every[rows.complete]).reindex(every)
    table["outside_span"] = False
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


def _normals(
    slopes: np.ndarray, spread: np.ndarray, drawn: Sample
) -> tuple[np.ndarray, np.ndarray]:
    """The means and standard deviations, (rows, draws)."""
    fitted, leverage = np.zeros((2, len(slopes), drawn.which.max() + 1))
    for fits in drawn.fits:
        taken = slopes.T[fits.columns]
        fitted[:, fits.positions] = (fits.estimate[:, None, :] @ taken)[:, 0].T
        leverage[:, fits.positions] = ((fits.root.swapaxes(1, 2) @ taken) ** 2).sum(axis=1).T
    t = 1 - drawn.u
    sd = drawn.sigma * np.sqrt(spread[:, None] + t * leverage[:, drawn.which])
    return t * fitted[:, drawn.which], np.maximum(sd, 1e-100)


def _quantile(mean: np.ndarray, sd: np.ndarray, probability: float) -> np.ndarray:
    """Of each row's mixture: Newton's method, with bisection where a step leaves the bracket."""
    from scipy.special import ndtr, ndtri

    own = mean + ndtri(probability) * sd
    low, high = own.min(axis=1), own.max(axis=1)
    whole_sd = np.sqrt(mean.var(axis=1) + (sd**2).mean(axis=1))
    at = np.clip(mean.mean(axis=1) + ndtri(probability) * whole_sd, low, high)
    unsettled = np.flatnonzero(low < high)
    for _ in range(100):
        here, scale = at[unsettled], sd[unsettled]
        z = (here[:, None] - mean[unsettled]) / scale
        excess = ndtr(z).mean(axis=1) - probability
        density = (np.exp(-(z**2) / 2) / scale).mean(axis=1) / np.sqrt(2 * np.pi)
        low[unsettled] = below = np.where(excess < 0, here, low[unsettled])
        high[unsettled] = above = np.where(excess < 0, high[unsettled], here)
        newton = here - excess / np.maximum(density, 1e-150)
        inside = (below <= newton) & (newton <= above)
        settled = np.abs(excess) <= _CLOSE_ENOUGH * probability
        at[unsettled] = np.where(inside, newton, np.where(settled, here, (below + above) / 2))
        unsettled = unsettled[~settled]
        if not len(unsettled):
            break
    return at
