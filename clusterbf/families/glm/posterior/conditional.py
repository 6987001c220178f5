"""A generalised linear model's posterior and predictive distributions, with no rows at hand.

A subclass supplies what depends on how the posterior of the coefficients was stored.
"""

from abc import ABC, abstractmethod
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array

from clusterbf._util.messages import abridged
from clusterbf.errors import InputError
from clusterbf.families.glm.posterior import observed, prediction, ratios
from clusterbf.families.glm.posterior.prediction import Predictor
from clusterbf.families.glm.posterior.sample import GlmAverages, kept
from clusterbf.families.glm.posterior.theta import reporting
from clusterbf.families.glm.problem.likelihood import GlmLikelihood
from clusterbf.models import Models
from clusterbf.posterior.conditional import ConditionalPosterior, Per, PredictionOptions
from clusterbf.posterior.draws import DrawOptions, ParameterDraws
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.model_sets import positions_in
from clusterbf.posterior.new_rows import prediction_table
from clusterbf.posterior.observed import Observed, Source
from clusterbf.posterior.records import Ranking
from clusterbf.posterior.view import label


class GlmPosterior(ConditionalPosterior, ABC):
    def __init__(self, view: ModelPosterior) -> None:
        super().__init__(view)
        self.likelihood = cast(GlmLikelihood, view.problem.likelihood)

    @abstractmethod
    def draw_theta(
        self, count: int, rng: np.random.Generator
    ) -> tuple[Models, np.ndarray, csr_array]:
        """So many draws of the model, of u = 1/(1 + g) and of θ."""

    @abstractmethod
    def stored_log_bayes_factors(self, pair: int, models: Models) -> np.ndarray:
        """Under the view's prior, from what this pair stored; NaN where that doesn't say."""

    @abstractmethod
    def predictor(self, model: Models | None) -> Predictor | None:
        """For one model, if the result kept enough of it, or for the average over all."""

    @abstractmethod
    def quantiles(self, probabilities: list[float]) -> np.ndarray:
        """(coefficients, probabilities), given inclusion."""

    @abstractmethod
    def on_separation(self) -> str:
        """What separation does to this result's numbers."""

    def draw(self, options: DrawOptions) -> ParameterDraws:
        """σ is the root of the dispersion that the fit takes."""
        models, u, theta = self.draw_theta(options.count, np.random.default_rng(options.seed))
        offset, matrix = reporting(self.problem)
        constant = csc_array(np.ones((len(u), 1))) @ csc_array(offset[None])
        sigma = np.full(len(u), self.likelihood.scale**0.5)
        return ParameterDraws(models, u, sigma, (theta @ matrix.T + constant).tocsc())

    @property
    def by_pair(self) -> list[GlmAverages]:
        pairs = range(len(self.problem.pairs))
        return [cast(GlmAverages, self.view.estimate.averages(pair)) for pair in pairs]

    def pairs_of_the_prior(self) -> list[int]:
        """Those of the run that have the view's prior on the coefficients."""
        pairs = enumerate(self.problem.pairs)
        return [pair for pair, (prior, _) in pairs if prior.name == self.view.prior.name]

    def log_bayes_factor(self, model: Models) -> float:
        if np.isnan(found := self._log_bayes_factors(model)[0]):
            raise InputError(
                f"The model {label(self.view.terms(model)[0])} is not among those that the run "
                f"kept, and a saved {self.problem.family} result has no rows to fit it to. "
                "clusterbf.compare_models gives its Bayes factor from the data."
            )
        return float(found)

    def log_bayes_factors(self, ranked: Ranking) -> np.ndarray:
        return self._log_bayes_factors(ranked.models)

    def _log_bayes_factors(self, models: Models) -> np.ndarray:
        """NaN for one that the run did not keep, once the rows are gone."""
        found = np.where(models.sizes, np.nan, 0)
        for pair in self.pairs_of_the_prior():
            top = self.view.estimate.top(*self.problem.pairs[pair])
            ranked = np.append(top.log_bayes_factor, np.nan)[positions_in(top.models, models)]
            found = np.where(np.isnan(found), ranked, found)
        for pair in range(len(self.problem.pairs)):
            found = np.where(np.isnan(found), self.stored_log_bayes_factors(pair, models), found)
        if (lacking := np.isnan(found)).any() and self.likelihood.rows:
            found[lacking] = self.view.fitter.marginal.log_bayes_factors(
                self.view.prior, models[lacking]
            )
        return found

    def ratios(self, tail: float, per: Per = None) -> pd.DataFrame:
        averages = kept(self.view, "Ratios")
        self.view.require_averages("Ratios")
        return ratios.ratios(self.problem, averages, self.quantiles([0.5, tail, 1 - tail]), per)

    def notes(self) -> list[str]:
        found = (terms for each in self.by_pair for terms in self.view.terms(each.separating))
        sets = [" + ".join(terms) for terms in dict.fromkeys(found)]
        said = (
            f"Separation: a model with {abridged(sets)} predicts some outcomes perfectly, so its "
            "maximum likelihood estimate is infinite."
        )
        return [f"{said} {self.on_separation()}"] if sets else []

    def predict(self, new: Any, options: PredictionOptions) -> pd.DataFrame:
        predictor = self._named(options.model)
        rows = prediction.read(self.problem, new, options.reading)
        return prediction_table(
            new, rows.plain, predictor.predict(rows, options.link, options.tail)
        )

    def fitted(self, source: Source, own: Source | None) -> pd.Series:
        rows = self._observed(source)
        return rows.series(self._means(rows), "fitted")

    def residuals(self, source: Source, own: Source | None) -> pd.Series:
        means = self._means(rows := self._observed(source))
        return rows.series(rows.response(~np.isnan(means), []) - means, "residual")

    def score(
        self, source: Source, own: Source | None, model: str, drawing: DrawOptions
    ) -> pd.Series:
        if self.likelihood.quasi:
            raise InputError(
                f"A {self.problem.family} model has a mean and a variance, but no probabilities to "
                "score. Compare its predictions with the outcomes instead."
            )
        rows = self._observed(source)
        return rows.series(observed.log_probabilities(rows, self._named(model)), "log_density")

    def _observed(self, source: Source) -> Observed:
        return Observed(self.problem, source, labels=self.likelihood.binomial)

    def _means(self, rows: Observed) -> np.ndarray:
        self.view.require_averages("Fitted values and residuals")
        return observed.means(rows, self._named("average"))

    def _named(self, model: str) -> Predictor:
        if (predictor := self.predictor(self.view.model_named(model))) is None:
            raise InputError(
                f"The run kept no fit of the {model} model under {self.view.model_prior.name}. Add "
                "that with --model-prior (model_prior= in Python) and run again."
            )
        return predictor
