"""Rows with their outcomes: fitted values, residuals and log predictive probabilities."""

from typing import cast

import numpy as np

from clusterbf.design.formula.evaluate import SelectedRows
from clusterbf.errors import InputError
from clusterbf.families.glm.posterior import prediction
from clusterbf.families.glm.posterior.prediction import Predictor
from clusterbf.families.glm.problem.likelihood import GlmLikelihood
from clusterbf.families.glm.response import check_outcomes
from clusterbf.posterior.observed import Observed


def means(observed: Observed, predictor: Predictor) -> np.ndarray:
    """On the response's scale, and NaN for a row that has a missing value."""
    rows, at = observed.encoded(
        lambda table: prediction.read(observed.problem, table, observed.source.reading)
    )
    found = np.full(len(observed.table), np.nan)
    found[at[rows.plain.complete]] = predictor.predict(rows, False, None)["mean"]
    return found


def log_probabilities(observed: Observed, predictor: Predictor) -> np.ndarray:
    """Of each row's outcome, under the posterior predictive distribution."""
    problem, likelihood = observed.problem, cast(GlmLikelihood, observed.problem.likelihood)
    rows = prediction.read(problem, observed.table, observed.source.reading)
    complete = rows.plain.complete
    y = observed.response(complete, [])
    trials = _trials(observed, complete, y) if likelihood.binomial else np.ones(len(y))
    known = np.flatnonzero(~np.isnan(y + trials))
    given = None if (trials[known] == 1).all() else trials[known]
    check_outcomes(
        y[known], problem.response, problem.family, given, SelectedRows(observed.table, known)
    )
    events, size = (y * trials).round()[complete], trials[complete]
    found = np.full(len(y), np.nan)
    found[complete] = predictor.log_likelihood(rows, np.nan_to_num(events), np.nan_to_num(size))
    found[complete] += likelihood.distribution.log_base_measure(events, size)
    return found


def _trials(observed: Observed, wanted: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Those of cbind, or else the weights. Outcomes of 0 and 1 can do without either."""
    if (trials := observed.trials(wanted)) is not None:
        return trials
    try:
        return np.broadcast_to(observed.weights(), len(y))
    except InputError:
        if observed.source.weights is None and not (np.nan_to_num(y) % 1).any():
            return np.ones(len(y))
        raise
