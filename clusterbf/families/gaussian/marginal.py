"""Bayes factors of normal linear models: a least-squares fit, and an integral over g."""

import numpy as np

from clusterbf.families.gaussian import evidence, neighbours
from clusterbf.families.gaussian.drawn_averages import average_draws
from clusterbf.families.marginal import Evidence, MarginalLikelihood
from clusterbf.models import Models
from clusterbf.posterior.estimate import DrawnAverages, Posterior, Ranking
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.exact_fit import exact_fit
from clusterbf.problem.least_squares import fit_models, ranks_and_ratios
from clusterbf.problem.rank import exact_q


class GaussianMarginal(MarginalLikelihood):
    def fault(self, model: np.ndarray) -> Exception:
        """Why a chain has ended in this model."""
        return exact_fit(self.problem, model.tolist())

    def log_bayes_factors(self, prior: Prior, models: Models) -> np.ndarray:
        """log B, or an error where it is infinite."""
        return evidence.exactly(self.problem, prior, models)

    def fit(self, prior: Prior, models: Models) -> Evidence:
        problem = self.problem
        rank, q = ranks_and_ratios(list(fit_models(problem, models)))
        floored = np.where(
            rank < problem.residual_df, np.maximum(q, exact_q(problem.regression)), q
        )
        log_b = prior.log_bayes_factor(rank, floored, problem.effective_size(models))
        return Evidence(log_b, q, rank)

    def fit_seconds(self, columns: np.ndarray | float) -> np.ndarray:
        return 1e-8 * np.vectorize(evidence.work, otypes=[float])(self.problem, columns)

    def scores_added(self, pair: int, models: Models) -> np.ndarray:
        return neighbours.scores_added(self.problem, *self.problem.pairs[pair], models)

    def inclusion_from(self, pair: int, models: Models) -> np.ndarray:
        return neighbours.inclusion_from(self.problem, *self.problem.pairs[pair], models)

    def survey_seconds(self, models: Models) -> float:
        """Nominal, for `inclusion_from`."""
        widths, factor = models.sum(self.problem.widths), self.problem.regression.factor
        if not len(models):
            return 0.0
        by_column = len(factor) * (1 + 0.05 * widths.sum()) + (150 + 0.1 * widths**2.0).sum()
        return float(factor.shape[1] * by_column / 1e9 + 1e-3 * len(models))

    def average_draws(
        self, pair: int, draws: Models, chain: np.ndarray, posterior: Posterior, top: Ranking
    ) -> DrawnAverages | None:
        problem, exact = self.problem, self.problem.method == "exact"
        if not problem.average:
            return None
        rng, known = np.random.default_rng(pair if exact else problem.seed), top if exact else None
        return average_draws(problem, *problem.pairs[pair], draws, chain, posterior, rng, known)
