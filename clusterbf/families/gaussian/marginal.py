"""The normal linear model's Bayes factors and moments: a least-squares fit, and an integral over g.

For a model of rank k with Q = SSE/SSE0, a hyperprior h on g, and ν = n − k0,

    B = ∫ (1 + g)^((ν − k)/2) (1 + gQ)^(−ν/2) h(g) dg.
"""

import numpy as np

from clusterbf.errors import InputError
from clusterbf.families.gaussian import interpolation, student
from clusterbf.families.gaussian.neighbours import GaussianNeighbours, inclusion_seconds
from clusterbf.families.marginal import Evidence, MarginalWithMoments
from clusterbf.models import Models
from clusterbf.posterior.moments import ModelMoments
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.exact_fit import exact_fit
from clusterbf.problem.least_squares import fit_models, fit_seconds, ranks_and_ratios
from clusterbf.problem.rank import exact_q
from clusterbf.problem.residual_ratios import exact_ranks_and_ratios


class GaussianMarginal(MarginalWithMoments):
    def fit(self, prior: Prior, models: Models) -> Evidence:
        """An exact fit counts as the closest fit that rounding can tell from one."""
        rank, q = exact_ranks_and_ratios(self.problem, models)
        floored = np.where(self._fits_exactly(rank, q), exact_q(self.problem.regression), q)
        log_b = prior.log_bayes_factor(rank, floored, self.problem.effective_size(models))
        return Evidence(log_b, q, rank)

    def fit_seconds(self, columns: np.ndarray | float) -> np.ndarray:
        return fit_seconds(self.problem, columns)

    def log_bayes_factors(self, prior: Prior, models: Models) -> np.ndarray:
        log_b, q, rank = self.fit(prior, models)
        if self._fits_exactly(rank, q).any():
            raise InputError(
                f"The model fits the response {self.problem.response!r} exactly, so its Bayes "
                "factor is infinite. If one of its terms is a copy of the response, take that out."
            )
        return log_b

    def approximate_log_bayes_factors(self, prior: Prior, models: Models) -> np.ndarray:
        rank, q = ranks_and_ratios(fit_models(self.problem, models, exact=False))
        return interpolation.log_bayes_factor(prior, rank, q, self.problem.effective_size(models))

    def moments(self, prior: Prior, models: Models, exact: bool = False) -> ModelMoments:
        batches = list(fit_models(self.problem, models, exact))
        rank, q = ranks_and_ratios(batches)
        given = rank, q, self.problem.effective_size(models)
        if exact:
            log_b, (u, variance) = prior.log_bayes_factor(*given), prior.shrinkage(*given)
        else:
            log_b = interpolation.log_bayes_factor(prior, *given)
            u, variance = interpolation.shrinkage(prior, *given)
        shrinkage = student.shrinkage(self.problem, q, u, variance)
        return ModelMoments(self.problem, models, batches, shrinkage, log_b)

    def neighbours(self, pair: int) -> GaussianNeighbours:
        return GaussianNeighbours(self.fitter(pair))

    def inclusion_seconds(self, models: Models) -> float:
        return inclusion_seconds(self.problem, models)

    def fault(self, model: np.ndarray) -> Exception:
        return exact_fit(self.problem, model.tolist())

    def _fits_exactly(self, rank: np.ndarray, q: np.ndarray) -> np.ndarray:
        """A saturated model does too, but its Bayes factor is 1."""
        return np.asarray(
            (rank < self.problem.residual_df) & (q < exact_q(self.problem.regression))
        )
