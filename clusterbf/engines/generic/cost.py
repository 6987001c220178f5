"""The nominal cost of fitting every model."""

import math

import numpy as np

from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.problem.problem import Problem


def nominal_seconds(problem: Problem) -> float:
    logs = problem.space.log_counts
    if logs.max() > math.log(1e290):
        return math.inf
    each = marginal_likelihood_of(problem).fit_seconds(np.arange(len(logs)) * problem.widths.mean())
    return float(np.exp(logs) @ each) * len(problem.priors)
