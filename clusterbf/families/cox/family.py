"""The Cox family: the hazard of row i at time t is λ₀(t) exp(xᵢᵀβ + offset), in its stratum."""

from collections.abc import Callable

from clusterbf._util.hdf import Nested
from clusterbf.design.design import Design
from clusterbf.families.cox.likelihood import CoxLikelihood
from clusterbf.families.cox.posterior import Baseline, CoxPosterior, CoxSample
from clusterbf.families.cox.response import SurvivalReader
from clusterbf.families.glm.family import Glm
from clusterbf.families.glm.problem.distributions import SPECIFICATIONS
from clusterbf.families.marginal import MarginalLikelihood
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.records import DrawnAverages
from clusterbf.problem.likelihood import WorkingProblem
from clusterbf.problem.problem import Problem
from clusterbf.problem.reduction import Reduction


class Cox(Glm):
    """What imports numba is imported only when there is something to fit."""

    instead_of_absorb = "give each level its own baseline hazard, with strata() in the formula."

    def response_reader(self) -> SurvivalReader:
        return SurvivalReader()

    def at_null_model(
        self, design: Design, reduce: Callable[[Design], Reduction]
    ) -> WorkingProblem:
        from clusterbf.families.cox.null_model import working_problem

        return working_problem(design, reduce)

    def marginal_likelihood(self, problem: Problem) -> MarginalLikelihood:
        from clusterbf.families.cox import baseline

        return baseline.CoxMarginal(problem, self.kernel)

    def conditional_posterior(self, view: ModelPosterior) -> CoxPosterior:
        return CoxPosterior(view)

    def unpack_likelihood(self, stored: Nested) -> CoxLikelihood:
        return CoxLikelihood.unpack(stored, SPECIFICATIONS["poisson"], cases=stored["cases"])

    def pack_averages(self, averages: DrawnAverages) -> Nested:
        assert isinstance(averages, CoxSample)
        return {**super().pack_averages(averages), "baseline": averages.baseline._asdict()}

    def unpack_averages(self, stored: Nested, common: DrawnAverages) -> CoxSample:
        sample = super().unpack_averages(stored, common)
        return CoxSample(**vars(sample), baseline=Baseline(**stored["baseline"]))


COX = Cox("cox")
