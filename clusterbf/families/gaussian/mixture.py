"""The posterior mean in one model."""

import numpy as np

from clusterbf.families.gaussian.marginal import GaussianMarginal
from clusterbf.models import Models
from clusterbf.posterior.moments import MixedMoments
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem

_MOST_WORK = None


def of_one(problem: Problem, prior: Prior, model: Models) -> MixedMoments:
    return MixedMoments(GaussianMarginal(problem).moments(prior, model, exact=True), np.ones(1))
