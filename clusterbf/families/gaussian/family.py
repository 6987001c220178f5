"""The normal linear model, y ~ N(X0·α + X·β, σ²), with a mixture of g-priors on β."""

from collections.abc import Callable
from dataclasses import dataclass

from clusterbf._util.hdf import Nested
from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.families.base import Family
from clusterbf.families.gaussian.marginal import GaussianMarginal
from clusterbf.families.gaussian.posterior import GaussianPosterior
from clusterbf.families.gaussian.vcov.diagnostic import finding
from clusterbf.families.gaussian.vcov.jackknife import Jackknife
from clusterbf.families.gaussian.vcov.likelihood import JackknifeLikelihood, jackknife_problem
from clusterbf.options import Settings
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.priors.names import parse_prior
from clusterbf.problem.likelihood import Likelihood, WorkingProblem
from clusterbf.problem.problem import Problem
from clusterbf.problem.reduction import Reduction
from clusterbf.problem.regression import Regression
from clusterbf.problem.summary_statistics import SummaryLikelihood


@dataclass(frozen=True)
class GaussianLikelihood(Likelihood):
    """Under independent errors, for which the Problem's Regression is a sufficient statistic."""

    family = "gaussian"
    least_squares = True
    description = ""
    vcov = "iid"

    warning: str = ""

    def pack(self) -> Nested:
        return {"warning": self.warning} if self.warning else {}


class Gaussian(Family):
    name, needs_rows = "gaussian", False
    takes_vcov = True

    def working_problem(
        self, design: Design, settings: Settings, reduce: Callable[[Design], Reduction]
    ) -> WorkingProblem:
        reduced = reduce(design)
        if settings.vcov and settings.vcov != "iid":
            return jackknife_problem(design, reduced, settings.vcov)
        warning = "" if settings.vcov else _check_errors(design, reduced.regression, settings)
        return WorkingProblem(reduced, GaussianLikelihood(warning), identity=())

    def marginal_likelihood(self, problem: Problem) -> GaussianMarginal:
        return GaussianMarginal(problem)

    def conditional_posterior(self, view: ModelPosterior) -> GaussianPosterior:
        return GaussianPosterior(view)

    def unpack_likelihood(self, stored: Nested) -> Likelihood:
        if "vcov" in stored:
            return JackknifeLikelihood.unpack(stored)
        if "summary" in stored:
            return SummaryLikelihood.unpack(stored)
        return GaussianLikelihood(stored.get("warning", ""))


def _check_errors(design: Design, regression: Regression, settings: Settings) -> str:
    """The warning of heteroskedastic errors, if any. Clustered ones raise an InputError."""
    absorbed = design.coding.absorbed
    found = finding(Jackknife(design, regression, design.levels[0] if absorbed else None))
    if found is None:
        return ""
    sizes = regression.n, regression.k0, len(regression.kept)
    if any(parse_prior(name, *sizes).uses_effective_size for name in settings.prior):
        return ""
    effect = (
        f"multiplies the variance of the coefficient of {found.column} by {found.ratio:,.1f}, "
        "which is beyond chance (p < 0.001)"
    )
    if not absorbed:
        return (
            f"HETEROSKEDASTIC. Allowing for unequal error variances {effect}, so the evidence may "
            "be overstated. Use --vcov hetero, or --vcov iid to keep equal variances."
        )
    factor = absorbed.names[0]
    column = factor if len(absorbed.factors[0]) == 1 else "COLUMN"
    raise InputError(
        f"Clustering the errors by {factor} {effect}. Taking them as independent would overstate "
        f'the evidence. Give --vcov "cluster({column})", or --vcov iid to do so anyway.'
    )


GAUSSIAN = Gaussian()
