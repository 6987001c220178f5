"""An Estimate with independent draws from an exact result, and errors of a chosen size."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.posterior.averaging.averages import average_draws
from clusterbf.posterior.estimate import Estimate
from clusterbf.posterior.records import DrawnAverages, Errors, Posterior
from clusterbf.result import Result

GROUPS = 64


def quick(cases, *chosen):
    """Parameters for a sweep in which only the chosen cases are not marked slow."""
    return [
        case if case in chosen else pytest.param(case, marks=pytest.mark.slow) for case in cases
    ]


def averages_of(exact, seed=0, count=4096, posterior=None, top=None, groups=GROUPS):
    rng, view = np.random.default_rng(seed), exact.view
    drawn = exact.estimate.draw_models(0, count, rng, 1)
    groups = np.arange(count) % groups
    posterior = posterior or view.posterior
    best = None if top is None else view.top[:top]
    neighbours = marginal_likelihood_of(exact.problem).neighbours(0)
    return average_draws(neighbours, drawn, groups, posterior, rng, best)


@dataclass(frozen=True)
class Drawing:
    exact: Estimate
    shown: Posterior
    drawn: DrawnAverages

    def __getattr__(self, name):
        return getattr(self.exact, name)

    def posterior(self, prior, model_prior):
        return self.shown

    def averages(self, pair):
        return self.drawn


def as_if_sampled(exact, se=0.0007, doubt="", seed=0, count=4096):
    true = exact.view.posterior
    spread = 4 * se * true.inclusion * (1 - true.inclusion)
    noise = spread * np.random.default_rng([seed, 1]).normal(size=len(spread))
    errors = Errors(3 * se, spread, np.full_like(true.dimension, se), doubt)
    posterior = replace(true, inclusion=np.clip(true.inclusion + noise, 0, 1), errors=errors)
    problem = replace(exact.problem, method="sample", precision=0.001)
    averages = averages_of(exact, seed, count, posterior)
    return Result(problem, Drawing(exact.estimate, posterior, averages))


def from_draws(exact, seed=0, count=16384, top=1000):
    """As an exact run has it, with no averaging in the pass."""
    averages = averages_of(exact, seed, count, top=top)
    return Result(exact.problem, Drawing(exact.estimate, exact.view.posterior, averages))
