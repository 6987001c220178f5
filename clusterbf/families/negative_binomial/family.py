"""The negative binomial family."""

from collections.abc import Callable

from clusterbf._util.hdf import Nested
from clusterbf.design.design import Design
from clusterbf.families.glm.family import Glm
from clusterbf.families.glm.problem.distributions import SPECIFICATIONS
from clusterbf.families.negative_binomial.likelihood import NegativeBinomialLikelihood
from clusterbf.families.negative_binomial.posterior import NegativeBinomialPosterior
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.problem.likelihood import WorkingProblem
from clusterbf.problem.reduction import Reduction


class NegativeBinomial(Glm):
    """What imports numba is imported only when there is something to fit."""

    def at_null_model(
        self, design: Design, reduce: Callable[[Design], Reduction]
    ) -> WorkingProblem:
        from clusterbf.families.negative_binomial.null_model import working_problem

        return working_problem(design, reduce)

    def conditional_posterior(self, view: ModelPosterior) -> NegativeBinomialPosterior:
        return NegativeBinomialPosterior(view)

    def unpack_likelihood(self, stored: Nested) -> NegativeBinomialLikelihood:
        return NegativeBinomialLikelihood.unpack(stored, SPECIFICATIONS["poisson"])


NEGATIVE_BINOMIAL = NegativeBinomial("negative-binomial")
