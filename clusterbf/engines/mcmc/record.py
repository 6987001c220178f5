"""The final estimates and their standard errors, from the chains' means, as a result keeps them."""

import math
from collections.abc import Sequence

import numpy as np

from clusterbf.engines.common.top import as_list
from clusterbf.engines.mcmc import normalizer
from clusterbf.engines.mcmc.convergence import standard_errors
from clusterbf.engines.mcmc.reference_set import with_neighbours
from clusterbf.engines.mcmc.state import CHAINS, SamplerState
from clusterbf.engines.mcmc.terms import term_columns
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.posterior.records import Chains, Errors, Posterior, Ranking, SampleRecord
from clusterbf.problem.problem import Problem

_NEIGHBOURHOOD_SECONDS = 0.5
"""The nominal cost of each pass of the last search around the top models."""


def make_record(problem: Problem, states: Sequence[SamplerState]) -> tuple[Problem, SampleRecord]:
    """With the problem, which if large keeps only the columns of drawn, top and median models."""
    pairs = tuple(_pair_record(problem, pair, state) for pair, state in enumerate(states))
    medians = [Models.from_flags(each.posterior.inclusion[None] > 0.5) for each in pairs]
    used = [models for each in pairs for models in (each.draws, each.top.models)] + medians
    terms = np.unique(np.concatenate([models.terms for models in used]))
    moves_tried = sum(state.moves_tried for state in states)
    return problem.restricted_to(term_columns(problem, terms)), SampleRecord(
        CHAINS, moves_tried, pairs
    )


def _pair_record(problem: Problem, pair: int, state: SamplerState) -> Chains:
    marginal, reference = marginal_likelihood_of(problem), state.plan.reference
    affordable = _NEIGHBOURHOOD_SECONDS / marginal.inclusion_seconds(reference.models[:1])
    reference = with_neighbours(problem, pair, reference, int(np.clip(affordable, 4, 32)))
    posterior = _posterior(problem, pair, state, reference)
    top, draws = as_list(problem, reference)[: problem.top], state.means.draws
    chain = np.arange(len(draws)) * CHAINS // len(draws)
    return Chains(posterior, top, draws, marginal.average_draws(pair, draws, chain, posterior, top))


def _posterior(problem: Problem, pair: int, state: SamplerState, reference: Ranking) -> Posterior:
    """Means over the chains. Errors are at least one scan's share, which no scan may have met."""
    means = state.means
    one_scan = 1 / (CHAINS * means.scans)
    # The reference set's weight is a lower bound. If no scan ended there, the error is how far
    # above that bound the constant probably is.
    bound = float(np.logaddexp.reduce(reference.score))
    log_normalizer, error = bound, math.log(CHAINS * means.scans)
    if normalizer.is_estimable(means.bridge):
        log_normalizer, error = normalizer.estimate(means.bridge)
    of_prior = problem.pairs[pair][1].errors
    inclusion = means.inclusion.mean(axis=0, dtype=float).clip(0, 1)
    least_error = inclusion * max(one_scan, float(np.finfo(means.inclusion.dtype).eps))
    return Posterior(
        log_normalizer=max(log_normalizer, bound),
        inclusion=inclusion,
        dimension=means.sizes.mean(axis=0),
        saturated=float(means.saturated.mean()),
        omitted_mass_bound=0.0,
        omitted_score=np.inf,
        errors=Errors(
            math.hypot(max(error, one_scan), of_prior.log_normalizer if of_prior else 0),
            np.maximum(standard_errors(means.inclusion), least_error),
            np.maximum(standard_errors(means.sizes), one_scan),
            state.warning,
        ),
    )
