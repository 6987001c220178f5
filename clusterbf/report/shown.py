"""Which terms, coefficients and sizes a table or figure shows, when there are too many for all."""

from collections.abc import Sequence

import numpy as np

from clusterbf.posterior.rescaling import coefficients_of
from clusterbf.posterior.view import MANY_TERMS, View

_DEFAULT_COUNT = 30
TOP_MODELS = 5
"""The models that a summary lists."""
LEAST_SHOWN = 5e-5
"""A smaller probability rounds to 0 at four decimals."""


def term_count(view: View) -> int:
    """How many terms to show: all of up to 100, or else the median model's size, from 30 to 100."""
    if view.problem.p <= MANY_TERMS:
        return view.problem.p
    return int(np.clip(view.median_model.sizes[0], _DEFAULT_COUNT, MANY_TERMS))


def terms(view: View) -> np.ndarray:
    """The positions of the terms to show: in order if all, and else the most probable first."""
    count = term_count(view)
    return np.arange(count) if count == view.problem.p else view.most_probable(count)


def coefficients(view: View, of_terms: np.ndarray) -> np.ndarray:
    """The positions of these terms' coefficients: above 500 columns, only the first 100."""
    problem = view.problem
    rows = coefficients_of(problem, of_terms)
    if len(of_terms) == problem.p:
        rows = np.arange(len(problem.fixed), len(problem.reported.names))
    return rows[: max(MANY_TERMS, len(of_terms))] if problem.regression.large else rows


def sizes(views: Sequence[View]) -> np.ndarray:
    """The sizes whose probability doesn't round to 0; with many terms, the 30 most probable."""
    highest = np.max([view.posterior.dimension for view in views], axis=0)
    found = np.flatnonzero(highest >= LEAST_SHOWN)
    if views[0].problem.p <= MANY_TERMS:
        return found
    return np.sort(found[np.argsort(-highest[found], kind="stable")[:_DEFAULT_COUNT]])


def left_out(view: View, shown: np.ndarray) -> str:
    """A sentence on the terms not shown, or an empty string."""
    rest = np.delete(view.posterior.inclusion, shown)
    if not len(rest):
        return ""
    return (
        f"Not shown: {len(rest):,} of the {view.problem.p:,} terms, with inclusion probabilities "
        f"of up to {rest.max():.2g}."
    )
