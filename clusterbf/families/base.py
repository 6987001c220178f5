"""The interface of a family: a distribution for the response, with its prior on the coefficients.

Nothing outside a family's folder asks which family it is. A family supplies four things:

- a `ResponseReader`, which turns the formula's left side into numbers;
- a `WorkingProblem`, with the `Likelihood` that a Problem keeps;
- a `MarginalLikelihood`, which gives the engines each model's Bayes factor;
- a `ConditionalPosterior`, with the posterior and predictive distributions that a Result reports.

The first and the last have defaults. `tests/families/known_variance.py` is a whole small family.
"""

from collections.abc import Callable
from typing import Protocol

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.design.design import Design
from clusterbf.design.response import ResponseReader
from clusterbf.errors import InputError
from clusterbf.families.marginal import MarginalLikelihood
from clusterbf.options import Settings
from clusterbf.posterior.conditional import ConditionalPosterior
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.records import DrawnAverages
from clusterbf.problem.likelihood import Likelihood, WorkingProblem
from clusterbf.problem.problem import Problem
from clusterbf.problem.reduction import Reduction


class Family(Protocol):
    """A family holds no data. A subclass overrides the defaults that don't fit."""

    name: str
    needs_rows: bool = True
    """False if the likelihood depends on the data only through their cross-products."""
    takes_vcov: bool = False
    """Whether `working_problem` heeds `Settings.vcov`, and checks the errors if that is None."""

    def response_reader(self) -> ResponseReader:
        return ResponseReader()

    def compile(self, say: Say) -> None:
        """Compiles any kernels that `working_problem` needs, so that the user is told why."""
        return

    def working_problem(
        self, design: Design, settings: Settings, reduce: Callable[[Design], Reduction]
    ) -> WorkingProblem:
        """`reduce` takes a design to its QR factor. Unsuited settings raise an InputError."""

    def check_vcov(self, settings: Settings) -> None:
        """Raises an InputError for a --vcov that the family doesn't take."""
        if settings.vcov and not self.takes_vcov:
            raise InputError(
                f"--vcov is for linear models, and the family {self.name} doesn't take it. Leave "
                "it out, or fit a linear model."
            )

    def check_comparable(self) -> None:
        """Raises an InputError if Bayes factors from separate analyses can't be compared."""
        return

    def marginal_likelihood(self, problem: Problem) -> MarginalLikelihood: ...

    def conditional_posterior(self, view: ModelPosterior) -> ConditionalPosterior:
        return ConditionalPosterior(view)

    def unpack_likelihood(self, stored: Nested) -> Likelihood:
        """The inverse of `Likelihood.pack`."""

    def pack_averages(self, averages: DrawnAverages) -> Nested:
        """What the family's averages hold beyond the common fields."""
        return {}

    def unpack_averages(self, stored: Nested, common: DrawnAverages) -> DrawnAverages:
        """The inverse of `pack_averages`."""
        return common
