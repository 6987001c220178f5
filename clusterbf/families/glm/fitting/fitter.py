"""The host side of `kernel/glm/`: from lists of models to their Bayes factors and their draws."""

import threading
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from clusterbf.errors import RunError
from clusterbf.families.glm.fitting.hyperprior import FOR_DRAWS, FOR_INTEGRALS, hyperprior
from clusterbf.families.glm.posterior.sample import ModelDraws
from clusterbf.families.glm.posterior.theta import columns_of
from clusterbf.families.glm.problem.likelihood import GlmLikelihood, Rows
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.common.memory import in_lanes
from clusterbf.kernel.glm import arrays, entries
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem


class Fits(NamedTuple):
    """By model. Only `bic`, which maximises the likelihood, finds any to be `separated`.

    `estimates` has the coefficients θ of a model's columns in turn, and then zeros. They are the
    posterior mode at the first node of g, or under `bic` the maximum likelihood estimates.
    """

    rank: np.ndarray
    log_bayes_factor: np.ndarray
    separated: np.ndarray
    estimates: np.ndarray


@lru_cache(maxsize=1)
def fitter_of(problem: Problem) -> "Fitter":
    return Fitter(problem)


class Fitter:
    """Any number of threads may share one."""

    def __init__(self, problem: Problem) -> None:
        likelihood = cast(GlmLikelihood, problem.likelihood)
        self.problem, self.rows = problem, _in_lanes(problem, likelihood)
        self._largest_g = 1e4 * (self.rows.events.sum() + self.rows.size.sum() + problem.rows)
        self._hyperpriors: dict[tuple[str, int, float], arrays.Hyperprior] = {}
        self._lock, self._own = threading.Lock(), threading.local()

    def fit(
        self,
        prior: Prior,
        terms: np.ndarray,
        starts: np.ndarray | None = None,
        turns: np.ndarray | None = None,
        stop: np.ndarray | None = None,
    ) -> Fits:
        """All but the prior are as in the kernel's `Listed`."""
        width = self._widest(terms)
        listed = arrays.Listed(
            terms=np.ascontiguousarray(terms, np.int64),
            starts=np.full((len(terms), 3), -1) if starts is None else starts,
            turns=np.arange(len(terms)) if turns is None else turns,
            fits=np.zeros((len(terms), arrays.STATE + 1)),
            estimates=np.zeros((len(terms), width)),
            stop=np.zeros(1, np.int64) if stop is None else stop,
        )
        on_g = self.hyperprior(prior, width)
        load_kernel(entries).fit_listed(self.rows, self._work(width), on_g, listed)
        rank, separated = self._checked(terms, listed.fits)
        return Fits(rank, listed.fits[:, arrays.LOG_B], separated, listed.estimates)

    def separated(self, models: Models) -> np.ndarray:
        """Flags the models that have an infinite maximum likelihood estimate."""
        return self.fit(self.problem.prior("bic"), models.positions).separated

    def draw(
        self, prior: Prior, models: Models, counts: np.ndarray, rng: np.random.Generator
    ) -> ModelDraws:
        """A Markov chain of so many posterior draws in each model, one chain after another.

        Dependent columns take the solution of minimum norm.
        """
        width, total = self._widest(models.positions), counts.sum()
        room, separated = width + arrays.SPARE_COLUMNS, self.separated(models)
        chains = arrays.Chains(
            terms=np.ascontiguousarray(models.positions, np.int64),
            separated=separated.astype(np.int64),
            first=np.append(0, counts.cumsum()),
            fits=np.zeros((len(models), arrays.STATE + 1)),
            g=np.zeros(total),
            draws=np.zeros((total, width)),
            random=np.array([rng.integers(2**63), 0]),
            position=np.zeros(room),
            score=np.zeros(room),
            proposed_score=np.zeros(room),
            momentum=np.zeros(room),
            modes=np.zeros((arrays.METRICS, room)),
            factors=np.zeros((arrays.METRICS, room, room)),
            factored=np.zeros(arrays.METRICS, np.int64),
        )
        on_g = self.hyperprior(prior, width, FOR_DRAWS)
        load_kernel(entries).draw_listed(self.rows, self._work(width), on_g, chains)
        rank, k0 = self._checked(models.positions, chains.fits)[0], self.problem.regression.k0
        widths = k0 + models.sum(self.problem.widths)
        for model in np.flatnonzero(k0 + rank < widths).tolist():
            columns = columns_of(self.problem, models[model : model + 1])[k0:] - k0
            factor = self.problem.regression.factor[:, columns]
            row_space = np.linalg.svd(factor, full_matrices=False)[2][: rank[model]]
            slopes = chains.draws[chains.first[model] : chains.first[model + 1], k0 : widths[model]]
            slopes[:] = slopes @ row_space.T @ row_space
        values = chains.draws[np.arange(width) < widths.repeat(counts)[:, None]]
        return ModelDraws(models, counts, separated, chains.g, values)

    def hyperprior(
        self, prior: Prior, most_rank: int, fineness: float = FOR_INTEGRALS
    ) -> arrays.Hyperprior:
        key = prior.name, 1 << most_rank.bit_length(), fineness
        with self._lock:
            if key not in self._hyperpriors:
                self._hyperpriors[key] = hyperprior(prior, key[1], self._largest_g, fineness)
            return self._hyperpriors[key]

    def _widest(self, terms: np.ndarray) -> int:
        return int(self.rows.first[0] + Models(terms).sum(self.problem.widths).max(initial=0))

    def _work(self, width: int) -> arrays.Work:
        """This thread's."""
        if not hasattr(self._own, "work") or len(self._own.work.wanted) <= width:
            self._own.work = self.new_work(width)
        return cast(arrays.Work, self._own.work)

    def _checked(self, terms: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ranks, and flags for separation. Raises if a fit has failed."""
        rank, state = fits[:, arrays.RANK].astype(np.int64), fits[:, arrays.STATE]
        if (failed := state == arrays.FAILED).any():
            raise self.failure(terms[failed.argmax()])
        return rank, (state == arrays.SEPARATED) & (rank > 0)

    def failure(self, terms: np.ndarray, which: str = "the model") -> RunError:
        names = " + ".join(self.problem.terms[term] for term in sorted(terms) if term >= 0)
        return RunError(
            f"The fit of {which} {names or '1'} did not converge, so its weight is unknown, and no "
            "result was written. Look for values that are far out in its columns."
        )

    def new_work(self, width: int) -> arrays.Work:
        """For models of up to so many columns, the fixed ones among them."""
        room, rows = width + arrays.SPARE_COLUMNS, self.rows
        return arrays.Work(
            wanted=np.arange(width + 1),
            listed=np.full(width + 1, -1),
            ranks=np.zeros(width + 1, np.int64),
            basis=in_lanes(room * rows.stride),
            null_score=np.zeros(room),
            coordinates=np.zeros((width, width + 1)),
            by_column=np.zeros(len(rows.floors)),
            theta=np.zeros(room),
            step=np.zeros(room),
            gradient=np.zeros(room),
            hessian=np.zeros((room, room)),
            factor=np.zeros((room, room)),
            eta=in_lanes(rows.length),
            change=in_lanes(rows.length),
            weight=in_lanes(rows.length),
            residual=in_lanes(rows.length),
            tail=in_lanes(rows.length),
            nodes=np.zeros((arrays.NODES_BELOW + 1 + arrays.NODES_ABOVE, arrays.RATE + 1)),
            end_nodes=np.zeros(2, np.int64),
            fit=np.zeros(arrays.STATE + 1),
        )


def _in_lanes(problem: Problem, likelihood: GlmLikelihood) -> arrays.Rows:
    """An odd stride keeps the columns from falling on the same sets of the cache."""
    rows, k0 = cast(Rows, likelihood.rows), problem.regression.k0
    count, length = len(rows.events), 2 * -(-len(rows.events) // (2 * WIDTH))

    def vectors(values: np.ndarray, stride: int = length) -> np.ndarray:
        padded = in_lanes(len(values) * stride)
        padded.reshape(len(values), stride * WIDTH)[:, :count] = values
        return padded

    logit, null = rows.logit, 0.0
    residual = likelihood.distribution.residual_and_weight(rows.events, rows.size, logit)[0]
    if likelihood.binomial:
        events = np.where(logit > 0, rows.events - rows.size, rows.events)
        null = events @ logit - rows.size @ np.log1p(np.exp(-np.abs(logit)))
    return arrays.Rows(
        columns=vectors(rows.columns, length + 1),
        length=length,
        stride=length + 1,
        events=vectors(rows.events[None]),
        size=vectors(rows.size[None]),
        offset=vectors(logit[None]),
        null_weight=vectors(rows.weight[None]),
        null_residual=vectors(residual[None]),
        floors=np.append(np.zeros(k0), problem.regression.thresholds),
        first=k0 + np.append(0, problem.widths.cumsum()),
        binomial=int(likelihood.binomial),
        null_likelihood=float(null),
    )
