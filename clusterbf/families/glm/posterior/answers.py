"""The questions of `results.linear.answers`, for generalised linear models.

A subclass supplies what depends on how the posterior was stored.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array

from clusterbf._util.checks import whole
from clusterbf.errors import InputError
from clusterbf.families.gaussian.densities import Density
from clusterbf.families.gaussian.draws import MOST_DRAWS, Drawing, DrawSource, Sample
from clusterbf.families.gaussian.prediction import choose, frame
from clusterbf.families.glm.posterior import observed, prediction, ratios
from clusterbf.families.glm.posterior.prediction import Predictor
from clusterbf.families.glm.posterior.sample import GlmAverages, kept, rows_in
from clusterbf.families.glm.posterior.theta import reporting
from clusterbf.families.glm.problem.likelihood import GlmLikelihood
from clusterbf.families.marginal import MarginalLikelihood
from clusterbf.models import Models
from clusterbf.options import ReadOptions
from clusterbf.posterior.estimate import Ranking, Signs
from clusterbf.posterior.observed import Observed, Source
from clusterbf.posterior.view import View, label
from clusterbf.report.digits import listed


class GlmAnswers(ABC):
    def __init__(self, view: View, marginal: Callable[[], MarginalLikelihood]) -> None:
        self.view, self.problem, self._marginal = view, view.problem, marginal
        self.likelihood = cast(GlmLikelihood, view.problem.likelihood)

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> tuple[Models, np.ndarray, csr_array]:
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
    def densities(self, rows: np.ndarray) -> list[Density]: ...

    @abstractmethod
    def drawn_covariance(self, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def means_in(self, models: Models, model: np.ndarray, row: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def signs(self) -> Signs: ...

    @abstractmethod
    def on_separation(self) -> str:
        """What separation does to this result's numbers."""

    @cached_property
    def draws(self) -> DrawSource:
        return _Draws(self)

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
            ranked = np.append(top.log_bayes_factor, np.nan)[rows_in(top.models, models)]
            found = np.where(np.isnan(found), ranked, found)
        for pair in range(len(self.problem.pairs)):
            found = np.where(np.isnan(found), self.stored_log_bayes_factors(pair, models), found)
        if (lacking := np.isnan(found)).any() and self.likelihood.rows:
            found[lacking] = self._marginal().log_bayes_factors(self.view.prior, models[lacking])
        return found

    def ratios(self, side: float, per: ratios.Per = None) -> pd.DataFrame:
        averages = kept(self.view, "Ratios")
        self.view.require_averages("Ratios")
        return ratios.ratios(self.problem, averages, self.quantiles([0.5, side, 1 - side]), per)

    def r_squared(self) -> None:
        return None

    def has_medians(self) -> bool:
        return False

    def notes(self) -> list[str]:
        found = (terms for each in self.by_pair for terms in self.view.terms(each.separating))
        sets = [" + ".join(terms) for terms in dict.fromkeys(found)]
        said = (
            f"Separation: a model with {listed(sets)} predicts some outcomes perfectly, so its "
            "maximum likelihood estimate is infinite."
        )
        return [f"{said} {self.on_separation()}"] if sets else []

    def predict(
        self,
        new: Any,
        reading: ReadOptions,
        model: str,
        side: float | None,
        weights: Any,
        link: bool,
        drawing: Drawing,
    ) -> pd.DataFrame:
        predictor, rows = self._named(model), prediction.read(self.problem, new, reading)
        return frame(new, rows.plain, predictor.predict(rows, link, side))

    def fitted(self, source: Source, own: Source | None) -> pd.Series:
        seen = self._observed(source)
        return seen.series(self._means(seen), "fitted")

    def residuals(self, source: Source, own: Source | None) -> pd.Series:
        means = self._means(seen := self._observed(source))
        return seen.series(seen.response(~np.isnan(means), []) - means, "residual")

    def score(self, source: Source, own: Source | None, model: str, drawing: Drawing) -> pd.Series:
        if self.likelihood.quasi:
            raise InputError(
                f"A {self.problem.family} model has a mean and a variance, but no probabilities to "
                "score. Compare its predictions with the outcomes instead."
            )
        seen = self._observed(source)
        return seen.series(observed.log_probabilities(seen, self._named(model)), "log_density")

    def _observed(self, source: Source) -> Observed:
        return Observed(self.problem, source, labels=self.likelihood.binomial)

    def _means(self, seen: Observed) -> np.ndarray:
        self.view.require_averages("Fitted values and residuals")
        return observed.means(seen, self._named("average"))

    def _named(self, model: str) -> Predictor:
        if (predictor := self.predictor(choose(self.view, model))) is None:
            raise InputError(
                f"The run kept no fit of the {model} model under {self.view.model_prior.name}. Add "
                "that with --model-prior (model_prior= in Python) and run again."
            )
        return predictor


class _Draws(DrawSource):
    """σ is the root of the dispersion that the fit takes."""

    def __init__(self, answers: GlmAnswers) -> None:
        super().__init__(answers.view)
        self.answers = answers

    def coefficients(self, count: int, seed: int, workers: int | None) -> tuple[Sample, csc_array]:
        count, seed = whole("The count of draws", count, 1, MOST_DRAWS), whole("The seed", seed, 0)
        models, u, theta = self.answers.draw(count, np.random.default_rng(seed))
        offset, matrix = reporting(self.view.problem)
        constant = csc_array(np.ones((count, 1))) @ csc_array(offset[None])
        sigma = np.full(count, self.answers.likelihood.scale**0.5)
        return Sample(models, u, sigma, [], np.arange(count)), (theta @ matrix.T + constant).tocsc()
