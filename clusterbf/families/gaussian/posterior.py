"""The posterior and predictive distributions of the normal linear model."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from clusterbf._util.warn import warn
from clusterbf.errors import InputError
from clusterbf.families.gaussian import evidence, goodness, prediction
from clusterbf.families.gaussian.bounds import bounds
from clusterbf.families.gaussian.drawn import Fitted
from clusterbf.families.gaussian.draws import Drawing, DrawSource
from clusterbf.models import Models
from clusterbf.options import ReadOptions
from clusterbf.posterior import coefficients
from clusterbf.posterior.estimate import Ranking, Signs
from clusterbf.posterior.observed import Source
from clusterbf.posterior.rescaling import rescaling
from clusterbf.posterior.view import View


class GaussianAnswers:
    """`own` is the source of the fit's rows, if the result still knows it."""

    def __init__(self, view: View) -> None:
        self.view = view

    @cached_property
    def draws(self) -> DrawSource:
        return DrawSource(self.view)

    def log_bayes_factor(self, model: Models) -> float:
        """Of any one."""
        view, problem, terms = self.view, self.view.problem, model.terms
        if len(gone := terms[~evidence.weighable(problem)[terms]]):
            raise InputError(
                f"{problem.terms[gone[0]]} is in no drawn model, and with over 500 columns a "
                "result keeps only those that are. This model's probability is at most "
                f"{view.posterior.inclusion[terms].min():.2g}; clusterbf.compare_models gives its "
                "Bayes factor from the data."
            )
        return float(evidence.exactly(problem, view.prior, model)[0])

    def log_bayes_factors(self, ranked: Ranking) -> np.ndarray:
        """Of models that were ranked under any prior."""
        effective = self.view.problem.effective_size(ranked.models)
        return self.view.prior.log_bayes_factor(ranked.rank, ranked.q, effective)

    def signs(self) -> Signs:
        from clusterbf.families.gaussian.signs import signs

        return signs(self.view)

    def means_in(self, models: Models, model: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Of some candidates' coefficients, each in its own one of the models."""
        fitted = Fitted(self.view.problem, self.view.prior, models)
        return fitted.moments(rescaling(self.view.problem).slope, fitted.place[model], row)[0]

    def drawn_covariance(self, rows: np.ndarray) -> np.ndarray:
        """As in DrawnAverages, where those have none."""
        return self.view.mixed.covariance(rescaling(self.view.problem).slope[rows])

    def densities(self, rows: np.ndarray) -> list[Any]:
        from clusterbf.families.gaussian.densities import densities

        return densities(self.view, rows)

    def ratios(self, side: float, per: Any = None) -> pd.DataFrame:
        raise InputError(
            "Odds and rate ratios are for --family binomial and poisson, and their quasi forms."
        )

    def r_squared(self) -> float | None:
        return goodness.r_squared(self.view)

    def has_medians(self) -> bool:
        return False

    def notes(self) -> list[str]:
        return coefficients.cautions(self.view) if self.view.averaged else []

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
        view, problem = self.view, self.view.problem
        chosen = prediction.choose(view, model)
        rows = prediction.read(problem, new, weights, reading)
        if weights is None and (caution := prediction.weight_caution(problem)):
            warn(caution)
        table = prediction.moments(view, rows, chosen)
        if side is not None:
            table |= bounds(problem, rows, self.draws.sample(chosen, *drawing), side)
        return prediction.frame(new, rows, table)

    def fitted(self, source: Source, own: Source | None) -> pd.Series:
        return goodness.fitted(self.view, source, own)

    def residuals(self, source: Source, own: Source | None) -> pd.Series:
        return goodness.residuals(self.view, source, own)

    def score(self, source: Source, own: Source | None, model: str, drawing: Drawing) -> pd.Series:
        from clusterbf.families.gaussian import scoring

        if source.weights is None and (caution := scoring.weight_caution(self.view.problem)):
            warn(caution)
        return scoring.score(self.view, source, own, scoring.mixture(self.draws, model, *drawing))
