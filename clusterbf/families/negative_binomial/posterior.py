"""What κ adds to a Poisson's posterior: its own summary, and the probabilities of new counts.

Each draw of the coefficients has the κ that maximises the likelihood given them.
"""

import numpy as np
from scipy.special import betaln, gammaln

from clusterbf.families.glm.posterior.from_draws import PosteriorFromDraws
from clusterbf.families.glm.posterior.prediction import FromDraws
from clusterbf.posterior.draws import DrawOptions, ParameterDraws

_LEAST_KAPPA = 1e-100
"""Stands for 0, where the formulas have the Poisson's as their limit."""


class _CountsFromDraws(FromDraws):
    def log_likelihood_by_draw(
        self, events: np.ndarray, size: np.ndarray, eta: np.ndarray
    ) -> np.ndarray:
        """log Γ(y + θ)/(Γ(θ) θ^y) + yη − (y + θ) log(1 + κμ), with θ = 1/κ."""
        kappa, some = np.maximum(self.nuisance, _LEAST_KAPPA), np.maximum(events, 1)
        rising = (gammaln(some) - betaln(some, 1 / kappa) + some * np.log(kappa)) * (events > 0)
        damping = np.logaddexp(0, eta + np.log(kappa))
        return np.asarray(rising + events * eta - (events + 1 / kappa) * damping)


class NegativeBinomialPosterior(PosteriorFromDraws):
    predictor_type = _CountsFromDraws

    def draw(self, options: DrawOptions) -> ParameterDraws:
        """σ is √κ: the coefficient of variation of the rates that the terms leave unexplained."""
        picked = self.picked(options.count, np.random.default_rng(options.seed))
        kappa = self.sample("Draws").joint.nuisance[picked]
        return super().draw(options)._replace(sigma=np.sqrt(kappa))

    def notes(self) -> list[str]:
        if self.view.pair is None:
            return super().notes()
        kappa = float(np.median(self.sample("").joint.nuisance))
        said = (
            f"The variance of a count is mean + {kappa:.3g} * mean^2, so theta is {1 / kappa:.3g}."
            if kappa
            else "The likeliest models show no overdispersion, and are Poisson regressions."
        )
        return [said, *super().notes()]
