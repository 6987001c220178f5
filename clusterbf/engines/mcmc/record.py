"""The final estimates and their standard errors, from the chains' means, as a result keeps them."""

import math
from collections.abc import Sequence

import numpy as np

from clusterbf.engines.mcmc import normalizer
from clusterbf.engines.mcmc.convergence import inclusion_errors, standard_errors
from clusterbf.engines.mcmc.reference_set import top_models
from clusterbf.engines.mcmc.state import CHAINS, SamplerState
from clusterbf.engines.mcmc.terms import term_columns
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.posterior.records import Chains, Errors, Posterior, Ranking, SampleRecord
from clusterbf.problem.problem import Problem


def make_record(problem: Problem, states: Sequence[SamplerState]) -> tuple[Problem, SampleRecord]:
    """With the problem, which if large keeps only the columns of drawn, top and median models."""
    pairs = tuple(_pair_record(problem, pair, state) for pair, state in enumerate(states))
    medians = [Models.from_flags(each.posterior.inclusion[None] > 0.5) for each in pairs]
    used = [models for each in pairs for models in (each.draws, each.top.models)] + medians
    terms = np.unique(np.concatenate([models.terms for models in used]))
    moves_tried = sum(state.moves_tried for state in states)
    record = SampleRecord(CHAINS, moves_tried, pairs)
    return problem.restricted_to(term_columns(problem, terms)), record


def _pair_record(problem: Problem, pair: int, state: SamplerState) -> Chains:
    top = top_models(problem, pair, state.plan.reference)
    posterior = _posterior(problem, pair, state, top)
    draws = state.means.draws
    batch = np.repeat(np.arange(CHAINS), len(draws) // CHAINS)
    marginal = marginal_likelihood_of(problem)
    averages = marginal.average_draws(pair, draws, batch, posterior, top)
    return Chains(posterior, top, draws, averages)


def _posterior(problem: Problem, pair: int, state: SamplerState, top: Ranking) -> Posterior:
    """Means over the chains. Errors are at least one scan's share, which no scan may have met.

    For an inclusion probability that share is scaled by the larger of the estimate and the mass
    at the size limit, where an absent term's conditional probability is 0 and says nothing.
    """
    means = state.means
    scans = CHAINS * means.scans
    one_scan = 1 / scans
    # The weight of the known models is a lower bound. If no scan ended among them, the error is
    # how far above that bound the constant probably is.
    bound = float(np.logaddexp.reduce(Ranking.joined([top, state.plan.reference]).distinct().score))
    log_normalizer, error = bound, math.log(scans)
    if normalizer.is_estimable(means.bridge):
        log_normalizer, error = normalizer.estimate(means.bridge)
    of_prior = problem.pairs[pair][1].errors
    inclusion = means.inclusion.mean(axis=0, dtype=float).clip(0, 1)
    dimension = means.sizes.mean(axis=0)
    resolution = max(one_scan, float(np.finfo(means.inclusion.dtype).eps))
    least_error = np.maximum(inclusion, dimension[-1]) * resolution
    return Posterior(
        log_normalizer=max(log_normalizer, bound),
        inclusion=inclusion,
        dimension=dimension,
        saturated=float(means.saturated.mean()),
        omitted_mass_bound=0.0,
        omitted_score=np.inf,
        errors=Errors(
            math.hypot(max(error, one_scan), of_prior.log_normalizer if of_prior else 0),
            np.maximum(inclusion_errors(means), least_error),
            np.maximum(standard_errors(means.sizes), one_scan),
            state.warning,
        ),
    )
