"""Bayes factors of generalised linear models, by Laplace's approximation."""

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.families.glm.fitting.averages import average
from clusterbf.families.glm.fitting.cost import fit_seconds
from clusterbf.families.glm.fitting.fitter import Fits, fitter_of
from clusterbf.families.glm.posterior.sample import PosteriorSample
from clusterbf.families.marginal import Evidence, MarginalLikelihood, MoveStage
from clusterbf.kernel.common.loading import load_kernel, load_stage
from clusterbf.kernel.glm import chained, entries
from clusterbf.models import Models
from clusterbf.posterior.estimate import ModelSample, Posterior, Ranking
from clusterbf.priors.coefficients import Prior

_CACHED, _WORDS = 2**16, 512


class LaplaceMarginal(MarginalLikelihood):
    def compile(self, say: Say, for_chains: bool) -> None:
        load_kernel(entries, say)
        if for_chains:
            load_kernel(chained, say)
            load_stage(chained.weigh_move, say)

    def fault(self, model: np.ndarray) -> Exception:
        return fitter_of(self.problem).failure(model, "a model next to")

    def move_stage(self, prior: Prior, keys: np.ndarray, room: int) -> MoveStage:
        fitter, k0 = fitter_of(self.problem), self.problem.regression.k0
        own = chained.Chained(
            fitter.rows,
            fitter.new_work(k0 + room),
            fitter.hyperprior(prior, room),
            keys,
            nanoseconds=1e9 * fit_seconds(self.problem, np.arange(-k0, room + 1)),
            keys=np.zeros(_CACHED, np.int64),
            log_b=np.zeros(_CACHED),
            fitted=np.zeros((2, 3), np.int64),
            columns=np.zeros((2, k0 + room), np.int64),
            estimates=np.zeros((2, k0 + room)),
        )
        load_kernel(chained).lay_out(own, laid_out := np.zeros(_WORDS, np.int64))
        return MoveStage(load_stage(chained.weigh_move), laid_out.ctypes.data, (laid_out, own))

    def fit(self, prior: Prior, models: Models) -> Evidence:
        return _evidence(fitter_of(self.problem).fit(prior, models.positions))

    def fit_related(
        self,
        prior: Prior,
        terms: np.ndarray,
        starts: np.ndarray,
        turns: np.ndarray | None = None,
        stop: np.ndarray | None = None,
    ) -> Evidence:
        return _evidence(fitter_of(self.problem).fit(prior, terms, starts, turns, stop))

    def fit_seconds(self, columns: np.ndarray | float) -> np.ndarray:
        return fit_seconds(self.problem, columns)

    def average_sample(
        self, pair: int, sample: ModelSample, posterior: Posterior, top: Ranking
    ) -> PosteriorSample:
        return average(fitter_of(self.problem), pair, sample, posterior, top.models)


def _evidence(fits: Fits) -> Evidence:
    return Evidence(fits.log_bayes_factor, np.full(len(fits.rank), np.nan), fits.rank)
