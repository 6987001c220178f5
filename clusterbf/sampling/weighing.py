"""How the sampler weighs models: by least squares, or by a fit for each."""

from typing import TYPE_CHECKING, Any

import numpy as np

from clusterbf.capped.exact import exact_fit
from clusterbf.messages import Say
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q
from clusterbf.results.estimate import DrawnAverages, Posterior, Ranking
from clusterbf.results.linear import evidence, neighbours
from clusterbf.results.linear.drawn_averages import average_draws
from clusterbf.results.linear.fits import fit_models, ranks_and_ratios
from clusterbf.sampling import leaps

if TYPE_CHECKING:
    from clusterbf.families.glm.fitting.weighing import ByFitting


def weighing_of(problem: Problem) -> "ByLeastSquares | ByFitting":
    if not problem.likelihood:
        return ByLeastSquares(problem)
    from clusterbf.families.glm.fitting.weighing import ByFitting

    return ByFitting(problem)


class ByLeastSquares:
    """`pair` is a position among the Problem's pairs of priors."""

    can_fit, warm_up_scans = True, (64, 512)

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def compile(self, say: Say) -> None:
        """The chain's own kernel is all that it takes."""

    def ranks(self, room: int) -> range:
        """Those for which the chain needs the linear model's tables."""
        return range(min(room, self.problem.freedom) + 1)

    def for_chain(self, prior: Prior, keys: np.ndarray, room: int) -> tuple[int, int, Any]:
        """A chain's `fitter` and `fitter_record`, and what must be kept alive for those."""
        return 0, 0, None

    def fault(self, model: np.ndarray) -> Exception:
        """Why a chain has ended in this model."""
        return exact_fit(self.problem, model.tolist())

    def exactly(self, prior: Prior, models: Models) -> np.ndarray:
        """log B, or an error where it is infinite."""
        return evidence.exactly(self.problem, prior, models)

    def fitted(self, prior: Prior, models: Models) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """log B, Q and k."""
        problem = self.problem
        rank, q = ranks_and_ratios(list(fit_models(problem, models)))
        floored = np.where(rank < problem.freedom, np.maximum(q, exact_q(problem.regression)), q)
        return prior.log_bayes_factor(rank, floored, problem.effective_size(models)), q, rank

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

    def far_masses(self, pair: int, rng: np.random.Generator) -> np.ndarray:
        return leaps.random_masses(self.problem, pair, rng)

    def averages(
        self, pair: int, draws: Models, chain: np.ndarray, posterior: Posterior, top: Ranking
    ) -> DrawnAverages | None:
        problem, rng = self.problem, np.random.default_rng(self.problem.seed)
        if not problem.average:
            return None
        return average_draws(problem, *problem.pairs[pair], draws, chain, posterior, rng)
