"""Pearson's dispersion, and the test for overdispersion.

With the residuals r, the variances w and ν residual degrees of freedom, the dispersion is Σ r²/w
over ν. Where means are small, a single event makes that sum huge. So overdispersion must also show
in the score test's statistic, Σ (r² − r · dV/dμ)/w, to which a 0 or a 1 adds next to nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from clusterbf.errors import InputError
from clusterbf.families.glm.problem.irls import fit_irls, forward_selection, span_of
from clusterbf.families.glm.problem.outcomes import Outcomes

_MOST_FULL_MODEL_COLUMNS, _MOST_FORWARD_STEPS = 300, 60
_FEW_DEGREES = 30
"""With fewer, an estimate is unsteady, and forward selection can't tell effects from dispersion."""
_LEAST_OVERDISPERSION, _TEST_LEVEL = 1.3, 1e-3
"""A warning takes a dispersion above the first, and a chi-squared p value below the second."""
_BINARY_SHARE = 0.95


class Dispersion(NamedTuple):
    """Pearson's estimate, with its degrees of freedom, and whether it is clearly above 1."""

    estimate: float
    degrees_of_freedom: float
    excessive: bool


def is_binary(outcomes: Outcomes, y: np.ndarray) -> bool:
    """Whether nearly all counts are 0 or 1, so that their dispersion says nothing.

    The ones must also make up a third of the sum of squares, which rules out a few large counts
    among them. A rate or a proportion is multiplied by its size. A response `y` of whole numbers is
    also taken as it stands, whatever its weights.
    """
    totals, cases = (outcomes.rarer / outcomes.cases).round(3), outcomes.cases
    for counts in (totals,) if (y % 1).any() else (totals, y):
        ones, small = cases @ (counts == 1), cases @ np.isin(counts, (0, 1))
        if small >= _BINARY_SHARE * cases.sum() and 3 * ones > cases @ counts**2:
            return True
    return False


def pearson(outcomes: Outcomes, columns: np.ndarray, k0: int, null: np.ndarray) -> Dispersion:
    """From the full model or, where that leaves too few degrees of freedom, a forward selection.

    `columns` is (k0 + c, rows), and `null` is the null model's linear predictor.
    """
    n = outcomes.cases.sum()
    null_df = n - k0
    if len(columns) - k0 <= _MOST_FULL_MODEL_COLUMNS:
        basis = span_of(columns.T)
        # A test holds at any degrees of freedom, but a quasi family needs a steady estimate.
        steady = max(min(0.75 * null_df, _FEW_DEGREES), null_df / 4, 1)
        needed = 1 if null_df < _FEW_DEGREES and not outcomes.family.quasi else steady
        if (residual_df := n - basis.shape[1]) >= needed:
            return _at_fit(outcomes, fit_irls(outcomes, basis, null), residual_df)
    for step in forward_selection(outcomes, columns, k0, null):
        found = _at_fit(outcomes, step.eta, n - step.rank)
        enough = len(step.selected) - k0 >= min(_MOST_FORWARD_STEPS, null_df / 3)
        threshold = found.estimate * max(np.log(n), 2 * np.log(len(columns)))
        if enough or step.scores.max() < threshold:
            break
    return found._replace(excessive=found.excessive and null_df >= _FEW_DEGREES)


def _at_fit(outcomes: Outcomes, eta: np.ndarray, degrees_of_freedom: float) -> Dispersion:
    """The estimate and the test at this linear predictor."""
    residual, variance = outcomes.residual_and_weight(eta)
    scaled = residual / np.maximum(variance, 1e-300)
    statistic = float(scaled @ residual)
    slope = outcomes.distribution.variance_slope(eta)
    least = min(statistic, statistic - (scaled * slope) @ outcomes.cases)
    divisor = max(degrees_of_freedom, 1)
    excessive = least > _LEAST_OVERDISPERSION * divisor and chdtrc(divisor, least) < _TEST_LEVEL
    return Dispersion(statistic / divisor, degrees_of_freedom, bool(excessive))


def overdispersion_warning(dispersion: float, family: str) -> str:
    """What leads the summary of an overdispersed binomial or Poisson fit."""
    other = "--family negative-binomial, or " * (family == "poisson")
    return (
        f"OVERDISPERSED. The counts vary {dispersion:.3g} times as much as the {family} family "
        "allows (Pearson's dispersion), so these probabilities overstate the evidence for every "
        f'term. Use {other}--family quasi{family} (family="quasi{family}" in Python).'
    )


def check_estimable(dispersion: Dispersion | None, response: str, family: str) -> None:
    """For a quasi family. The dispersion is None if the response `is_binary`."""
    plain = family.removeprefix("quasi")
    if dispersion is None:
        raise InputError(
            f"The counts of {response} are all, or nearly all, 0 or 1. Such data say nothing of a "
            f"dispersion, and Pearson's estimate would be arbitrary. Use --family {plain}."
        )
    if not dispersion.estimate > 1e-8:
        raise InputError(
            f"The candidates fit {response} exactly, so there is no dispersion to estimate. Take "
            f"its copy out of the formula, or use --family {plain}."
        )
