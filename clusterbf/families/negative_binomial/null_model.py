"""From a design with counts to its working Regression and its Likelihood.

The null model is fitted from the Poisson's, which also finds the rows that the `always` terms
predict perfectly. Its κ₀ sets the weights W₀ = μ/(1 + κ₀μ), which scale the g-prior.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clusterbf.design.design import Design
from clusterbf.families.glm.problem.columns import column_sds
from clusterbf.families.glm.problem.distributions import SPECIFICATIONS
from clusterbf.families.glm.problem.irls import fit_irls
from clusterbf.families.glm.problem.outcomes import Outcomes
from clusterbf.families.glm.problem.working import (
    fixed_basis,
    notes_on_rows,
    null_model,
    weighted_regression,
)
from clusterbf.families.negative_binomial import kernel
from clusterbf.families.negative_binomial.likelihood import CountRows, NegativeBinomialLikelihood
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.glm.arrays import as_vector
from clusterbf.problem.likelihood import WorkingProblem
from clusterbf.problem.reduction import Reduction


class ProfileLikelihood:
    """As a function of η = log(mean/`rows.mean`). `kappa` is the estimate at the last η."""

    def __init__(self, rows: CountRows) -> None:
        self.kappa, self._counts = rows.kappa, kernel.new_record(rows, 0)
        self._residual = as_vector(rows.count)

    def log_likelihood(self, eta: np.ndarray) -> float:
        evaluate = load_kernel(kernel).evaluate
        value, self.kappa = evaluate(self._counts, as_vector(eta), self._residual, self.kappa)
        return float(value)

    def derivatives(self, eta: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the information given κ, along the columns of `basis`."""
        self.log_likelihood(eta)
        residual, weight = (v.ravel()[: len(eta)] for v in (self._residual, self._counts.weight))
        return residual @ basis, basis.T * weight @ basis


def working_problem(design: Design, reduce: Callable[[Design], Reduction]) -> WorkingProblem:
    """Fits the null model, and reduces the design under its information."""
    every = Outcomes.of(design, SPECIFICATIONS["poisson"])
    used, null = null_model(design, every)
    outcomes = every.at(used)
    rows = CountRows(np.zeros((0, 0)), design.y[used], outcomes.cases, np.exp(null), kappa=1.0)
    profile = ProfileLikelihood(rows)
    null = null + fit_irls(profile, fixed_basis(design, used), 0 * null)
    rows = replace(rows, mean=np.exp(null), kappa=profile.kappa)

    weight = rows.null_information[1]
    residual = weight * (rows.count / rows.mean - 1)
    reduced, columns = weighted_regression(
        design, used, null - outcomes.offset, residual, weight, reduce
    )
    regression = replace(reduced.regression, n=round(outcomes.cases.sum()))
    likelihood = NegativeBinomialLikelihood(
        specification=outcomes.family,
        event="",
        information=float(weight.sum()),
        rows=replace(rows, columns=columns),
        limiting_size=outcomes.limiting_sample_size(regression.k0),
        column_sds=column_sds(design, used, regression.kept, outcomes.cases),
    )
    notes = tuple(notes_on_rows(design, every, outcomes))
    return WorkingProblem(reduced._replace(regression=regression), likelihood, notes)
