"""New rows in the coordinates of the fit, and the table of predictions for them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterbf._util.warn import warn
from clusterbf.design.effects.absorbed import FixedEffects, interaction_codes
from clusterbf.design.new_rows import Encoded
from clusterbf.design.rows import as_floats
from clusterbf.errors import InputError
from clusterbf.problem.problem import Problem


class NewRows(NamedTuple):
    """Rows whose response is centre + √SSE0 · (slopes @ β + σ √spread · z), for unit lengths.

    centre        the null model's prediction
    slopes        (rows, c) each row less its fit on the fixed columns. With the intercept and the
                  slopes kept apart, columns far from zero would cancel
    spread        1/weight, plus the leverage of the fixed columns and effects; NaN for a row whose
                  weight is 0 or missing
    outside_span  whether the row breaks an exact dependency among the fitted columns
    complete      flags, among all the given rows, those that the fields above hold
    unsettled     flags, likewise, the rows whose fixed effects the fit doesn't identify
    """

    centre: np.ndarray
    slopes: np.ndarray
    spread: np.ndarray
    outside_span: np.ndarray
    complete: np.ndarray
    unsettled: np.ndarray | bool = False


def standardised(problem: Problem, encoded: Encoded, weights: Any, spread: bool) -> NewRows:
    """Without `spread`, the leverage of fixed effects, which is costly, is left as NaN."""
    regression, (fixed, candidates, ids, *_) = problem.regression, encoded
    complete = ~np.isnan(candidates).any(axis=1)
    fixed, candidates = fixed[complete], candidates[complete]
    unsettled, (effect, leverage) = np.zeros(len(complete), bool), np.zeros((2, 1))
    if problem.coding.absorbed:
        settled, taken, leverage = _new_effects(problem.coding.absorbed, ids, complete, spread)
        unsettled[complete] = ~settled
        complete &= ~unsettled
        c0, effect = fixed.shape[1], taken[:, -1]
        fixed, candidates = fixed[settled] - taken[:, :c0], candidates[settled] - taken[:, c0:-1]
    noise = problem.likelihood.noise_scale * (_inverse_weights(weights, complete) + leverage)
    fitted = fixed @ regression.fixed_fit
    broken = np.hstack([fixed, candidates]) @ regression.relations.T
    return NewRows(
        centre=fitted[:, -1] + effect,
        slopes=(candidates[:, regression.kept] - fitted[:, :-1]) / regression.lengths[:-1],
        spread=noise + ((fixed @ regression.fixed_root) ** 2).sum(axis=1),
        outside_span=(np.abs(broken) > 1).any(axis=1),
        complete=complete,
        unsettled=unsettled,
    )


def prediction_table(new: Any, rows: NewRows, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """One row for each new one, with NaN for those that have a missing value or unknown effects."""
    every = pd.RangeIndex(len(rows.complete))
    table = pd.DataFrame(columns, every[rows.complete]).reindex(every)
    table["outside_span"] = rows.unsettled
    table.loc[rows.complete, "outside_span"] = rows.outside_span
    return table.set_axis(new.index) if isinstance(new, pd.DataFrame) else table


def _inverse_weights(weights: Any, complete: np.ndarray) -> np.ndarray:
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


def _new_effects(
    absorbed: FixedEffects, ids: np.ndarray, complete: np.ndarray, spread: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Flags the rows whose effects are identified; what those take out of [X0 X y]; their leverage.

    `ids` are those of the `complete` rows. The effects have a flat prior, so only the fit's rows
    can identify them. It warns of the rows that get no prediction, or no sd.
    """
    levels, place = absorbed.levels_of(ids), np.flatnonzero(complete)

    def some(flags: np.ndarray) -> str:
        first = place[flags.argmax()] + 1
        return f"{flags.sum():,} of the {len(complete):,} new rows (the first is row {first:,})"

    for name, unseen in zip(absorbed.names, levels < 0, strict=True):
        if unseen.any():
            warn(f"No prediction for {some(unseen)}: the fit never saw their level of {name}.")
    seen = levels.min(axis=0) >= 0
    settled = seen.copy()
    settled[seen] = absorbed.linked(absorbed.indicators(levels[:, seen]))
    if (seen & ~settled).any():
        warn(
            f"No prediction for {some(seen & ~settled)}: the fit's rows don't link their levels of "
            f"{' and '.join(absorbed.names)}."
        )
    rows = absorbed.indicators(levels[:, settled])
    if not spread:
        return (settled, rows @ absorbed.effects, np.full(rows.shape[0], np.nan))
    cell = interaction_codes(levels[:, settled])
    distinct = np.unique(cell, return_index=True)[1]
    if len(distinct) <= absorbed.max_leverages:
        leverage = absorbed.leverage(rows[distinct])[cell]
    else:
        leverage = np.full(len(cell), np.nan)
        warn(
            "These predictions have only a mean. With so many levels in two factors, the sd takes "
            f"a solve for each row: give at most {absorbed.max_leverages:,} rows at a time."
        )
    return (settled, rows @ absorbed.effects, leverage)
