"""A family from outside the package: y ~ N(α + Xβ, 1), with a g-prior on β at g = n.

With SSR the sum of squares that a model of rank k explains,

    log B = SSR/2 · g/(1 + g) − k/2 · log(1 + g).

Given the model, β ~ N(t β̂, t (XᵀX)⁻¹) with t = g/(1 + g). One family here states only the first
formula, and the other both.
"""

from dataclasses import dataclass

import numpy as np

from clusterbf.families.base import Family
from clusterbf.families.marginal import Evidence, MarginalLikelihood, MarginalWithMoments
from clusterbf.families.registry import register
from clusterbf.posterior.moments import ModelMoments, Shrinkage
from clusterbf.problem.least_squares import fit_models, ranks_and_ratios
from clusterbf.problem.likelihood import Likelihood, WorkingProblem

NAME, WITHOUT_MOMENTS = "known-variance", "known-variance-bare"


@dataclass(frozen=True)
class UnitVariance(Likelihood):
    family: str = NAME


class Marginal(MarginalLikelihood):
    def fit(self, prior, models):
        regression = self.problem.regression
        rank, q = ranks_and_ratios(list(fit_models(self.problem, models)))
        g, explained = regression.n, (1 - q) * regression.lengths[-1] ** 2
        return Evidence(explained / 2 * g / (1 + g) - rank / 2 * np.log1p(g), np.nan * q, rank)

    def fit_seconds(self, columns):
        return np.full(np.shape(columns), 1e-4)


class MarginalAndMoments(Marginal, MarginalWithMoments):
    def moments(self, prior, models, exact=False):
        """The response has unit length here, so its noise has the variance 1/SSE0."""
        regression, ones = self.problem.regression, np.ones(len(models))
        t, noise = regression.n / (1 + regression.n), ones / regression.lengths[-1] ** 2
        fits, log_b = list(fit_models(self.problem, models)), self.fit(prior, models)[0]
        return ModelMoments(
            self.problem, models, fits, Shrinkage(t * ones, 0 * ones, t * noise, noise), log_b
        )


@dataclass
class KnownVariance(Family):
    name: str
    marginal: type

    def working_problem(self, design, settings, reduce):
        return WorkingProblem(reduce(design), UnitVariance(self.name))

    def marginal_likelihood(self, problem):
        return self.marginal(problem)

    def unpack_likelihood(self, stored):
        return UnitVariance(self.name)


register(KnownVariance(NAME, MarginalAndMoments))
register(KnownVariance(WITHOUT_MOMENTS, Marginal))
