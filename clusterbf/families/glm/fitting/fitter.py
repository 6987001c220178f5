"""Bayes factors and posterior draws for lists of models: the Python side of `clusterbf.kernel.glm`.

It lays the rows out for the kernel, keeps each thread's workspace and each prior's quadrature rule,
and turns a fit that fails into an error that names the model.
"""

import threading
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from clusterbf.errors import RunError
from clusterbf.families.glm.fitting.hyperprior import FOR_DRAWS, FOR_INTEGRALS, hyperprior_grid
from clusterbf.families.glm.posterior.sample import ModelDraws
from clusterbf.families.glm.posterior.theta import theta_positions
from clusterbf.families.glm.problem.likelihood import GlmLikelihood, rows_of
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.common.memory import in_lanes
from clusterbf.kernel.glm import arrays, entries, likelihoods
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem

_KERNEL_DISTRIBUTIONS = {"binomial": likelihoods.BINOMIAL, "poisson": likelihoods.POISSON}


class GlmFits(NamedTuple):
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
    """The latest problem's is kept, since laying out the rows takes a copy of them."""
    return Fitter(problem)


class Fitter:
    """For one problem. Any number of threads may share it."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows = problem, _observations(problem)
        self._largest_g = 1e4 * (self.rows.events.sum() + self.rows.size.sum() + problem.rows)
        self._grids: dict[tuple[str, int, float], arrays.HyperpriorGrid] = {}
        self._lock, self._local = threading.Lock(), threading.local()

    def fit(
        self,
        prior: Prior,
        terms: np.ndarray,
        starts: np.ndarray | None = None,
        order: np.ndarray | None = None,
        stop: np.ndarray | None = None,
    ) -> GlmFits:
        """Fits the models whose `terms` are given. The kernel's `FitBatch` describes the arrays."""
        width = self._widest(terms)
        batch = arrays.FitBatch(
            terms=np.ascontiguousarray(terms, np.int64),
            starts=np.full((len(terms), 3), -1) if starts is None else starts,
            order=np.arange(len(terms)) if order is None else order,
            fits=np.zeros((len(terms), arrays.STATUS + 1)),
            estimates=np.zeros((len(terms), width)),
            stop=np.zeros(1, np.int64) if stop is None else stop,
        )
        grid = self.grid(prior, width)
        load_kernel(entries).fit_models(self.rows, self._workspace(width), grid, batch)
        rank, separated = self._checked(terms, batch.fits)
        return GlmFits(rank, batch.fits[:, arrays.LOG_B], separated, batch.estimates)

    def separated(self, models: Models) -> np.ndarray:
        """Flags the models that have an infinite maximum likelihood estimate."""
        return self.fit(self.problem.prior("bic"), models.positions).separated

    def draw(
        self, prior: Prior, models: Models, counts: np.ndarray, rng: np.random.Generator
    ) -> ModelDraws:
        """`counts[i]` posterior draws in model i, by a chain of Hamiltonian Monte Carlo in each.

        Dependent columns take the solution of minimum norm.
        """
        width, total = self._widest(models.positions), counts.sum()
        room, separated = width + arrays.SPARE_COLUMNS, self.separated(models)
        chains = arrays.HmcBatch(
            terms=np.ascontiguousarray(models.positions, np.int64),
            separated=separated.astype(np.int64),
            first_draw=np.append(0, counts.cumsum()),
            fits=np.zeros((len(models), arrays.STATUS + 1)),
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
        grid = self.grid(prior, width, FOR_DRAWS)
        load_kernel(entries).draw_coefficients(self.rows, self._workspace(width), grid, chains)
        rank, k0 = self._checked(models.positions, chains.fits)[0], self.problem.regression.k0
        widths = k0 + models.sum(self.problem.widths)
        for model in np.flatnonzero(k0 + rank < widths).tolist():
            columns = theta_positions(self.problem, models[model : model + 1])[k0:] - k0
            factor = self.problem.regression.factor[:, columns]
            row_space = np.linalg.svd(factor, full_matrices=False)[2][: rank[model]]
            slopes = chains.draws[
                chains.first_draw[model] : chains.first_draw[model + 1], k0 : widths[model]
            ]
            slopes[:] = slopes @ row_space.T @ row_space
        values = chains.draws[np.arange(width) < widths.repeat(counts)[:, None]]
        return ModelDraws(models, counts, separated, chains.g, values)

    def grid(
        self, prior: Prior, most_rank: int, fineness: float = FOR_INTEGRALS
    ) -> arrays.HyperpriorGrid:
        """The prior's quadrature rule, for the ranks up to the next power of two."""
        key = prior.name, 1 << most_rank.bit_length(), fineness
        with self._lock:
            if key not in self._grids:
                self._grids[key] = hyperprior_grid(prior, key[1], self._largest_g, fineness)
            return self._grids[key]

    def _widest(self, terms: np.ndarray) -> int:
        """The most columns of any of the models, with the fixed ones."""
        return int(self.rows.k0 + Models(terms).sum(self.problem.widths).max(initial=0))

    def _workspace(self, width: int) -> arrays.Workspace:
        """This thread's, enlarged if need be."""
        if not hasattr(self._local, "work") or len(self._local.work.columns) <= width:
            self._local.work = self.new_workspace(width)
        return cast(arrays.Workspace, self._local.work)

    def _checked(self, terms: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ranks, and flags for separation. Raises if a fit has failed."""
        rank, status = fits[:, arrays.RANK].astype(np.int64), fits[:, arrays.STATUS]
        if (failed := status == arrays.FAILED).any():
            raise self.failure(terms[failed.argmax()])
        return rank, (status == arrays.SEPARATED) & (rank > 0)

    def failure(self, terms: np.ndarray, which: str = "the model") -> RunError:
        """The error for a fit of these terms that did not converge."""
        names = " + ".join(self.problem.terms[term] for term in sorted(terms) if term >= 0)
        return RunError(
            f"The fit of {which} {names or '1'} did not converge, so its weight is unknown, and no "
            "result was written. Look for values that are far out in its columns."
        )

    def new_workspace(self, width: int) -> arrays.Workspace:
        """For models of up to so many columns, the fixed ones among them."""
        room, rows = width + arrays.SPARE_COLUMNS, self.rows
        return arrays.Workspace(
            columns=np.arange(width + 1),
            basis_columns=np.full(width + 1, -1),
            ranks=np.zeros(width + 1, np.int64),
            basis=in_lanes(room * rows.stride),
            null_score=np.zeros(room),
            coordinates=np.zeros((width, width + 1)),
            start=np.zeros(len(rows.rank_thresholds)),
            theta=np.zeros(room),
            step=np.zeros(room),
            gradient=np.zeros(room),
            hessian=np.zeros((room, room)),
            factor=np.zeros((room, room)),
            eta=in_lanes(rows.length),
            change=in_lanes(rows.length),
            weight=in_lanes(rows.length),
            residual=in_lanes(rows.length),
            odds=in_lanes(rows.length),
            nodes=np.zeros((arrays.NODES_BELOW + 1 + arrays.NODES_ABOVE, arrays.RATE + 1)),
            end_nodes=np.zeros(2, np.int64),
            fit=np.zeros(arrays.STATUS + 1),
        )


def _observations(problem: Problem) -> arrays.Observations:
    """The rows as the kernel's vectors. An odd stride spreads the columns over the cache's sets."""
    rows, k0 = rows_of(problem), problem.regression.k0
    distribution = cast(GlmLikelihood, problem.likelihood).distribution
    count, length = len(rows.events), 2 * -(-len(rows.events) // (2 * WIDTH))

    def vectors(values: np.ndarray, stride: int = length) -> np.ndarray:
        padded = in_lanes(len(values) * stride)
        padded.reshape(len(values), stride * WIDTH)[:, :count] = values
        return padded

    residual = distribution.residual_and_weight(rows.events, rows.size, rows.offset)[0]
    return arrays.Observations(
        columns=vectors(rows.columns, length + 1),
        length=length,
        stride=length + 1,
        distribution=_KERNEL_DISTRIBUTIONS[distribution.name],
        events=vectors(rows.events[None]),
        size=vectors(rows.size[None]),
        offset=vectors(rows.offset[None]),
        null_weight=vectors(rows.weight[None]),
        null_residual=vectors(residual[None]),
        null_log_likelihood=distribution.centred_log_likelihood(
            rows.events, rows.size, rows.offset
        ),
        k0=int(k0),
        rank_thresholds=np.append(np.zeros(k0), problem.regression.thresholds),
        first_column=k0 + np.append(0, problem.widths.cumsum()),
    )
