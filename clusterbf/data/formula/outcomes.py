"""The responses that a binomial or Poisson family can have."""

import numpy as np

from clusterbf.data.formula.evaluate import Rows
from clusterbf.data.values import label
from clusterbf.errors import InputError

BINOMIAL = "binomial", "quasibinomial"
GENERALISED = *BINOMIAL, "poisson", "quasipoisson"
_ROUNDED = 0.02
"""How far from a whole number a stored proportion times its trials may be."""
_MOST = 1e15


def check_outcomes(
    values: np.ndarray, name: str, family: str, weights: np.ndarray | None, rows: Rows
) -> None:
    """`values` has a column, or the successes and the failures."""

    def refuse(wrong: np.ndarray, subject: str, shown: np.ndarray, rule: str) -> None:
        if wrong.any():
            at = int(wrong.argmax())
            spelled = " and ".join(map(label, np.atleast_1d(shown[at]).tolist()))
            raise InputError(f"{subject} is {spelled} in {rows.where(at)}. {rule}")

    subject = f"The response {name}"
    if weights is not None and not family.startswith("quasi"):
        rule = (
            f"Under --family {family}, a weight counts a row's cases or trials, so it is a whole "
            f"number. For an exposure, write offset(log(t)) in the formula. --family quasi{family} "
            "takes weights as precisions."
        )
        refuse(_not_counts(weights), "The weight", weights, rule)
    if values.ndim == 2:
        rule = "Successes and failures are whole numbers from 0 up."
        refuse(_not_counts(values).max(axis=1), subject, values, rule)
    elif family == "binomial":
        events = values * (1 if weights is None else weights)
        leeway = 0 if weights is None else np.maximum(_ROUNDED, 1e-6 * weights)
        wrong = (values < 0) | (values > 1) | (np.abs(events - events.round()) > leeway)
        rule = (
            "A binomial response is 0 or 1, true or false, two labels, cbind(successes, failures), "
            "or a proportion with the trials as --weights. To make one value the event, write as "
            "in I(y == 2) ~ x."
        )
        refuse(wrong, subject, values, rule)
    elif family == "quasibinomial":
        refuse(
            (values < 0) | (values > 1), subject, values, "It must be a proportion, from 0 to 1."
        )
    elif family == "poisson":
        rule = (
            "A Poisson response is a count: a whole number from 0 up. For a rate, give the count "
            "and offset(log(t)). --family quasipoisson takes other numbers that are not negative."
        )
        refuse(_not_counts(values), subject, values, rule)
    else:
        refuse((values < 0) | (values > _MOST), subject, values, "It must be from 0 to 1e15.")


def _not_counts(values: np.ndarray) -> np.ndarray:
    return np.asarray((values < 0) | (values > _MOST) | (values != values.round()))
