"""A generalised linear model's posterior summaries, as Monte Carlo estimates from stored draws."""

from itertools import compress
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from clusterbf._util.messages import abridged
from clusterbf.families.glm.posterior.conditional import GlmPosterior
from clusterbf.families.glm.posterior.prediction import FromDraws
from clusterbf.families.glm.posterior.sample import PosteriorSample, interpolated, kept
from clusterbf.families.glm.posterior.theta import reporting, theta_matrix
from clusterbf.models import Models
from clusterbf.posterior.conditional import Signs
from clusterbf.posterior.mixture import Density, Mixture
from clusterbf.posterior.model_sets import positions_in

_MIN_DRAWS = 64
"""Of one model, for its predictions."""
_KERNELS, _POINTS, _BANDWIDTH = 2000, 400, 0.2
"""A density's normal kernels, the points of its curve, and the kernels' sd beside its own."""
_TAIL, _REACH = 0.001, 4
"""A curve leaves out this tail, and what lies beyond so many times the central 68% interval."""
_HEAVY_TAIL = 0.025
"""What a covariance winsorises on each side of a heavy-tailed coefficient."""


class PosteriorFromDraws(GlmPosterior):
    predictor_type = FromDraws

    def sample(self, purpose: str) -> PosteriorSample:
        return cast(PosteriorSample, kept(self.view, purpose))

    def _samples_of_the_prior(self) -> list[PosteriorSample]:
        return [cast(PosteriorSample, self.by_pair[pair]) for pair in self.pairs_of_the_prior()]

    def picked(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The stored draws in a random order, which repeats if more are asked for."""
        return np.resize(rng.permutation(len(self.sample("Draws").joint.g)), count)

    def draw_theta(
        self, count: int, rng: np.random.Generator
    ) -> tuple[Models, np.ndarray, csr_array]:
        joint, picked = self.sample("Draws").joint, self.picked(count, rng)
        theta = joint.theta(self.problem)[picked]
        return joint.models[joint.model[picked]], 1 / (1 + joint.g[picked]), theta

    def stored_log_bayes_factors(self, pair: int, models: Models) -> np.ndarray:
        sample = cast(PosteriorSample, self.by_pair[pair])
        prior = [each.name for each in self.problem.priors].index(self.view.prior.name)
        known, logs = sample.best, sample.best_log_bayes_factor[prior]
        if pair in self.pairs_of_the_prior():
            known = Models.joined([sample.drawn, known])
            logs = np.append(sample.drawn_log_bayes_factor, logs)
        return np.asarray(np.append(logs, np.nan)[positions_in(known, models)])

    def predictor(self, model: Models | None) -> FromDraws | None:
        if model is None:
            draws = self.sample("Predictions over all models").joint
            chosen = np.arange(len(draws.g))
        else:
            stored = (
                d for each in self._samples_of_the_prior() for d in (each.singles, each.joint)
            )
            found = ((d, np.flatnonzero(d.model == positions_in(d.models, model))) for d in stored)
            draws, chosen = max(found, key=lambda each: len(each[1]))
        if len(chosen) < _MIN_DRAWS:
            return None
        heavy_tailed = bool(draws.heavy_tailed(self.view.prior)[chosen].any())
        theta = draws.theta(self.problem)[chosen]
        nuisance = draws.nuisance[chosen] if len(draws.nuisance) else draws.nuisance
        return self.predictor_type(self.likelihood.distribution, theta, heavy_tailed, nuisance)

    def quantiles(self, probabilities: list[float]) -> np.ndarray:
        return interpolated(self.sample("Quantiles").quantiles, probabilities)

    def densities(self, rows: np.ndarray) -> list[Density]:
        return [_density(self.sample("Densities"), row) for row in rows.tolist()]

    def sample_covariance(self, rows: np.ndarray) -> np.ndarray:
        """Of the draws, with heavy-tailed coefficients winsorised."""
        sample, (offset, matrix) = self.sample("Coefficients"), reporting(self.problem)
        values = (sample.joint.theta(self.problem) @ matrix[rows].T).tocsr()
        ends = interpolated(sample.quantiles[rows], [_HEAVY_TAIL, 1 - _HEAVY_TAIL]).T - offset[rows]
        limits = np.where(sample.heavy_tailed[rows], ends, [[-np.inf], [np.inf]])
        values.data = values.data.clip(*limits[:, values.indices])
        mean = values.mean(axis=0)
        return np.asarray((values.T @ values).toarray() / values.shape[0] - np.outer(mean, mean))

    def means_in(self, models: Models, model: np.ndarray, row: np.ndarray) -> np.ndarray:
        """The posterior modes stand for the means. They are 0 in a model that was not kept."""
        found, matrix = np.zeros(len(model)), reporting(self.problem)[1]
        for sample in self._samples_of_the_prior():
            place = positions_in(sample.best, models)[model]
            if (known := place >= 0).any():
                modes = theta_matrix(self.problem, sample.best, sample.best_modes) @ matrix.T
                found[known] = modes[place[known], row[known]]
        return found

    def has_medians(self) -> bool:
        averages = self.view.require_averages("") if self.view.averaged else None
        return isinstance(averages, PosteriorSample) and bool(averages.heavy_tailed.any())

    def signs(self) -> Signs:
        sample = self.sample("Signs")
        return Signs(sample.positive, sample.positive_se)

    def on_separation(self) -> str:
        said = "The data bound its coefficients on one side only, and the prior sets their size."
        if self.view.prior.form == "bic":
            said += " Under bic, the coefficients of such a model take the unit information prior."
        if self.view.pair is not None:
            joint = self.sample("").joint
            said += (
                f" Such models hold {joint.separated[joint.model].mean():.3f} of the probability."
            )
        return said

    def notes(self) -> list[str]:
        said, names = super().notes(), self.problem.reported.names
        if self.view.averaged and (heavy := list(compress(names, self.sample("").heavy_tailed))):
            said.append(
                "Under separation a posterior can have no mean. So for "
                f"{'every coefficient' if len(heavy) == len(names) else abridged(heavy)}, the mean "
                "given inclusion is the median, and the sd is half of the central 68% interval. "
                "The same goes for predictions on the link scale from such models."
            )
        return said


def _density(sample: PosteriorSample, row: int) -> Density:
    """A kernel density estimate from evenly spread quantiles. `eb-local` can add to the spike."""
    values = interpolated(sample.quantiles[row], (np.arange(_KERNELS) + 0.5) / _KERNELS)
    spike = float(1 - sample.inclusion[row] * np.mean(values != 0))
    values = values[np.abs(values) > 0]
    if len(values) < 2:
        return Density.without_curve(spike, "No draw that the result kept holds it.")
    first, low, median, high, last = np.quantile(values, [_TAIL, 0.16, 0.5, 0.84, 1 - _TAIL])
    first, last = (
        max(first, median - _REACH * (median - low)),
        min(last, median + _REACH * (high - median)),
    )
    width = _BANDWIDTH * (high - low) / 2
    at = np.linspace(first - width, last + width, _POINTS)
    weights, variance = np.full(len(values), 1 / len(values)), np.full((1, 1), width**2)
    return Density.of(spike, Mixture(weights, values[:, None], variance), at)
