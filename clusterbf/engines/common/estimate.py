"""The posterior after an enumeration: from the sums by size to probabilities.

With S(s) a channel's total weight at size s, S_j(s) the part of it in models with term j, and a(s)
the model prior's log probability for a model of that size,

    Z = Σ_s exp a(s)·S(s),    P(j is in) = Σ_s exp a(s)·S_j(s)/Z.

So a stored result can answer for any other model prior with the same prior log odds.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from clusterbf.engines.common.partial import relative
from clusterbf.engines.common.top import as_list, rescored
from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.posterior.records import (
    Averages,
    DrawnAverages,
    EnumerationRecord,
    Errors,
    Posterior,
    Ranking,
    SizeSums,
)
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class EnumerationEstimate(ABC):
    """The `Estimate` of an exact run. A subclass adds how to make further draws."""

    problem: Problem
    record: EnumerationRecord

    @property
    def evaluated(self) -> np.ndarray:
        return self.record.sums.evaluated

    def posterior(self, prior: Prior, model_prior: ModelPrior) -> Posterior:
        return posterior(self.record.sums, self._channel(prior, model_prior), model_prior)

    def top(self, prior: Prior, model_prior: ModelPrior) -> Ranking:
        pair = self.problem.position(prior, model_prior)
        if pair is not None:
            return as_list(self.problem, self.record.top[pair])
        return rescored(self.problem, self.record, self._channel(prior, model_prior), model_prior)

    def averages(self, pair: int) -> Averages | DrawnAverages:
        return self.record.averages[pair]

    def kept_draws(self, pair: int) -> Models:
        return self.record.draws[pair]

    @abstractmethod
    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models: ...

    def _channel(self, prior: Prior, model_prior: ModelPrior) -> int:
        """The channel whose sums serve these priors. Raises an InputError if there is none."""
        for (own, other), channel in zip(self.problem.pairs, self.record.sums.channel, strict=True):
            if own.name == prior.name and np.array_equal(other.log_odds, model_prior.log_odds):
                return int(channel)
        raise InputError(
            f"This run's sums can't serve the model prior {model_prior.name}: it weighs single "
            "terms differently from every model prior of the run. Add it with --model-prior "
            "(model_prior= in Python) and run again."
        )


def posteriors(problem: Problem, sums: SizeSums) -> list[Posterior]:
    """The posterior under each of the run's pairs of priors."""
    pairs = zip(sums.channel, problem.pairs, strict=True)
    return [posterior(sums, channel, model_prior) for channel, (_, model_prior) in pairs]


def posterior(sums: SizeSums, channel: int, model_prior: ModelPrior) -> Posterior:
    """Applies a model prior to the sums of a channel that has its prior log odds.

    If every size that the prior allows was pruned, the probabilities are zero and the bound is 1.
    """
    logs = np.where(sums.total[channel] > 0, sums.scale[channel] + model_prior.by_size, -np.inf)
    unit = relative(logs, logs.max())
    omitted = np.logaddexp.reduce(sums.omitted[channel] + model_prior.by_size)
    mass = unit * sums.total[channel]
    whole = mass.sum() or 1.0
    log_normalizer = logs.max() + np.log(whole)
    errors = None
    if model_prior.errors:
        errors = Errors(model_prior.errors.log_normalizer, 0 * model_prior.log_odds, 0 * mass, "")
    return Posterior(
        log_normalizer=float(log_normalizer),
        inclusion=np.minimum(unit @ sums.inclusion[channel] / whole, 1),
        dimension=mass / whole,
        saturated=float(unit @ sums.saturated[channel] / whole),
        omitted_mass_bound=float(np.exp(omitted - np.logaddexp(omitted, log_normalizer))),
        omitted_score=float((sums.omitted_best[channel] + model_prior.by_size).max()),
        errors=errors,
    )
