"""A family from outside the package: y ~ N(α + Xβ, 1), with a g-prior on β at g = n.

With SSR the sum of squares that a model of rank k explains,

    log B = SSR/2 · g/(1 + g) − k/2 · log(1 + g).
"""

from dataclasses import dataclass

import numpy as np

from clusterbf.families.base import Family
from clusterbf.families.marginal import Evidence, MarginalLikelihood
from clusterbf.families.registry import register
from clusterbf.problem.least_squares import fit_models, ranks_and_ratios
from clusterbf.problem.likelihood import Likelihood, WorkingProblem

NAME = "known-variance"


@dataclass(frozen=True)
class UnitVariance(Likelihood):
    family = NAME


class Marginal(MarginalLikelihood):
    def fit(self, prior, models):
        regression = self.problem.regression
        rank, q = ranks_and_ratios(list(fit_models(self.problem, models)))
        g, explained = regression.n, (1 - q) * regression.lengths[-1] ** 2
        return Evidence(explained / 2 * g / (1 + g) - rank / 2 * np.log1p(g), np.nan * q, rank)

    def fit_seconds(self, columns):
        return np.full(np.shape(columns), 1e-4)


class KnownVariance(Family):
    name = NAME

    def working_problem(self, design, settings, reduce):
        return WorkingProblem(reduce(design), UnitVariance(), identity=(NAME,))

    def marginal_likelihood(self, problem):
        return Marginal(problem)

    def answers(self, view):
        return None

    def unpack_likelihood(self, stored):
        return UnitVariance()


register(KnownVariance())
