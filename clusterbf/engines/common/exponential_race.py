"""Samples from the posterior over models, made within an enumeration by an exponential race.

Every model γ gets an arrival time that is exponential with the rate w(γ) = B(γ)·P(γ). The score
−log(time) is then log w plus Gumbel noise, so the earliest arrivals are a top K, and chunks merge
them as they merge the best models. The normalising constant need not be known.

- *With replacement*, each model sends a whole Poisson process of arrivals. The M earliest are M
  independent draws from the posterior, in a random order.
- *Without replacement* (Gumbel top-k), each model arrives once. Given the time T of arrival M + 1,
  a model is among the first M with the probability q = 1 − exp(−wT), which is 1 for the heaviest.
"""

from dataclasses import replace

import numpy as np

from clusterbf._util.messages import say
from clusterbf.engines.common.partial import ScoredModels
from clusterbf.errors import RunError
from clusterbf.models import Models
from clusterbf.posterior.sample import ModelSample, horvitz_thompson
from clusterbf.priors.models import ModelPrior

DRAWS = 32_768
"""The draws that a run keeps for each pair of priors, where coefficients may come from them."""
_ANNOUNCED_SECONDS = 90


def deadline_score(log_mass: np.ndarray, count: int) -> np.ndarray:
    """The score by which models of this total weight have all but surely sent `count` arrivals.

    The number of arrivals is Poisson, and its mean is then ten standard deviations above `count`.
    """
    return np.asarray(log_mass - np.log(count + 10 * np.sqrt(count) + 50))


def independent_draws(arrivals: ScoredModels, count: int) -> Models:
    """The draws of one pair, from a race with replacement. It must have made `count` of them."""
    if len(arrivals.pair) != count:
        raise inconsistent_weights()
    return arrivals.models


def weighted_sample(
    arrivals: ScoredModels, count: int, model_prior: ModelPrior, log_normalizer: float
) -> ModelSample:
    """The sample of one pair, from a race without replacement that kept up to `count` arrivals.

    The last of a full count is left out, as its time is the others' deadline T. The others get
    Horvitz-Thompson weights.
    """
    models, log_b = arrivals.models, arrivals.log_bayes_factor
    kept = min(count - 1, len(models))
    log_weight = (log_b + model_prior.log_probability(models))[:kept]
    log_rate = log_weight - (arrivals.score[kept] if kept < len(models) else -np.inf)
    p = len(model_prior.log_odds)
    sample = horvitz_thompson(models[:kept], log_weight - log_normalizer, log_rate, p)
    return replace(sample, log_bayes_factor=log_b[:kept])


def announce_redraw(seconds: float, count: int) -> None:
    """Tells the user if further draws need a long enumeration."""
    if seconds > _ANNOUNCED_SECONDS:
        say(
            f"{count:,} new draws mean going through the models again, for about "
            f"{seconds / 60:,.0f} minutes of one core's time. Predictions without intervals need "
            "no draws."
        )


def inconsistent_weights() -> RunError:
    return RunError(
        "The models' posterior weights don't add up to what was found before, so draws would be "
        "wrong, and none were made. Run the analysis again."
    )
