"""The marginal likelihood of a generalised linear model, by Laplace's approximation at each g.

    B = ∫ exp L(g) h(g) dg

for the hyperprior h. `clusterbf.kernel.glm.laplace` defines L, and says how it is integrated.
"""

import threading
from dataclasses import replace
from types import ModuleType

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.families.glm.fitting.averages import average
from clusterbf.families.glm.fitting.cost import fit_seconds
from clusterbf.families.glm.fitting.fitter import Fitter, GlmFits, fitter_of
from clusterbf.families.glm.fitting.screening import Screen, is_worth_screening
from clusterbf.families.glm.posterior.sample import PosteriorSample
from clusterbf.families.marginal import Evidence, MarginalLikelihood, MoveStage
from clusterbf.kernel.common.loading import load_bound_stage, load_kernel
from clusterbf.kernel.glm import entries, quadratic
from clusterbf.kernel.glm import move_stage as stage_kernel
from clusterbf.models import Models
from clusterbf.posterior.records import Posterior, Ranking
from clusterbf.posterior.sample import ModelSample
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem

_CACHED_MODELS = 2**16
"""The Bayes factors that each chain remembers."""


class LaplaceMarginal(MarginalLikelihood):
    """Lists of models are fitted by a `Fitter`, and a chain's moves by a compiled stage.

    `kernel` is the family's module of compiled code, as a Fitter takes it.
    """

    def __init__(self, problem: Problem, kernel: ModuleType) -> None:
        super().__init__(problem)
        self.kernel = kernel
        self._screens: dict[str, Screen] = {}
        self._lock = threading.Lock()

    @property
    def _fitter(self) -> Fitter:
        return fitter_of(self.problem, self.kernel)

    def compile(self, say: Say, for_chains: bool) -> None:
        load_kernel(entries, say)
        load_bound_stage(self.kernel.likelihood, say)
        if is_worth_screening(self.problem):
            load_kernel(quadratic, say)
        if for_chains:
            load_bound_stage(stage_kernel.log_b_after_move, say)

    def fault(self, model: np.ndarray) -> Exception:
        return self._fitter.failure(model, "a model next to")

    def move_stage(self, prior: Prior, keys: np.ndarray, room: int) -> MoveStage:
        fitter, k0 = self._fitter, self._fitter.rows.k0
        work, likelihood = fitter.new_workspace(k0 + room)
        record = stage_kernel.MoveFitter(
            rows=fitter.rows,
            work=work,
            prior=fitter.grid(prior, room),
            term_keys=keys,
            nanoseconds=1e9 * self.fit_seconds(np.arange(-k0, room + 1)),
            keys=np.zeros(_CACHED_MODELS, np.int64),
            log_b=np.zeros(_CACHED_MODELS),
            fitted=np.zeros((2, 3), np.int64),
            columns=np.zeros((2, k0 + room), np.int64),
            estimates=np.zeros((2, k0 + room)),
        )
        stage = load_bound_stage(stage_kernel.log_b_after_move)(record)
        return MoveStage(stage.function, stage.record, (stage, likelihood))

    def fit(self, prior: Prior, models: Models) -> Evidence:
        return _evidence(self._fitter.fit(prior, models.positions))

    def fit_related(
        self,
        prior: Prior,
        terms: np.ndarray,
        starts: np.ndarray,
        turns: np.ndarray | None = None,
        stop: np.ndarray | None = None,
    ) -> Evidence:
        return _evidence(self._fitter.fit(prior, terms, starts, turns, stop))

    def fit_for_sums(
        self,
        prior: Prior,
        terms: np.ndarray,
        starts: np.ndarray,
        turns: np.ndarray,
        stop: np.ndarray,
    ) -> Evidence:
        """The models that `screening` passes are fitted, and start only from one another."""
        rough = self._screened(prior, terms, turns)
        fitted = np.append(np.isnan(rough), True)
        starts = np.where(fitted[starts], starts, -1)
        starts[starts[:, 2] < 0, 1] = -1
        found = self.fit_related(prior, terms, starts, turns[fitted[turns]], stop)
        rank = Models(terms).sum(self.problem.widths)
        log_b, rank = np.where(fitted[:-1], [found.log_bayes_factor, found.rank], [rough, rank])
        return Evidence(log_b, found.q, rank)

    def _screened(
        self, prior: Prior, terms: np.ndarray, order: np.ndarray | None = None
    ) -> np.ndarray:
        """The approximate log B of the models that an enumeration doesn't fit, and else NaN."""
        if not is_worth_screening(self.problem):
            return np.full(len(terms), np.nan)
        with self._lock:
            if prior.name not in self._screens:
                self._screens[prior.name] = Screen(self._fitter, prior)
        return self._screens[prior.name].approximate(terms, order)

    def fit_seconds(self, columns: np.ndarray | float) -> np.ndarray:
        return fit_seconds(self.problem, columns)

    def average_sample(
        self, pair: int, sample: ModelSample, posterior: Posterior, top: Ranking
    ) -> PosteriorSample:
        """It stores no log B that is only approximate."""
        if sample.log_bayes_factor is not None:
            rough = self._screened(self.problem.pairs[pair][0], sample.models.positions)
            exact = np.where(np.isnan(rough), sample.log_bayes_factor, np.nan)
            sample = replace(sample, log_bayes_factor=exact)
        return average(self, self._fitter, pair, sample, posterior, top.models)


def _evidence(fits: GlmFits) -> Evidence:
    return Evidence(fits.log_bayes_factor, np.full(len(fits.rank), np.nan), fits.rank)
