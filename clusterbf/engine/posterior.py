"""From the sums by size to probabilities."""

from dataclasses import dataclass

import numpy as np

from clusterbf.engine.partial import Partial, relative
from clusterbf.priors.models import ModelPrior


@dataclass(frozen=True)
class Posterior:
    """The probabilities under one pair of priors.

    `saturated` is the probability of the saturated models. With Z the weight that was summed and U
    the bound on what was skipped, no probability is wrong by more than `omitted_mass_bound` =
    U/(Z + U). No skipped model has a score, log B + log P(model), above `omitted_score`.
    """

    log_normalizer: float
    inclusion: np.ndarray
    dimension: np.ndarray
    saturated: float
    omitted_mass_bound: float
    omitted_score: float


def posterior(total: Partial, channel: int, model_prior: ModelPrior) -> Posterior:
    """Applies a model prior to the sums of a channel that has its tilt.

    If the prior's sizes were all skipped, the probabilities are zero and the bound is 1.
    """
    logs = np.where(total.total[channel] > 0, total.scale[channel] + model_prior.by_size, -np.inf)
    unit = relative(logs, logs.max())
    omitted = np.logaddexp.reduce(total.omitted[channel] + model_prior.by_size)
    mass = unit * total.total[channel]
    whole = mass.sum() or 1.0
    log_normalizer = logs.max() + np.log(whole)
    return Posterior(
        log_normalizer=float(log_normalizer),
        inclusion=np.minimum(unit @ total.inclusion[channel] / whole, 1),
        dimension=mass / whole,
        saturated=float(unit @ total.saturated[channel] / whole),
        omitted_mass_bound=float(np.exp(omitted - np.logaddexp(omitted, log_normalizer))),
        omitted_score=float((total.omitted_best[channel] + model_prior.by_size).max()),
    )
