"""Reading and checking the response of a binomial family, or of a family for counts."""

import numpy as np

from clusterbf.design.formula.evaluate import SelectedRows
from clusterbf.design.formula.values import Factor
from clusterbf.design.response import NO_SUCH_FAMILY, ResponseReader, ResponseValues
from clusterbf.errors import InputError
from clusterbf.io.cells import label

_ROUNDING_LEEWAY = 0.02
"""How far from a whole number a stored proportion times its trials may be."""
_LARGEST_COUNT = 1e15


def response_reader(family: str) -> ResponseReader:
    """For the family of this name."""
    return (_BinomialReader if family in ("binomial", "quasibinomial") else _CountReader)(family)


class _GlmReader(ResponseReader):
    on_link_scale = True

    def __init__(self, family: str) -> None:
        self.family = family

    def check(
        self, y: np.ndarray, name: str, rows: SelectedRows, weights: np.ndarray | None
    ) -> None:
        check_outcomes(y, name, self.family, weights, rows)


class _CountReader(_GlmReader):
    def is_indicator(self, y: Factor) -> bool:
        return False


class _BinomialReader(_GlmReader):
    """Takes 0 and 1, two labels, proportions, or `cbind(successes, failures)`."""

    takes_labels = True

    def order_of_labels(self, y: Factor) -> list[str] | None:
        """Codes such as 1 and 2 don't say which is the event, so the labels' order does."""
        proportions = all(0 <= (y.stored or {}).get(level, 0) <= 1 for level in y.levels)
        return sorted(y.levels) if self.is_indicator(y) and not proportions else None

    def wrong_labels(self, y: Factor, name: str, rows: SelectedRows) -> str:
        """Names the row of the rarest level, which may be a typo."""
        codes, first, counts = np.unique(y.codes, return_index=True, return_counts=True)
        rarest = int(counts.argmin())
        return (
            f"The response must be numbers or two labels. {name} has {len(codes)}, such as "
            f"{y.levels[codes[rarest]]!r} in {rows.where(int(first[rarest]))}. "
            f"{NO_SUCH_FAMILY + ' ' if len(codes) > 2 else ''}"
            "To make one the event, write as in I(y == 'yes') ~ x."
        )

    def read_columns(
        self, y: np.ndarray, name: str, rows: SelectedRows, weights: np.ndarray | None
    ) -> ResponseValues:
        if y.shape[1] != 2:
            return super().read_columns(y, name, rows, weights)
        self.check(y, name, rows, weights)
        return ResponseValues(y[:, 0].copy(), y.sum(axis=1), f"the first column of {name}")


def check_outcomes(
    values: np.ndarray, name: str, family: str, weights: np.ndarray | None, rows: SelectedRows
) -> None:
    """Raises an InputError that names the first row with a value that the family can't have.

    `values` is (rows), or (rows, 2) for successes and failures.
    """

    def refuse(wrong: np.ndarray, subject: str, shown: np.ndarray, rule: str) -> None:
        if wrong.any():
            at = int(wrong.argmax())
            spelled = " and ".join(map(label, np.atleast_1d(shown[at]).tolist()))
            raise InputError(f"{subject} is {spelled} in {rows.where(at)}. {rule}")

    subject, quasi = (
        f"The response {name}",
        "quasibinomial" if family == "binomial" else "quasipoisson",
    )
    if weights is not None and not family.startswith("quasi"):
        rule = (
            f"Under --family {family}, a weight counts a row's cases or trials, so it is a whole "
            f"number. For an exposure, write offset(log(t)) in the formula. --family {quasi} "
            "takes weights as precisions."
        )
        refuse(_not_counts(weights), "The weight", weights, rule)
    if values.ndim == 2:
        rule = "Successes and failures are whole numbers from 0 up."
        refuse(_not_counts(values).max(axis=1), subject, values, rule)
    elif family == "binomial":
        events = values * (1 if weights is None else weights)
        leeway = 0 if weights is None else np.maximum(_ROUNDING_LEEWAY, 1e-6 * weights)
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
    elif family != "quasipoisson":
        rule = (
            f"Under --family {family} it is a count: a whole number from 0 up. For a rate, give "
            "the count and offset(log(t)). --family quasipoisson takes other numbers that are not "
            "negative."
        )
        refuse(_not_counts(values), subject, values, rule)
    else:
        refuse(
            (values < 0) | (values > _LARGEST_COUNT), subject, values, "It must be from 0 to 1e15."
        )


def _not_counts(values: np.ndarray) -> np.ndarray:
    return np.asarray((values < 0) | (values > _LARGEST_COUNT) | (values != values.round()))
