"""The normal linear model, y ~ N(X0·α + X·β, σ²), with a mixture of g-priors on β."""

from collections.abc import Callable
from dataclasses import dataclass

from clusterbf._util.hdf import Nested
from clusterbf.design.design import Design
from clusterbf.families.base import Family
from clusterbf.families.gaussian.marginal import GaussianMarginal
from clusterbf.families.gaussian.posterior import GaussianPosterior
from clusterbf.options import Settings
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.problem.likelihood import Likelihood, WorkingProblem
from clusterbf.problem.problem import Problem
from clusterbf.problem.reduction import Reduction


@dataclass(frozen=True)
class GaussianLikelihood(Likelihood):
    """It holds nothing, since the Problem's Regression is a sufficient statistic."""

    family = "gaussian"
    least_squares = True
    description = ""

    def pack(self) -> Nested:
        return {}


class Gaussian(Family):
    name, needs_rows = "gaussian", False

    def working_problem(
        self, design: Design, settings: Settings, reduce: Callable[[Design], Reduction]
    ) -> WorkingProblem:
        return WorkingProblem(reduce(design), GaussianLikelihood(), identity=())

    def marginal_likelihood(self, problem: Problem) -> GaussianMarginal:
        return GaussianMarginal(problem)

    def conditional_posterior(self, view: ModelPosterior) -> GaussianPosterior:
        return GaussianPosterior(view)

    def unpack_likelihood(self, stored: Nested) -> GaussianLikelihood:
        return GaussianLikelihood()


GAUSSIAN = Gaussian()
