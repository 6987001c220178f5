"""The interface to all that depends on the family once the run is over."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.options import ReadOptions
from clusterbf.posterior.draws import DrawOptions, ParameterDraws
from clusterbf.posterior.mixture import Density
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.observed import Source
from clusterbf.posterior.records import Ranking
from clusterbf.posterior.rescaling import rescaling
from clusterbf.problem.least_squares import available_terms

Per: TypeAlias = Literal["sd"] | Mapping[str, float] | None
"""The change in each column that a ratio is for: see `Result.ratios`."""


class Signs(NamedTuple):
    """By coefficient: P(β > 0 | its term is in), and its Monte Carlo standard error if known."""

    positive: np.ndarray
    se: np.ndarray


class PredictionOptions(NamedTuple):
    """The arguments of `Result.predict`. `tail` is (1 − level)/2, or None for no interval."""

    model: str
    tail: float | None
    link: bool
    weights: Any
    reading: ReadOptions
    drawing: DrawOptions


class ConditionalPosterior:
    """The posterior of the parameters and of new rows given each model, averaged over the models.

    A family overrides what it can give. The first four defaults call its marginal likelihood, and
    the others give nothing or refuse. `rows` are positions among the reported coefficients, and
    `own` is the source of the fit's rows, if the result still knows it.
    """

    def __init__(self, view: ModelPosterior) -> None:
        self.view, self.problem = view, view.problem

    def log_bayes_factor(self, model: Models) -> float:
        """Of any one allowed model. Raises an InputError if the result can't tell."""
        view, terms = self.view, model.terms
        if len(gone := terms[~available_terms(self.problem)[terms]]):
            raise InputError(
                f"{self.problem.terms[gone[0]]} is in no drawn model, or in a batch is improbable, "
                "and with over 500 columns a result doesn't keep such terms. This model's "
                "probability is at most "
                f"{view.posterior.inclusion[terms].min():.2g}; clusterbf.compare_models gives its "
                "Bayes factor from the data."
            )
        return float(view.fitter.marginal.log_bayes_factors(view.prior, model)[0])

    def log_bayes_factors(self, ranked: Ranking) -> np.ndarray:
        """Of models that were ranked under any prior of the run; NaN where they are unknown."""
        return self.view.fitter.marginal.log_bayes_factors(self.view.prior, ranked.models)

    def means_in(self, models: Models, model: np.ndarray, row: np.ndarray) -> np.ndarray:
        """The posterior mean of the candidate's coefficient `row[i]` in `models[model[i]]`."""
        return self.view.fitter.moments(models).along(rescaling(self.problem).slope, model, row)[0]

    def sample_covariance(self, rows: np.ndarray) -> np.ndarray:
        """These rows and columns of `DrawnAverages.covariance`, where that was not stored."""
        return self.view.mixed_moments.covariance(rescaling(self.problem).slope[rows])

    def signs(self) -> Signs:
        return Signs(*np.full((2, len(self.problem.reported.names)), np.nan))

    def r_squared(self) -> float | None:
        return None

    def has_medians(self) -> bool:
        """Whether some coefficient's median stands for a mean that may not exist."""
        return False

    def notes(self) -> list[str]:
        """Cautions on the coefficients, for the summary."""
        return []

    def ratios(self, tail: float, per: Per = None) -> pd.DataFrame:
        raise InputError(
            "Odds, rate and hazard ratios are for a --family with a logit or a log link."
        )

    def survival(self, new: Any, times: Any, reading: ReadOptions) -> pd.DataFrame:
        raise InputError(
            "Survival curves are for Cox regression, whose response is Surv(time, status)."
        )

    def densities(self, rows: np.ndarray) -> list[Density]:
        raise self._refusal("Posterior densities")

    def draw(self, options: DrawOptions) -> ParameterDraws:
        raise self._refusal("Draws and credible intervals")

    def predict(self, new: Any, options: PredictionOptions) -> pd.DataFrame:
        raise self._refusal("Predictions")

    def fitted(self, source: Source, own: Source | None) -> pd.Series:
        raise self._refusal("Fitted values")

    def residuals(self, source: Source, own: Source | None) -> pd.Series:
        raise self._refusal("Residuals")

    def score(
        self, source: Source, own: Source | None, model: str, drawing: DrawOptions
    ) -> pd.Series:
        raise self._refusal("Predictive densities")

    def _refusal(self, subject: str) -> InputError:
        return InputError(f"{subject} are not available for the family {self.problem.family}.")
