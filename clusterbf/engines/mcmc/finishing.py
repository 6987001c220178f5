"""From the chains' last standing to what a result keeps."""

import math
from collections.abc import Sequence

import numpy as np

from clusterbf.engines.common.top import as_list
from clusterbf.engines.mcmc import normalizer
from clusterbf.engines.mcmc.ranking import with_neighbours
from clusterbf.engines.mcmc.state import CHAINS, Standing
from clusterbf.engines.mcmc.terms import columns_of
from clusterbf.engines.mcmc.tuning import errors
from clusterbf.families.registry import (
    marginal_likelihood_of,
)
from clusterbf.models import Models
from clusterbf.posterior.estimate import Errors, Posterior
from clusterbf.posterior.records import Chains, SampleRecord
from clusterbf.problem.problem import Problem

_OPENING_SECONDS = 0.5


def finished(problem: Problem, standings: Sequence[Standing]) -> tuple[Problem, SampleRecord]:
    """A large problem keeps only the columns that the result can come to need."""
    pairs = tuple(_chains(problem, pair, standing) for pair, standing in enumerate(standings))
    likely = [Models.from_flags(each.posterior.inclusion[None] > 0.5) for each in pairs]
    used = [models for each in pairs for models in (each.draws, each.top.models)] + likely
    terms = np.unique(np.concatenate([models.terms for models in used]))
    weighed = sum(standing.weighed for standing in standings)
    return problem.keeping(columns_of(problem, terms)), SampleRecord(CHAINS, weighed, pairs)


def _chains(problem: Problem, pair: int, standing: Standing) -> Chains:
    pool, known, marginal = standing.pool, standing.plan.known, marginal_likelihood_of(problem)
    affordable = _OPENING_SECONDS / marginal.survey_seconds(known.models[:1])
    known = with_neighbours(problem, pair, known, int(np.clip(affordable, 4, 32)))
    least = float(np.logaddexp.reduce(known.score))
    # With no estimate, the error is how far above its lower bound the normaliser must be.
    log_normalizer, error = least, math.log(CHAINS * pool.scans)
    if normalizer.is_found(pool.bridge):
        log_normalizer, error = normalizer.estimate(pool.bridge)
    # What no scan met may still hold about one scan's share.
    unseen = 1 / (CHAINS * pool.scans)
    inclusion = pool.inclusion.mean(axis=0, dtype=float).clip(0, 1)
    least_error = inclusion * max(unseen, float(np.finfo(pool.inclusion.dtype).eps))
    of_prior = problem.pairs[pair][1].errors
    posterior = Posterior(
        log_normalizer=max(log_normalizer, least),
        inclusion=inclusion,
        dimension=pool.sizes.mean(axis=0),
        saturated=float(pool.saturated.mean()),
        omitted_mass_bound=0.0,
        omitted_score=np.inf,
        errors=Errors(
            math.hypot(max(error, unseen), of_prior.log_normalizer if of_prior else 0),
            np.maximum(errors(pool.inclusion), least_error),
            np.maximum(errors(pool.sizes), unseen),
            standing.doubt,
        ),
    )
    chain = np.arange(len(pool.draws)) * CHAINS // len(pool.draws)
    top = as_list(problem, known)[: problem.top]
    averages = marginal.average_draws(pair, pool.draws, chain, posterior, top)
    return Chains(posterior, top, pool.draws, averages)
