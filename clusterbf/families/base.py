"""The interface of a family: a distribution for the response, with its prior on the coefficients.

Nothing outside a family's folder asks which family it is. A family supplies four things:

- a `ResponseReader`, which turns the formula's left side into numbers;
- a `WorkingProblem`, with the `Likelihood` that a Problem keeps;
- a `MarginalLikelihood`, which gives the engines each model's Bayes factor;
- `Answers`, the posterior and predictive distributions that a Result reports.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from clusterbf._util.hdf import Nested
from clusterbf.design.design import Design
from clusterbf.design.formula.response import ResponseReader
from clusterbf.families.marginal import MarginalLikelihood
from clusterbf.options import Settings
from clusterbf.posterior.estimate import DrawnAverages
from clusterbf.posterior.view import Answers, View
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.likelihood import Likelihood, WorkingProblem
from clusterbf.problem.problem import Problem
from clusterbf.problem.reduction import Reduced


class Family(Protocol):
    """A family holds no data. A subclass overrides the defaults that don't fit."""

    name: str

    def response_reader(self) -> ResponseReader:
        return ResponseReader()

    def working_problem(
        self, design: Design, settings: Settings, reduce: Callable[[Design], Reduced]
    ) -> WorkingProblem:
        """`reduce` takes a design to its triangle. Raises an InputError for unsuited settings."""

    def check_priors(self, priors: Sequence[Prior]) -> None:
        """Raises an InputError for a prior on the coefficients that has no meaning here."""
        return

    def check_comparable(self) -> None:
        """Raises an InputError if Bayes factors from separate analyses can't be compared."""
        return

    def marginal_likelihood(self, problem: Problem) -> MarginalLikelihood: ...

    def answers(self, view: View) -> Answers: ...

    def unpack_likelihood(self, stored: Nested) -> Likelihood:
        """The inverse of `Likelihood.pack`."""

    def pack_averages(self, averages: DrawnAverages) -> Nested:
        """What the family's averages hold beyond the common fields."""
        return {}

    def unpack_averages(self, stored: Nested, common: DrawnAverages) -> DrawnAverages:
        """The inverse of `pack_averages`."""
        return common
