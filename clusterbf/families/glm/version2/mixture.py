"""A posterior as a mixture of fitted models, which needs no rows.

Given a model and t = g/(1 + g), the coefficients θ of `families.glm.problem.likelihood` are normal:

    θ = anchor + t · direction + F₀ z + √t · F₁ z.

Anchor + direction is the estimate. F₀ is the first k0 columns of the model's `root`. A separated
model has its posterior mode as the anchor, and a t of 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from clusterbf.families.glm.posterior.sample import GlmAverages
from clusterbf.families.glm.posterior.theta import reporting, theta_positions
from clusterbf.models import Models
from clusterbf.posterior.rescaling import scattered
from clusterbf.problem.problem import Problem

FINITE = 0
BY_MODEL = "rank", "gain", "log_det", "wald", "state", "u", "u_variance", "widths"


class NormalBatch(NamedTuple):
    """The models at some `rows`, which have as many columns of θ."""

    rows: np.ndarray
    columns: np.ndarray
    anchor: np.ndarray
    direction: np.ndarray
    root: np.ndarray


@dataclass(frozen=True, eq=False)
class NormalFits:
    """By model. `numbers` has each one's anchor, direction and root in turn.

    gain, log_det, wald  ℓ and log det J, less the null model's; T
    state                FINITE; 1 if it is separated; 2 if J is then singular, and `wald` is
                         the drop in deviance
    u, u_variance        the posterior moments of u = 1 − t; in a separated model, its median and 0
    widths               its columns of θ
    """

    models: Models
    rank: np.ndarray
    gain: np.ndarray
    log_det: np.ndarray
    wald: np.ndarray
    state: np.ndarray
    u: np.ndarray
    u_variance: np.ndarray
    widths: np.ndarray
    numbers: np.ndarray

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Of these models' `numbers`."""
        lengths = self.widths * (self.widths + 2)
        own = lengths[rows]
        return np.repeat(lengths.cumsum()[rows] - own.cumsum(), own) + np.arange(own.sum())

    def at(self, rows: np.ndarray) -> "NormalFits":
        by_model = {name: getattr(self, name)[rows] for name in BY_MODEL}
        return NormalFits(self.models[rows], numbers=self.numbers[self.places(rows)], **by_model)

    def batches(self, problem: Problem) -> Iterator[NormalBatch]:
        widths = self.widths
        for width in np.unique(widths).tolist():
            rows = np.flatnonzero(widths == width)
            own = self.numbers[self.places(rows)].reshape(len(rows), width + 2, width)
            columns = theta_positions(problem, self.models[rows]).reshape(len(rows), width)
            yield NormalBatch(rows, columns, own[:, 0], own[:, 1], own[:, 2:])

    def normals(self, problem: Problem) -> Iterator[tuple[NormalBatch, np.ndarray, np.ndarray]]:
        """With t averaged out: each model's mean, and F with FFᵀ its covariance."""
        for batch in self.batches(problem):
            t = np.where(self.state == FINITE, 1 - self.u, 1)[batch.rows, None]
            root = np.concatenate([batch.root, batch.direction[..., None]], axis=2)
            root[..., problem.regression.k0 : -1] *= np.sqrt(t)[..., None]
            root[..., -1] *= np.sqrt(self.u_variance[batch.rows, None])
            yield batch, batch.anchor + t * batch.direction, root


class ReportedNormals(NamedTuple):
    """Models' reported coefficients: means, and rows F by `owner`, with FᵀF the covariance."""

    means: csr_array
    roots: csr_array
    owner: np.ndarray

    @classmethod
    def of(cls, problem: Problem, fitted: NormalFits) -> "ReportedNormals":
        """Without the null model's coefficients."""
        across, length = (
            reporting(problem)[1].T.tocsr(),
            problem.regression.k0 + len(problem.columns),
        )
        batches, means, roots = zip(*fitted.normals(problem), strict=True)
        each = list(zip(batches, means, roots, strict=True))
        order = np.argsort(np.concatenate([batch.rows for batch in batches]))
        return cls(
            sparse.vstack([scattered(mean, b.columns, length) for b, mean, _ in each], "csr")[order]
            @ across,
            sparse.vstack(
                [scattered(root.swapaxes(1, 2), b.columns[:, None], length) for b, _, root in each],
                "csr",
            )
            @ across,
            np.concatenate([batch.rows.repeat(root.shape[2]) for batch, _, root in each]),
        )

    def at(self, model: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances of some coefficients, each in its own model."""
        places = self.owner, np.arange(len(self.owner))
        variances = csr_array((np.ones(len(self.owner)), places)) @ self.roots.power(2)
        for matrix in self.means, variances:
            matrix.sort_indices()
        return self.means[model, row], variances[model, row]

    def covariance(self, weights: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        roots, means = self.roots[:, rows], self.means[:, rows].toarray()
        apart = means - weights @ means
        within = roots.T @ roots.multiply(weights[self.owner, None])
        return np.asarray(within.toarray() + apart.T * weights @ apart)


@dataclass(frozen=True)
class NormalMixture(GlmAverages):
    """`covariance` is whole.

    fitted, shares  models that stand for all, the heaviest first. The best and the median ones are
                    among them, if need be with a share of 0
    separated       the probability of the models in state 1, and of those in state 2
    """

    fitted: NormalFits
    shares: np.ndarray
    separated: np.ndarray


def thinned(weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to so many of a mixture's parts, with shares that stand for all.

    They are picked by an exponential race, at rates equal to their weights, and have
    Horvitz-Thompson weights.
    """
    held = np.flatnonzero(weights > 1e-200)
    times = np.random.default_rng(0).exponential(size=len(held)) / weights[held]
    order, shares = np.argsort(times, kind="stable"), weights.copy()
    if len(held) > count:
        shares[held] /= -np.expm1(-weights[held] * times[order[count]])
    kept = held[order[:count]]
    return kept, shares[kept] / shares[kept].sum()
