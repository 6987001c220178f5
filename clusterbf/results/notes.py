"""What a reader must know before quoting a result."""

from itertools import compress

import numpy as np

from clusterbf.results import averaging
from clusterbf.results.view import View

_WORTH_SAYING = 5e-5
_PRESSING_ON_CAP = 0.05


def notes(view: View) -> tuple[str, ...]:
    return (*view.problem.notes, *_on_models(view), *_on_tolerance(view), *_on_coefficients(view))


def _on_models(view: View) -> list[str]:
    problem, said = view.problem, []
    if view.posterior.saturated >= _WORTH_SAYING:
        said.append(
            "Saturated models, which fit any response exactly and have a Bayes factor of 1, hold "
            f"{view.posterior.saturated:.4g} of the probability. --max-size can rule them out."
        )
    at_cap = view.posterior.dimension[problem.max_size]
    if problem.max_size < problem.p and at_cap >= _PRESSING_ON_CAP:
        said.append(
            f"Models of size {problem.max_size}, the largest allowed, hold {at_cap:.2f} of the "
            "probability. A larger --max-size may change the answer."
        )
    if not problem.space.allows(view.median_model):
        said.append("The median probability model is not one of the allowed models.")
    possible = view.total.walked[np.isfinite(view.model_prior.by_size)].sum()
    if view.pair is None and len(view.top.model) < min(problem.top, possible):
        said.append(view.short_top())
    return said


def _on_tolerance(view: View) -> list[str]:
    skipped = view.problem.models - int(view.total.walked.sum())
    if not skipped:
        return []
    said = [
        f"{skipped:,} models were skipped. No probability is wrong by more than "
        f"{view.posterior.omitted_mass_bound:.3g}; the bound does not cover coefficients, draws "
        f"or predictions. Of the {len(view.top.model):,} top models, the first "
        f"{view.top_proved:,} are proved to be the top."
    ]
    close = np.abs(view.posterior.inclusion - 0.5) <= view.posterior.omitted_mass_bound
    if close.any():
        said.append(
            "Within that bound, these terms may be in or out of the median probability model: "
            f"{', '.join(compress(view.problem.terms, close))}."
        )
    return said


def _on_coefficients(view: View) -> list[str]:
    problem, said = view.problem, []
    if view.averaged and problem.freedom <= 2:
        said.append(
            f"With {problem.regression.n} rows and {problem.regression.k0} fixed columns, "
            "coefficients and predictions have no standard deviation: that needs n > k0 + 2."
        )
    elif view.averaged and averaging.covariance(view).isna().any(axis=None):
        said.append(
            "Some columns are so nearly dependent that rounding hides the standard deviations of "
            "the fixed coefficients and of predictions. Intervals are not affected. Leave out a "
            "near copy, or write powers with poly()."
        )
    unidentified = list(compress(averaging.names(problem), problem.regression.unidentified))
    if view.averaged and unidentified:
        everything = len(unidentified) >= len(problem.columns) > problem.freedom
        said.append(
            "The data don't identify the coefficients of "
            f"{'the candidates' if everything else ', '.join(unidentified)}. A model with "
            "dependent columns takes the solution of least length."
        )
    return said
