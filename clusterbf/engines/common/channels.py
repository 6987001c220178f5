"""Which pairs of priors can share their sums over models.

A model prior has the form

    log P(γ) = a(|γ|) + Σ_{j ∈ γ} o_j,

with a term for the model's size and the *prior log odds* o_j of its terms. An enumeration sums
B(γ)·exp(Σ o_j) over the models of each size, and applies a(·) last. So the sums depend only on the
prior on coefficients and on o, which together are a *channel*.

A dilution prior has no closed form for its normalising constant, so it is summed in the same pass,
in further channels whose Bayes factors are 1. They come last, and belong to no pair. A run with a
tolerance has none, as their sums would lack the pruned models.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clusterbf._util.caching import weak_cache
from clusterbf.posterior.records import SizeSums
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.dilution import PriorSums
from clusterbf.problem.problem import Problem


class Channels(NamedTuple):
    """The channels of a run.

    priors    (channels) the prior on coefficients
    log_odds  (channels, p) the terms' prior log odds
    of_pair   (pairs) the channel of each pair of priors
    """

    priors: tuple[Prior, ...]
    log_odds: np.ndarray
    of_pair: np.ndarray


@weak_cache
def channels_of(problem: Problem) -> Channels:
    log_odds = [tuple(model_prior.log_odds.tolist()) for model_prior in problem.model_priors]
    distinct = list(dict.fromkeys(log_odds))
    first = len(distinct) * np.arange(len(problem.priors))
    priors = list(problem.priors)
    if problem.dilution and not (problem.dilution.normalised or problem.tolerance):
        priors.append(Prior("", "flat", {}, problem.regression.n, problem.regression.k0))
    return Channels(
        tuple(prior for prior in priors for _ in distinct),
        np.array(distinct * len(priors)),
        np.add.outer(first, [distinct.index(each) for each in log_odds]).ravel(),
    )


def seconds_per_model(problem: Problem, by_table: float, by_window: float) -> float:
    """The nominal cost of a model's weights in all channels, from that of each way to get one."""
    priors, log_odds, _ = channels_of(problem)
    always = problem.exact_averages or problem.dilution
    return sum(
        by_table if always or odds.any() or prior.uses_effective_size else by_window
        for prior, odds in zip(priors, log_odds, strict=True)
    )


def normalise_dilution(problem: Problem, sums: SizeSums) -> tuple[Problem, SizeSums, np.ndarray]:
    """Normalises diluted model priors by the sums of their own channels, if there are any.

    Returns the problem with those priors, the sums of the other channels, and (pairs) what the
    normalisation adds to log P(model).
    """
    if not problem.dilution:
        return problem, sums, np.zeros(len(problem.pairs))
    log_odds, first = channels_of(problem).log_odds, int(sums.channel.max()) + 1
    prior_sums = []
    for row in range(first, len(log_odds)):
        with np.errstate(divide="ignore"):
            log_total = sums.scale[row] + np.log(sums.total[row])
        unit = np.where(sums.total[row] > 0, sums.total[row], 1)[:, None]
        prior_sums.append(PriorSums(log_odds[row], log_total, sums.inclusion[row] / unit))
    by_channel = "scale", "total", "saturated", "inclusion", "omitted", "omitted_best"
    kept = replace(sums, **{name: getattr(sums, name)[:first] for name in by_channel})
    problem, shift = problem.normalised(prior_sums)
    return problem, kept, shift
