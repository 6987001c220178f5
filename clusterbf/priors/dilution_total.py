"""Normalises a dilution prior: P(γ) = P₀(γ)·det(R_γ)^power / T.

The total T = Σ P₀(γ)·det(R_γ)^power runs over all the allowed models, and has no closed form. It
comes from the first of these that applies:

1. the sums that an enumeration made in its own pass;
2. a list of all the models, if they are few;
3. sequential Monte Carlo (`dilution_smc`), with standard errors.

T cancels from posterior probabilities. It enters the normalising constant, and the prior
probabilities of terms and sizes.
"""

from dataclasses import replace

import numpy as np

from clusterbf.errors import InputError
from clusterbf.priors.dilution import Dilution, PriorSums
from clusterbf.priors.dilution_smc import estimate_masses
from clusterbf.priors.listing import models_by_size
from clusterbf.priors.models import ModelPrior, PriorErrors
from clusterbf.priors.space import ModelSpace
from clusterbf.priors.syntax import shortened

MAX_LISTED_MODELS = 2**16


def normalise_diluted(
    prior: ModelPrior,
    dilution: Dilution,
    space: ModelSpace,
    seed: int,
    max_listed: int = MAX_LISTED_MODELS,
) -> tuple[ModelPrior, float]:
    """The diluted prior and log T, where `prior` is P₀."""
    sums = _exact_sums(prior, dilution, space, max_listed)
    # These have a row for each independent estimate, or one row if they are exact.
    if sums is None:
        log_sizes, log_terms = estimate_masses(prior, dilution, space, np.random.default_rng(seed))
    else:
        log_sizes = (prior.by_size + sums.log_total)[None]
    log_total = float(np.logaddexp.reduce(log_sizes, axis=None) - np.log(len(log_sizes)))
    if log_total == -np.inf:
        raise InputError(
            f"Under --dilution, the model prior {shortened(prior.name)} leaves no model any "
            "probability: all those of its sizes have dependent columns."
        )
    sizes = np.exp(log_sizes - log_total)
    terms = np.exp(log_terms - log_total) if sums is None else sizes @ sums.inclusion
    diluted = replace(
        prior,
        by_size=prior.by_size - log_total,
        inclusion=np.minimum(terms.mean(axis=0), 1),
        dimension=sizes.mean(axis=0),
        dilution=dilution,
        errors=_standard_errors(sizes, terms) if sums is None else None,
    )
    return diluted, log_total


def _exact_sums(
    prior: ModelPrior, dilution: Dilution, space: ModelSpace, max_listed: int
) -> PriorSums | None:
    """The sums for the prior's log odds, or None if they must be estimated."""
    for sums in dilution.sums:
        if np.array_equal(sums.log_odds, prior.log_odds):
            return sums
    if dilution.columns.held is not None:
        raise InputError(
            f"This result lacks the columns that it takes to dilute the model prior "
            f"{shortened(prior.name)}. Add it with --model-prior (model_prior= in Python) and run "
            "again."
        )
    return _sums_by_listing(prior.log_odds, dilution, space) if space.count <= max_listed else None


def _standard_errors(sizes: np.ndarray, terms: np.ndarray) -> PriorErrors:
    """By the delta method for ratios, from independent estimates whose totals have the mean 1."""
    totals = sizes.sum(axis=1, keepdims=True)
    residuals = totals, terms - totals * terms.mean(axis=0), sizes - totals * sizes.mean(axis=0)
    of_total, *others = (each.std(axis=0, ddof=1) / len(each) ** 0.5 for each in residuals)
    return PriorErrors(float(of_total[0]), *others)


def _sums_by_listing(log_odds: np.ndarray, dilution: Dilution, space: ModelSpace) -> PriorSums:
    log_total = np.full(space.max_size + 1, -np.inf)
    inclusion = np.zeros((len(log_total), space.p))
    for size, models in enumerate(models_by_size(space)):
        if not len(models):
            break
        logs = models.sum(log_odds) + dilution.log_factor(models)
        log_total[size] = np.logaddexp.reduce(logs)
        if size and log_total[size] > -np.inf:
            shares = np.repeat(np.exp(logs - log_total[size]), size)
            inclusion[size] = np.bincount(models.positions.ravel(), shares, space.p)
    return PriorSums(log_odds, log_total, inclusion)
