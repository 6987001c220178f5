"""Generalised linear models with a canonical link, and their quasi-likelihood forms."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.design.design import Design
from clusterbf.design.response import ResponseReader
from clusterbf.errors import InputError
from clusterbf.families.base import Family
from clusterbf.families.glm import storage
from clusterbf.families.glm.posterior.conditional import GlmPosterior
from clusterbf.families.glm.posterior.from_draws import PosteriorFromDraws
from clusterbf.families.glm.posterior.sample import PosteriorSample
from clusterbf.families.glm.problem.distributions import SPECIFICATIONS
from clusterbf.families.glm.problem.likelihood import GlmLikelihood
from clusterbf.families.glm.problem.working import working_problem
from clusterbf.families.glm.response import response_reader
from clusterbf.families.glm.version2.conditional import PosteriorFromNormals
from clusterbf.families.glm.version2.mixture import NormalMixture
from clusterbf.families.glm.version2.storage import pack_mixture, unpack_mixture
from clusterbf.families.marginal import MarginalLikelihood
from clusterbf.options import Settings
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.records import DrawnAverages
from clusterbf.problem.likelihood import WorkingProblem
from clusterbf.problem.problem import Problem
from clusterbf.problem.reduction import Reduction


@dataclass
class Glm(Family):
    """Also the base of any other family whose likelihood is a function of a linear predictor."""

    name: str

    instead_of_absorb = (
        "put a factor with up to some hundreds of levels in every model, as in --always "
        '"factor(region)".'
    )

    def response_reader(self) -> ResponseReader:
        return response_reader(self.name)

    def working_problem(
        self, design: Design, settings: Settings, reduce: Callable[[Design], Reduction]
    ) -> WorkingProblem:
        if design.levels:
            advice = f"Under --family {self.name}, {self.instead_of_absorb}"
            raise InputError(f"--absorb is for linear models. {advice}")
        if settings.dilution:
            raise InputError(
                "--dilution is for linear models. --exclusive keeps near-duplicates apart in any."
            )
        identity = self.name, "null-information g-prior", settings.average is not False
        return self.at_null_model(design, reduce)._replace(identity=identity)

    def at_null_model(
        self, design: Design, reduce: Callable[[Design], Reduction]
    ) -> WorkingProblem:
        """Fits the null model, and reduces the design under its information."""
        return working_problem(design, self.name, reduce)

    def check_comparable(self) -> None:
        if self.name.startswith("quasi"):
            raise InputError(
                f"Models of the family {self.name} must share one dispersion. Fit all their terms "
                "in one run, and compare its probability(terms)."
            )

    @property
    def kernel(self) -> ModuleType:
        """The `kernel.py` of the family's folder. It imports numba, which results don't need."""
        return import_module("..kernel", type(self).__module__)

    def compile(self, say: Say) -> None:
        from clusterbf.kernel.common.loading import load_kernel

        if hasattr(self.kernel, "ENTRIES"):
            load_kernel(self.kernel, say)

    def marginal_likelihood(self, problem: Problem) -> MarginalLikelihood:
        from clusterbf.families.glm.fitting.marginal import LaplaceMarginal

        return LaplaceMarginal(problem, self.kernel)

    def conditional_posterior(self, view: ModelPosterior) -> GlmPosterior:
        by_normals = isinstance(view.estimate.averages(0), NormalMixture)
        kind = PosteriorFromNormals if by_normals else PosteriorFromDraws
        return kind(view)

    def unpack_likelihood(self, stored: Nested) -> GlmLikelihood:
        return GlmLikelihood.unpack(stored, SPECIFICATIONS[self.name])

    def pack_averages(self, averages: DrawnAverages) -> Nested:
        if isinstance(averages, NormalMixture):
            return pack_mixture(averages)
        assert isinstance(averages, PosteriorSample)
        return storage.pack_posterior_sample(averages)

    def unpack_averages(self, stored: Nested, common: DrawnAverages) -> DrawnAverages:
        unpack = storage.unpack_posterior_sample if "joint" in stored else unpack_mixture
        return unpack(stored, common)


BINOMIAL, POISSON = Glm("binomial"), Glm("poisson")
QUASIBINOMIAL, QUASIPOISSON = Glm("quasibinomial"), Glm("quasipoisson")
