"""Bayes factors and posterior draws for lists of models: the Python side of `clusterbf.kernel.glm`.

It lays the rows out for the kernel, keeps each thread's workspace and each prior's quadrature rule,
and turns a fit that fails into an error that names the model.

Where a baseline takes the intercept's place, the likelihood doesn't depend on the first entry of θ.
The kernel never sees that entry, and it is 0 in what a Fitter returns.
"""

import threading
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple, cast

import numpy as np

from clusterbf.errors import RunError
from clusterbf.families.glm.fitting.hyperprior import FOR_DRAWS, FOR_INTEGRALS, hyperprior_grid
from clusterbf.families.glm.posterior.sample import ModelDraws
from clusterbf.families.glm.posterior.theta import theta_positions
from clusterbf.families.glm.problem.likelihood import rows_of
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.loading import BoundStage, load_bound_stage, load_kernel
from clusterbf.kernel.common.memory import in_lanes
from clusterbf.kernel.glm import arrays, entries
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem


class GlmFits(NamedTuple):
    """By model. Only `bic`, which maximises the likelihood, finds any to be `separated`.

    `estimates` has the coefficients θ of a model's columns in turn, and then zeros. They are the
    posterior mode at the first node of g, or under `bic` the maximum likelihood estimates. `g` is a
    typical value in its posterior.
    """

    rank: np.ndarray
    log_bayes_factor: np.ndarray
    separated: np.ndarray
    estimates: np.ndarray
    g: np.ndarray


class Expansion(NamedTuple):
    """ℓ − ℓ₀ ≈ constant + scoreᵀβ − βᵀ·information·β/2, with α profiled out; and a typical g."""

    constant: float
    score: np.ndarray
    information: np.ndarray
    g: float


@lru_cache(maxsize=1)
def fitter_of(problem: Problem, kernel: ModuleType) -> "Fitter":
    """The latest problem's is kept, since laying out the rows takes a copy of them."""
    return Fitter(problem, kernel)


class Fitter:
    """For one problem. Any number of threads may share it.

    `kernel` is the family's module of compiled code. It has the stage `likelihood`, and
    `new_record(rows, room)`, which makes that stage's record for models of up to `room` columns.
    """

    def __init__(self, problem: Problem, kernel: ModuleType) -> None:
        self.problem, self.kernel, self.rows = problem, kernel, _observations(problem)
        self._inert = int(problem.likelihood.has_baseline)
        work, _stage = self.new_workspace(1)
        self.rows = self.rows._replace(
            null_log_likelihood=load_kernel(entries).expand(self.rows, work, 0),
            null_residual=work.residual,
        )
        self._largest_g = 1e4 * (rows_of(problem).total_count + problem.rows)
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
        log_b, g = batch.fits[:, arrays.LOG_B], batch.fits[:, arrays.G]
        return GlmFits(rank, log_b, separated, self._padded(batch.estimates), g)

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
            nuisance=np.zeros(total + 1),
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
        widths, draws = k0 + models.sum(self.problem.widths), self._padded(chains.draws)
        for model in np.flatnonzero(k0 + rank < widths).tolist():
            columns = theta_positions(self.problem, models[model : model + 1])[k0:] - k0
            factor = self.problem.regression.factor[:, columns]
            row_space = np.linalg.svd(factor, full_matrices=False)[2][: rank[model]]
            slopes = draws[
                chains.first_draw[model] : chains.first_draw[model + 1], k0 : widths[model]
            ]
            slopes[:] = slopes @ row_space.T @ row_space
        values = draws[np.arange(draws.shape[1]) < widths.repeat(counts)[:, None]]
        nuisance = chains.nuisance[: total * rows_of(self.problem).profiled]
        return ModelDraws(models, counts, separated, chains.g, values, nuisance)

    def expansion(self, prior: Prior, model: Models) -> Expansion:
        """That of ℓ − ℓ₀ about the model's estimate, in every candidate column."""
        k0, count = self.rows.k0, len(self.rows.rank_thresholds)
        own = theta_positions(self.problem, model)[self._inert :] - self._inert
        fitted = self.fit(prior, model.positions)
        work, _stage = self.new_workspace(count)
        work.basis[: len(self.rows.columns)] = self.rows.columns
        work.theta[own] = fitted.estimates[0, self._inert :]
        value = load_kernel(entries).expand(self.rows, work, count)
        lower, theta = np.tril(work.hessian[:count, :count]), work.theta[:count]
        information = lower + np.tril(lower, -1).T
        score = work.gradient[:count] + information @ theta
        value -= theta @ (score - information @ theta / 2)
        solved = np.linalg.pinv(information[:k0, :k0]) @ np.c_[information[:k0, k0:], score[:k0]]
        return Expansion(
            constant=float(value + score[:k0] @ solved[:, -1] / 2),
            score=score[k0:] - information[k0:, :k0] @ solved[:, -1],
            information=information[k0:, k0:] - information[k0:, :k0] @ solved[:, :-1],
            g=float(fitted.g[0]),
        )

    def grid(
        self, prior: Prior, most_rank: int, fineness: float = FOR_INTEGRALS
    ) -> arrays.HyperpriorGrid:
        """The prior's quadrature rule, for the ranks up to the next power of two."""
        key = prior.name, 1 << most_rank.bit_length(), fineness
        with self._lock:
            if key not in self._grids:
                self._grids[key] = hyperprior_grid(prior, key[1], self._largest_g, fineness)
            return self._grids[key]

    def _padded(self, theta: np.ndarray) -> np.ndarray:
        """Rows of the kernel's θ, as rows of the Problem's."""
        return np.pad(theta, ((0, 0), (1, 0))) if self._inert else theta

    def _widest(self, terms: np.ndarray) -> int:
        """The most columns of any of the models, with the fixed ones."""
        return int(self.rows.k0 + Models(terms).sum(self.problem.widths).max(initial=0))

    def _workspace(self, width: int) -> arrays.Workspace:
        """This thread's, enlarged if need be."""
        if not hasattr(self._local, "work") or len(self._local.work.columns) <= width:
            self._local.work, self._local.stage = self.new_workspace(width)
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

    def new_workspace(self, width: int) -> tuple[arrays.Workspace, BoundStage]:
        """For models of up to so many columns, the fixed ones among them.

        The workspace has the addresses of the stage, which must be kept for as long as it is.
        """
        room, rows = width + arrays.SPARE_COLUMNS, self.rows
        record = self.kernel.new_record(rows_of(self.problem), room)
        stage = load_bound_stage(self.kernel.likelihood)(record)
        work = arrays.Workspace(
            stage=stage.function,
            stage_record=stage.record,
            nuisance=np.array([rows.null_nuisance]),
            columns=np.arange(width + 1),
            basis_columns=np.full(width + 1, -1),
            ranks=np.zeros(width + 1, np.int64),
            basis=in_lanes(room * rows.stride),
            stride=rows.stride,
            null_score=np.zeros(room),
            coordinates=np.zeros((width, width + 1)),
            start=np.zeros(len(rows.rank_thresholds)),
            theta=np.zeros(room),
            step=np.zeros(room),
            gradient=np.zeros(room),
            hessian=np.zeros((room, room)),
            factor=np.zeros((room, room)),
            eta=in_lanes(rows.length),
            change=in_lanes(rows.extent),
            residual=in_lanes(rows.length),
            nodes=np.zeros((arrays.NODES_BELOW + 1 + arrays.NODES_ABOVE, arrays.RATE + 1)),
            end_nodes=np.zeros(2, np.int64),
            fit=np.zeros(arrays.STATUS + 1),
        )
        return work, stage


def _observations(problem: Problem) -> arrays.Observations:
    """The rows as the kernel's vectors, but for the null model's likelihood and residuals.

    An odd stride spreads the columns over the cache's sets.
    """
    rows = rows_of(problem)
    (width, count), (root, weight) = rows.columns.shape, rows.null_information
    k0, length = width - len(problem.columns), arrays.vector_length(count)
    start = 0 if root is None else length
    extent = start + arrays.vector_length(len(weight))
    columns = in_lanes(width * (extent + 1))
    by_column = columns.reshape(width, -1)
    by_column[:, :count] = rows.columns
    if root is not None:
        by_column[:, start * WIDTH :][:, : len(weight)] = root
    return arrays.Observations(
        columns=columns,
        length=length,
        metric_start=start,
        extent=extent,
        stride=extent + 1,
        null_weight=arrays.as_vector(np.pad(weight, (start * WIDTH, 0))),
        null_residual=in_lanes(length),
        null_log_likelihood=0.0,
        null_nuisance=float(rows.nuisance),
        newton_error=float(rows.profiled),
        k0=k0,
        rank_thresholds=np.append(np.zeros(k0), problem.regression.thresholds),
        first_column=k0 + np.append(0, problem.widths.cumsum()),
    )
