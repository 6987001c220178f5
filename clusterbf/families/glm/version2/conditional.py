"""The posterior summaries of a generalised linear model that was stored as a mixture of normals."""

from typing import cast

import numpy as np
from scipy.sparse import csr_array

from clusterbf.families.glm.posterior.conditional import GlmPosterior
from clusterbf.families.glm.posterior.sample import kept
from clusterbf.families.glm.version2 import coefficients, wald
from clusterbf.families.glm.version2.mixture import (
    FINITE,
    NormalFits,
    NormalMixture,
    ReportedNormals,
    thinned,
)
from clusterbf.families.glm.version2.prediction import FromNormals
from clusterbf.models import Models
from clusterbf.posterior.conditional import Signs
from clusterbf.posterior.mixture import Density
from clusterbf.posterior.model_sets import positions_in
from clusterbf.posterior.rescaling import in_order, scattered

_MAX_MODELS = 512
"""That stand for all in a prediction."""


class PosteriorFromNormals(GlmPosterior):
    def _mixture(self, purpose: str) -> NormalMixture:
        return cast(NormalMixture, kept(self.view, purpose))

    def _fits_of(self, models: Models) -> tuple[NormalFits, np.ndarray]:
        """The fits under the view's prior that have the most of these models, and their rows."""
        fits = [
            cast(NormalMixture, self.by_pair[pair]).fitted for pair in self.pairs_of_the_prior()
        ]
        found = ((each, positions_in(each.models, models)) for each in fits)
        return max(found, key=lambda way: (way[1] >= 0).sum())

    def draw_theta(
        self, count: int, rng: np.random.Generator
    ) -> tuple[Models, np.ndarray, csr_array]:
        problem, mixture, k0 = self.problem, self._mixture("Draws"), self.problem.regression.k0
        fitted, which = mixture.fitted, rng.choice(len(mixture.shares), count, p=mixture.shares)
        finite, order, parts = fitted.state[which] == FINITE, [], []
        u = wald.quantiles(
            self.view.prior, fitted.rank[which], fitted.wald[which], rng.random(count)
        )
        u = np.where(finite, u, fitted.u[which])
        for batch in fitted.batches(problem):
            draws = np.flatnonzero(np.isin(which, batch.rows))
            rows, t = (
                np.searchsorted(batch.rows, which[draws]),
                np.where(finite, 1 - u, 1)[draws, None],
            )
            normal = rng.standard_normal((len(draws), batch.columns.shape[1]))
            normal[:, k0:] *= np.sqrt(t)
            theta = batch.anchor[rows] + t * batch.direction[rows]
            for j in range(theta.shape[1]):
                theta[:, j] += (batch.root[rows, j] * normal).sum(axis=1)
            parts.append(scattered(theta, batch.columns[rows], k0 + len(problem.columns)))
            order.append(draws)
        return fitted.models[which], u, in_order(parts, order)

    def stored_log_bayes_factors(self, pair: int, models: Models) -> np.ndarray:
        fitted, found = cast(NormalMixture, self.by_pair[pair]).fitted, np.full(len(models), np.nan)
        rows = positions_in(fitted.models, models)
        some, prior = fitted.at(rows[rows >= 0]), self.view.prior
        logs = some.gain - (prior.form != "bic") * some.log_det / 2
        found[rows >= 0] = (logs + wald.log_integral(prior, some.rank, some.wald)) * (some.rank > 0)
        return found

    def predictor(self, model: Models | None) -> FromNormals | None:
        if model is None:
            mixture = self._mixture("Predictions over all models")
            rows, shares = thinned(mixture.shares, _MAX_MODELS)
            return FromNormals(self.problem, mixture.fitted.at(rows), shares, mixture.slopes)
        fitted, rows = self._fits_of(model)
        return None if rows[0] < 0 else FromNormals(self.problem, fitted.at(rows), np.ones(1), None)

    def quantiles(self, probabilities: list[float]) -> np.ndarray:
        return coefficients.quantiles(self.problem, self._mixture("Quantiles"), probabilities)

    def densities(self, rows: np.ndarray) -> list[Density]:
        return coefficients.densities(self.problem, self._mixture("Densities"), rows)

    def sample_covariance(self, rows: np.ndarray) -> np.ndarray:
        mixture = self._mixture("Coefficients")
        return ReportedNormals.of(self.problem, mixture.fitted).covariance(mixture.shares, rows)

    def means_in(self, models: Models, model: np.ndarray, row: np.ndarray) -> np.ndarray:
        fitted, rows = self._fits_of(models)
        means = np.zeros((len(models), len(self.problem.reported.names)))
        if (rows >= 0).any():
            means[rows >= 0] = ReportedNormals.of(
                self.problem, fitted.at(rows[rows >= 0])
            ).means.toarray()
        return np.asarray(means[model, row])

    def signs(self) -> Signs:
        positive = self._mixture("Signs").positive
        return Signs(positive, np.zeros(len(positive)))

    def on_separation(self) -> str:
        said = (
            "Its Bayes factor is a limit, or is test-based under complete separation. Its "
            "coefficients are posterior modes, whose size the prior sets."
        )
        if self.view.pair is not None:
            said += f" Such models hold {self._mixture('').separated.sum():.4f} of the probability."
        return said

    def notes(self) -> list[str]:
        stored = (
            "This result is from clusterbf 0.2.0, whose Bayes factors could select noise, and "
            "whose coefficients could be far off with few events. Run it again for today's method."
        )
        return [stored, *super().notes()]
