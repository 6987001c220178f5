"""The marginal likelihood of a generalised linear model, by Laplace's approximation at each g.

    B = ∫ exp L(g) h(g) dg

for the hyperprior h. `clusterbf.kernel.glm.laplace` defines L, and says how it is integrated.
"""

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.families.glm.fitting.averages import average
from clusterbf.families.glm.fitting.cost import fit_seconds
from clusterbf.families.glm.fitting.fitter import GlmFits, fitter_of
from clusterbf.families.glm.posterior.sample import PosteriorSample
from clusterbf.families.marginal import Evidence, MarginalLikelihood, MoveStage
from clusterbf.kernel.common.loading import load_kernel, load_stage
from clusterbf.kernel.glm import entries
from clusterbf.kernel.glm import move_stage as stage_kernel
from clusterbf.models import Models
from clusterbf.posterior.records import Posterior, Ranking
from clusterbf.posterior.sample import ModelSample
from clusterbf.priors.coefficients import Prior

_CACHED_MODELS = 2**16
"""The Bayes factors that each chain remembers."""


class LaplaceMarginal(MarginalLikelihood):
    """Lists of models are fitted by a `Fitter`, and a chain's moves by a compiled stage."""

    def compile(self, say: Say, for_chains: bool) -> None:
        load_kernel(entries, say)
        if for_chains:
            load_kernel(stage_kernel, say)
            load_stage(stage_kernel.log_b_after_move, say)

    def fault(self, model: np.ndarray) -> Exception:
        return fitter_of(self.problem).failure(model, "a model next to")

    def move_stage(self, prior: Prior, keys: np.ndarray, room: int) -> MoveStage:
        fitter, k0 = fitter_of(self.problem), self.problem.regression.k0
        record = stage_kernel.MoveFitter(
            rows=fitter.rows,
            work=fitter.new_workspace(k0 + room),
            prior=fitter.grid(prior, room),
            term_keys=keys,
            nanoseconds=1e9 * fit_seconds(self.problem, np.arange(-k0, room + 1)),
            keys=np.zeros(_CACHED_MODELS, np.int64),
            log_b=np.zeros(_CACHED_MODELS),
            fitted=np.zeros((2, 3), np.int64),
            columns=np.zeros((2, k0 + room), np.int64),
            estimates=np.zeros((2, k0 + room)),
        )
        lay_out = load_kernel(stage_kernel).lay_out
        words = lay_out(record, np.zeros(0, np.int64))
        lay_out(record, memory := np.zeros(words, np.int64))
        function = load_stage(stage_kernel.log_b_after_move)
        return MoveStage(function, memory.ctypes.data, (memory, record))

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
        return average(self, pair, sample, posterior, top.models)


def _evidence(fits: GlmFits) -> Evidence:
    return Evidence(fits.log_bayes_factor, np.full(len(fits.rank), np.nan), fits.rank)
