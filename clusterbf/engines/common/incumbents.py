"""Incumbents: good models that are found before an enumeration, and the bounds that they give.

As in any branch and bound, their weight is a lower bound on the whole. It sets how much may be
pruned, which weights are negligible, where the windows lie, and the deadline for draws. Poor
incumbents cost time, and never accuracy.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.engines.common.channels import channels_of
from clusterbf.models import Models
from clusterbf.problem.exact_fit import exact_fit
from clusterbf.problem.least_squares import Span
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q

_MIN_SQUARED_RESIDUAL = 1e-12
"""Keeps the gain of a column that is nearly spanned from being 0/0."""
_Q_ROUNDING = 1e-13
"""More than the rounding error of Q, in units of √Q."""


class Incumbents(NamedTuple):
    """Distinct, allowed models, each with its rank k and its Q = SSE/SSE0."""

    models: Models
    rank: np.ndarray
    q: np.ndarray


def forward_selection(problem: Problem) -> tuple[np.ndarray, Incumbents]:
    """The terms in the order in which they enter, and the model after each step, from the null.

    A step adds the allowed term that lowers the BIC most, to first order, and a term's columns are
    scored singly. It costs one pass over the columns, so it serves any p. Raises an InputError if a
    model fits exactly.
    """
    span, space, p = Span(problem), problem.space, problem.p
    columns, exact = span.vectors[:-1], exact_q(problem.regression)
    squared_residuals = np.ones(len(columns))
    terms, fits = np.zeros(0, np.int64), [(0, 1.0)]
    while len(terms) < space.max_size:
        grown = np.column_stack([np.tile(terms, (p, 1)), np.arange(p)])
        allowed = space.allows(Models(np.sort(grown, axis=1)))
        allowed[terms] = False
        if not allowed.any():
            break
        gains = (columns @ span.residual) ** 2 / np.maximum(
            squared_residuals, _MIN_SQUARED_RESIDUAL
        )
        penalty = span.q * np.log(problem.regression.n) / problem.residual_df
        merit = np.bincount(problem.owners, gains - penalty)
        terms, rank = np.append(terms, np.where(allowed, merit, -np.inf).argmax()), span.rank
        span.add(terms[-1])
        if span.q < exact and span.rank < problem.residual_df:
            raise exact_fit(problem, terms.tolist())
        for direction in span.basis[rank:]:
            squared_residuals -= (columns @ direction) ** 2
        fits.append((span.rank, span.q))
    models = Models.of([terms[:size].tolist() for size in range(len(fits))])
    return terms, Incumbents(models, *map(np.array, zip(*fits, strict=True)))


def log_weights(problem: Problem, incumbents: Incumbents) -> np.ndarray:
    """(channels, models) log B plus the prior log odds and any dilution, rounded down."""
    models, rank, q = incumbents
    fits = rank, np.minimum(q + _Q_ROUNDING * np.sqrt(q), 1), problem.effective_size(models)
    priors, log_odds, _ = channels_of(problem)
    distinct = {prior.name: prior for prior in priors}
    log_b = {name: prior.log_bayes_factor(*fits) for name, prior in distinct.items()}
    channels = zip(priors, log_odds, strict=True)
    logs = np.array([log_b[prior.name] + models.sum(odds) for prior, odds in channels])
    return logs + problem.dilution.log_factor(models) if problem.dilution else logs


def scores(problem: Problem, incumbents: Incumbents) -> np.ndarray:
    """(pairs, models) log B + log P(model), rounded down."""
    by_size = np.array([model_prior.by_size for _, model_prior in problem.pairs])
    by_pair = log_weights(problem, incumbents)[channels_of(problem).of_pair]
    return np.asarray(by_pair + by_size[:, incumbents.models.sizes])


def log_mass(problem: Problem, incumbents: Incumbents) -> np.ndarray:
    """(pairs) log Σ B·P(model) over the incumbents: a lower bound on the sum over all models."""
    return np.asarray(np.logaddexp.reduce(scores(problem, incumbents), axis=1))
