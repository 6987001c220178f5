"""Fitted values, residuals and R² of the model-averaged coefficients.

R² needs no rows: the Regression's factor gives every sum of squares. The same sums show whether
the rows that a result refers to have changed since the fit.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from clusterbf.errors import InputError
from clusterbf.families.gaussian import prediction
from clusterbf.posterior import coefficients
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.observed import Observed, Source
from clusterbf.problem.problem import Problem

_MAX_DISCREPANCY = 1e-4
"""Of a sum of squares, as a share of the null model's."""


def r_squared(view: ModelPosterior) -> float:
    """1 − SSE/SST, where SST is about the mean if there is an intercept, or the fixed effects."""
    view.require_averages("R² and fitted values")
    explained = float(1 - _sums_of_squares(view)[1] / _total_sum_of_squares(view.problem))
    return min(explained * view.problem.likelihood.response_inflation, 1.0)


def _sums_of_squares(view: ModelPosterior) -> np.ndarray:
    """Of the null model's residuals, the averaged model's, and their difference.

    They are shares of the SSE0 of the rows.
    """
    likelihood, regression = view.problem.likelihood, view.problem.regression
    beta, factor = coefficients.posterior_means(view)[0], likelihood.residual_factor(regression)
    used = np.flatnonzero(beta)
    fitted = factor[:, used] @ beta[used]
    unit = regression.lengths[-1] / likelihood.of_rows(regression).lengths[-1]
    differences = np.array([factor[:, -1], factor[:, -1] - fitted, fitted]) * unit
    return np.asarray((differences**2).sum(axis=1))


def _total_sum_of_squares(problem: Problem) -> float:
    """SST/SSE0. X0 F is an orthonormal basis, in which y and the intercept get coordinates."""
    regression, c0 = problem.likelihood.of_rows(problem.regression), len(problem.fixed_names)
    if c0 == problem.coding.intercept:
        return 1.0
    relations = csr_array(regression.relations)
    among_fixed = relations[np.diff(relations[:, c0:].indptr) == 0][:, :c0].toarray()
    basis = np.hstack([regression.fixed_root, among_fixed.T])
    rows = np.linalg.norm(regression.fixed_root, axis=1, keepdims=True)
    rows[rows == 0] = 1
    lengths = np.maximum(np.linalg.norm(basis / rows, axis=0), 1e-300)
    sides = np.column_stack([regression.fixed_fit[:, -1], np.eye(c0, 1)]) / rows
    solved = np.linalg.lstsq(basis / rows / lengths, sides, rcond=1e-15)[0] / lengths[:, None]
    y, ones = solved[: regression.k0].T
    if problem.coding.intercept:
        y = y - ones * (ones @ y) / (ones @ ones)
    return float(1 + ((y / regression.lengths[-1]) ** 2).sum())


def fitted(view: ModelPosterior, source: Source, own: Source | None) -> pd.Series:
    """The fit's `own` rows are checked, since they may have changed since."""
    observed = Observed(view.problem, source)
    values, centre = _means(view, observed)
    if source is own:
        _checked_response(view, observed, (values, centre))
    return observed.series(values, "fitted")


def residuals(view: ModelPosterior, source: Source, own: Source | None) -> pd.Series:
    observed = Observed(view.problem, source)
    means = _means(view, observed)
    if source is own:
        return observed.series(_checked_response(view, observed, means)[0] - means[0], "residual")
    return observed.series(
        response(view, observed, ~np.isnan(means[0]), own) - means[0], "residual"
    )


def _means(view: ModelPosterior, observed: Observed) -> np.ndarray:
    """The averaged model's and the null model's, for every row that has them."""
    view.require_averages("Fitted values and residuals")
    problem, reading = view.problem, observed.source.reading
    rows, at = observed.encoded(
        lambda some: prediction.read(problem, some, None, reading, spread=False)
    )
    means = np.full((2, len(observed.table)), np.nan)
    slopes = problem.regression.lengths[-1] * (rows.slopes @ coefficients.posterior_means(view)[0])
    means[:, at[rows.complete]] = rows.centre + slopes, rows.centre
    return means


def _checked_response(
    view: ModelPosterior, observed: Observed, means: Any
) -> tuple[np.ndarray, list[Any]]:
    """The response in the fit's rows, and what its transform learned. They must be the fit's."""
    states: list[Any] = []
    usable, unit = (
        observed.usable(),
        view.problem.likelihood.of_rows(view.problem.regression).lengths[-1],
    )
    y, (values, centre) = observed.response(usable, states), means
    differences = np.array([y - centre, y - values, values - centre])[:, usable] / unit
    found = differences**2 @ observed.weights()[usable]
    if not np.allclose(found, _sums_of_squares(view), rtol=0, atol=_MAX_DISCREPANCY):
        raise InputError(
            "The data have changed since the fit, which kept no copy of them. Give the rows that "
            "you mean, as in fitted(data)."
        )
    return y, states


def response(
    view: ModelPosterior, observed: Observed, wanted: np.ndarray, own: Source | None
) -> np.ndarray:
    """The response of new rows. One such as scale(y) needs the fit's own rows for its centre."""
    states: list[Any] = []
    y = observed.response(wanted, states)
    if not any(key != "checked" for state in states for key in state):
        return y
    theirs = observed if own is None else Observed(view.problem, own)
    try:
        _, states = _checked_response(view, theirs, _means(view, theirs))
    except InputError:
        raise InputError(
            f"The response {view.problem.response} depends on the fit's own rows, which this "
            "result doesn't hold. In Python, give its values on the fit's scale as y=."
        ) from None
    return observed.response(wanted, states)
