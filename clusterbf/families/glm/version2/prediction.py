"""Predictions from a mixture of normals. Within a model, a row's linear predictor is normal.

Its mean on the response's scale is lognormal, or is integrated by Gauss-Hermite quadrature.
"""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logsumexp

from clusterbf._util.slices import slices_with_progress
from clusterbf.families.glm.posterior.prediction import LinearRows
from clusterbf.families.glm.problem.likelihood import GlmLikelihood
from clusterbf.families.glm.version2.mixture import NormalFits
from clusterbf.posterior.mixture import Mixture
from clusterbf.problem.problem import Problem

_ROWS_AT_ONCE = 128
_NARROW = 0.6
"""The sd of a logit up to which few nodes serve."""


class FromNormals:
    """Some models with their shares, shifted to the posterior mean `centre` if that is given."""

    def __init__(
        self, problem: Problem, fitted: NormalFits, shares: np.ndarray, centre: np.ndarray | None
    ) -> None:
        self.binomial = cast(GlmLikelihood, problem.likelihood).binomial
        self.parts, self.centre = list(fitted.normals(problem)), centre
        self.shares = shares[np.concatenate([batch.rows for batch, _, _ in self.parts])]

    def normals(self, rows: LinearRows) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some rows at a time, with the means and sds of their linear predictors by model."""
        for some in slices_with_progress(len(rows.columns), _ROWS_AT_ONCE):
            means, variances, across = [], [], rows.columns[some].T
            for batch, mean, root in self.parts:
                taken = across[batch.columns]
                means.append((mean[:, None] @ taken)[:, 0])
                variances.append(((root.swapaxes(1, 2) @ taken) ** 2).sum(axis=1))
            mean = np.vstack(means).T
            if self.centre is not None:
                mean += (self.centre @ across - mean @ self.shares)[:, None]
            sd = np.sqrt(np.maximum(np.vstack(variances).T, 1e-200))
            yield some, mean + rows.plain.centre[some, None], sd

    def predict(self, rows: LinearRows, link: bool, tail: float | None) -> dict[str, np.ndarray]:
        names = ("mean", "sd") if tail is None else ("mean", "sd", "lower", "upper")
        table, shares = np.zeros((len(names), len(rows.columns))), self.shares
        inverse: Callable[[Any], Any] = expit if self.binomial else np.exp
        with np.errstate(over="ignore", invalid="ignore"):
            for some, mean, sd in self.normals(rows):
                own, variance = (mean, sd**2) if link else self._on_response_scale(mean, sd)
                moments = Mixture(shares, own.T, variance.T)
                table[:2, some] = moments.mean, np.sqrt(moments.variance)
                if tail is not None:
                    ends = Mixture(shares, mean.T, sd.T**2).interval(tail, 1e-4)
                    table[2:, some] = ends if link else inverse(ends)
        return dict(zip(names, table, strict=True))

    def _on_response_scale(self, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.binomial:
            own = np.exp(mean + sd**2 / 2)
            return own, own**2 * np.expm1(sd**2)
        own, variance = np.zeros((2, *mean.shape))
        for some, count in (sd <= _NARROW, 7), (sd > _NARROW, 64):
            nodes, weights = hermegauss(count)
            values = expit(mean[some][:, None] + sd[some][:, None] * nodes)
            own[some] = centre = values @ weights / weights.sum()
            variance[some] = (values - centre[:, None]) ** 2 @ weights / weights.sum()
        return own, variance

    def log_likelihood(
        self, rows: LinearRows, events: np.ndarray, trials: np.ndarray
    ) -> np.ndarray:
        """By Gauss-Hermite quadrature about each integrand's mode."""
        found, (nodes, weights) = np.zeros(len(events)), hermegauss(15)
        logs = np.log(weights / weights.sum()) + nodes**2 / 2
        for some, mean, sd in self.normals(rows):
            y, size = events[some, None], trials[some, None]
            mode, width = self._mode(mean, sd, y, size)
            eta = mode + width * nodes[:, None, None]
            cumulant = size * np.logaddexp(0, eta) if self.binomial else np.exp(eta.clip(max=700))
            each = y * eta - cumulant - ((eta - mean) / sd) ** 2 / 2 + logs[:, None, None]
            found[some] = logsumexp(each + np.log(width / sd * self.shares), axis=(0, 2))
        return found

    def _mode(
        self, mean: np.ndarray, sd: np.ndarray, y: np.ndarray, size: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the width of the peak."""
        eta = np.minimum(mean, 700.0)
        for _ in range(800):
            fitted = size * expit(eta) if self.binomial else np.exp(eta)
            curvature = fitted * (expit(-eta) if self.binomial else 1) + sd**-2
            step = (y - fitted - (eta - mean) / sd**2) / curvature
            eta = eta + step.clip(-1, 1)
            if (step**2 * curvature).max(initial=0) < 1e-4:
                break
        return eta, curvature**-0.5
