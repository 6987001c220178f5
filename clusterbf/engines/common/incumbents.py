"""What some models that have been fitted tell of the sums over all: lower bounds."""

from typing import NamedTuple

import numpy as np

from clusterbf.engines.common.channels import channels_of
from clusterbf.models import Models
from clusterbf.problem.problem import Problem


class Fitted(NamedTuple):
    """Distinct, allowed models, with their k and Q."""

    models: Models
    rank: np.ndarray
    q: np.ndarray


def log_weights(problem: Problem, fitted: Fitted) -> np.ndarray:
    """By channel and model, log B + tilt and dilution, less what rounding may have added."""
    models, rank, q = fitted
    fits = rank, np.minimum(q + 1e-13 * np.sqrt(q), 1), problem.effective_size(models)
    priors, tilts, _ = channels_of(problem)
    distinct = {prior.name: prior for prior in priors}
    logs = {name: prior.log_bayes_factor(*fits) for name, prior in distinct.items()}
    weights = np.array([logs[a.name] + models.sum(b) for a, b in zip(priors, tilts, strict=True)])
    return weights + problem.dilution.log_factor(models) if problem.dilution else weights


def scores(problem: Problem, fitted: Fitted) -> np.ndarray:
    """Likewise by pair and model, log B + log P(model)."""
    by_size = np.array([other.by_size for _, other in problem.pairs])[:, fitted.models.sizes]
    return np.asarray(log_weights(problem, fitted)[channels_of(problem).of_pair] + by_size)


def least_log_normalizers(problem: Problem, fitted: Fitted) -> np.ndarray:
    return np.asarray(np.logaddexp.reduce(scores(problem, fitted), axis=1))
