"""The notes of a result: what a reader must know before quoting it.

This is the one place that assembles them, for the summary, the JSON, the file and the report. They
come in this order:

1. Warnings: the family's, such as overdispersion, and any failure of MCMC to converge.
2. `Problem.notes`, on the data and the model space, which are made before the run and stored.
3. Notes on the posterior over models, and on the error from sampling or pruning.
4. Notes on the coefficients, starting with the family's own (`ConditionalPosterior.notes`).
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from clusterbf._util.messages import abridged
from clusterbf.posterior.view import View
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.problem import Problem
from clusterbf.problem.reported import ALWAYS
from clusterbf.report import shown
from clusterbf.report.digits import pair_label, short_label

_LEAST_SATURATED_MASS = 5e-5
_LEAST_MASS_AT_MAX_SIZE = 0.05
_MAX_SIGN_ERROR = 1e-3
_NEAR_ONE, _EXTREME_RATIO = 0.01, 1e4
_STRONG_EVIDENCE = 20
"""A Bayes factor that a reader would expect to select something."""


def notes(view: View) -> tuple[str, ...]:
    """Every note under the view's pair of priors, with the warnings first."""
    return (*warnings_of([view]), *cautions(view))


def cautions(view: View) -> tuple[str, ...]:
    """The notes other than the warnings, which a summary prints apart at its top."""
    on_method = _on_sampling(view) if view.sampled else _on_tolerance(view)
    return (
        *view.problem.notes,
        *_on_empty_median_model(view),
        *_on_models(view),
        *on_method,
        *_on_coefficients(view),
        *_on_signs(view),
    )


def warnings_of(views: Sequence[View]) -> list[str]:
    """What a reader must know before anything else: overdispersion, and pairs not converged."""
    by_warning: dict[str, list[str]] = {}
    for view in views:
        if view.sampled and view.errors.warning:
            by_warning.setdefault(view.errors.warning, []).append(pair_label(view))
    likelihood = views[0].problem.likelihood
    said = [likelihood.warning] if likelihood.warning else []
    for warning, pairs in by_warning.items():
        under = f" under {'; '.join(pairs)}" if len(pairs) < len(views) else ""
        said.append(f"NOT CONVERGED{under}. {warning}")
    return said


def family_flag(problem: Problem) -> str:
    """The first sentence of the family's warning, such as "OVERDISPERSED", if there is one."""
    return problem.likelihood.warning.partition(".")[0]


def advice_on_units(ratios: pd.DataFrame) -> str:
    """For rows of `Result.ratios` whose ratio per unit is next to 1, vast or vanishing."""
    lower, upper, median = ratios["lower"], ratios["upper"], ratios["ratio_given_inclusion"]
    near_one = (lower > 1 - _NEAR_ONE) & (upper < 1 + _NEAR_ONE)
    extreme = (median > _EXTREME_RATIO) | (median < 1 / _EXTREME_RATIO)
    if not (names := list(ratios.index[near_one | extreme].drop("Intercept", errors="ignore"))):
        return ""
    return (
        f"Each ratio is for a change of one unit, which may be too small or too large a change in "
        f'{abridged(names)}. For a change of one standard deviation, use ratios(per="sd") in '
        "Python, or clusterbf export RESULT.h5 ratios --per sd."
    )


def _on_empty_median_model(view: View) -> list[str]:
    """Why no term is selected although one of the top models has a large Bayes factor."""
    if view.median_model.sizes[0]:
        return []
    top = view.top[: shown.TOP_MODELS]
    if top.log_bayes_factor.max(initial=0) < np.log(_STRONG_EVIDENCE):
        return []
    best, null = top.log_bayes_factor.argmax(), view.posterior.dimension[0]
    said = (
        "No term has an inclusion probability above 1/2, so the median probability model is "
        f"empty, although the model {short_label(view.terms(top.models)[best])} has a log Bayes "
        f"factor of {top.log_bayes_factor[best]:.1f}. "
    )
    if null >= 0.5:
        return [
            f"{said}The model prior outweighs that evidence, and leaves the null model a "
            f"probability of {null:.2f}. Among many candidates, some fit well by chance."
        ]
    return [
        f"{said}The probability that at least one term is in is {1 - null:.2f}, but it is shared "
        "among several terms. If they measure one thing, as near copies do, report them together: "
        'see any credible sets, or in Python any_of("a + b"), which gives the probability that at '
        "least one of them is in."
    ]


def _on_models(view: View) -> list[str]:
    """Notes on saturated models, the size limit, the median model and the list of top models."""
    problem, cap, said = view.problem, view.problem.space.max_size, []
    if view.posterior.saturated >= _LEAST_SATURATED_MASS:
        said.append(
            "Saturated models, which fit any response exactly and have a Bayes factor of 1, hold "
            f"{view.posterior.saturated:.4g} of the probability. --max-size can rule them out."
        )
    at_cap = view.posterior.dimension[cap]
    if at_cap >= _LEAST_MASS_AT_MAX_SIZE and problem.space.capped:
        said.append(
            f"Models of size {cap}, the largest allowed, hold {at_cap:.2f} of the "
            f"probability. {_remedy_for_size_limit(problem.space)} may change the answer."
        )
    if not problem.space.allows(view.median_model).all():
        said.append("The median probability model is not one of the allowed models.")
    if view.model_prior.errors:
        said.append(view.model_prior.errors.note)
    if view.pair is None and not view.sampled:
        possible = view.estimate.evaluated[np.isfinite(view.model_prior.by_size)].sum()
        said += [view.short_top()] * bool(len(view.top) < min(problem.top, possible))
    return said


def _on_sampling(view: View) -> list[str]:
    """Names the terms whose inclusion probability is within two standard errors of 1/2."""
    close = np.abs(view.posterior.inclusion - 0.5) < 2 * view.errors.inclusion
    unsure = (
        "Within two standard errors, these terms may be in or out of the median probability "
        f"model: {abridged(list(compress(view.problem.terms, close)))}."
    )
    return [unsure] * bool(close.any())


def _remedy_for_size_limit(space: ModelSpace) -> str:
    """The change of option that would allow a larger model."""
    if space.max_columns is None or replace(space, max_size=space.max_size + 1).counts[-1]:
        return "A larger --max-size"
    return f"A --max-size above {space.max_columns}"


def _on_tolerance(view: View) -> list[str]:
    """After pruning: the error bound, and the terms whose side of 1/2 it leaves open."""
    skipped = view.problem.space.count - int(view.estimate.evaluated.sum())
    if not skipped:
        return []
    said = [
        f"{skipped:,} models were skipped. No probability is wrong by more than "
        f"{view.posterior.omitted_mass_bound:.3g}; the bound does not cover coefficients, draws "
        f"or predictions. Of the {len(view.top):,} top models, the first "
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
    """The family's notes, and those on shared and on unidentified coefficients."""
    problem, said = view.problem, view.conditional.notes()
    reported = problem.reported
    if view.averaged and (shared := list(compress(reported.names, _from_products(problem)))):
        said.append(
            "Against a reference level, a product adds to the coefficients of its margins. So "
            f"the inclusion of {abridged(shared)}, and the moments given it, refer to any term "
            "that contributes to each."
        )
    unidentified = list(compress(reported.names, ~reported.identified))
    if view.averaged and unidentified:
        everything = len(unidentified) >= len(problem.columns) > problem.residual_df
        said.append(
            "The data don't identify the coefficients of "
            f"{'the candidates' if everything else abridged(unidentified)}. A model with "
            "dependent columns takes the solution of least length."
        )
    return said


def _on_signs(view: View) -> list[str]:
    """Names the coefficients whose P(β > 0) has a large Monte Carlo error."""
    if not view.averaged:
        return []
    if not (rough := view.signs.se > _MAX_SIGN_ERROR).any():
        return []
    return [
        "The probability of a positive sign comes from draws. Its standard error is above "
        f"{_MAX_SIGN_ERROR:g}, and up to {view.signs.se[rough].max():#.2g}, for "
        f"{abridged(list(compress(view.problem.reported.names, rough)))}."
    ]


def _from_products(problem: Problem) -> np.ndarray:
    """Flags the candidates' coefficients that can be in a model without their own term."""
    source = problem.reported.source
    candidate = np.arange(len(source)) >= len(problem.fixed)
    return candidate & ((source >= problem.p) | (source == ALWAYS))
