"""The normal linear model's posterior and predictive distributions, averaged over the models."""

from typing import Any

import numpy as np
import pandas as pd

from clusterbf.families.gaussian import goodness, prediction
from clusterbf.families.gaussian.densities import densities
from clusterbf.families.gaussian.draws import ScaleDraws, draw_coefficients, draw_scales
from clusterbf.families.gaussian.intervals import central_intervals
from clusterbf.families.gaussian.signs import lacks_draws, signs
from clusterbf.models import Models
from clusterbf.posterior import coefficients
from clusterbf.posterior.conditional import ConditionalPosterior, PredictionOptions, Signs
from clusterbf.posterior.draws import DrawOptions, ParameterDraws
from clusterbf.posterior.mixture import Density
from clusterbf.posterior.new_rows import prediction_table
from clusterbf.posterior.observed import Observed, Source
from clusterbf.posterior.records import DrawnAverages, Precomputed, Ranking
from clusterbf.posterior.sample import ModelSample


class GaussianPosterior(ConditionalPosterior):
    _last_drawn: tuple[tuple[int, int], Models] | None = None

    def log_bayes_factors(self, ranked: Ranking) -> np.ndarray:
        effective = self.problem.effective_size(ranked.models)
        return self.view.prior.log_bayes_factor(ranked.rank, ranked.q, effective)

    def signs(self) -> Signs:
        known = self._precomputed
        return Signs(known.positive, known.positive_se) if known else signs(self.view)

    def r_squared(self) -> float:
        return known.r_squared if (known := self._precomputed) else goodness.r_squared(self.view)

    @property
    def _precomputed(self) -> Precomputed | None:
        averages = self.view.require_averages("Coefficients")
        return averages.precomputed if isinstance(averages, DrawnAverages) else None

    def densities(self, rows: np.ndarray) -> list[Density]:
        return densities(self.view, rows)

    def draw(self, options: DrawOptions) -> ParameterDraws:
        return draw_coefficients(self.problem, self.draw_scales(None, options), options.seed)

    def draw_scales(self, model: Models | None, options: DrawOptions) -> ScaleDraws:
        """Within one model or, for None, over all."""
        models = (
            self._draw_models(options) if model is None else model[np.zeros(options.count, int)]
        )
        return draw_scales(self.problem, self.view.prior, models, options.seed)

    def _draw_models(self, options: DrawOptions) -> Models:
        """New draws can cost a pass over the models, so the last are kept for the same request."""
        pair, estimate, last = self.view.require_pair("Draws"), self.view.estimate, self._last_drawn
        if options.seed == 0 and options.count <= len(kept := estimate.kept_draws(pair)):
            return kept[: options.count]
        if last is None or last[0] != (options.count, options.seed):
            rng = np.random.default_rng([options.seed, 0])
            models = estimate.draw_models(pair, options.count, rng, options.workers)
            last = self._last_drawn = (options.count, options.seed), models
        return last[1]

    def predict(self, new: Any, options: PredictionOptions) -> pd.DataFrame:
        model = self.view.model_named(options.model)
        rows = prediction.read(self.problem, new, options.weights, options.reading)
        columns = prediction.moments(self.view, rows, model)
        if options.tail is not None:
            ends = central_intervals(rows, self.draw_scales(model, options.drawing), options.tail)
            columns["lower"], columns["upper"] = (
                rows.centre + self.problem.regression.lengths[-1] * ends
            )
        return prediction_table(new, rows, columns)

    def fitted(self, source: Source, own: Source | None) -> pd.Series:
        return goodness.fitted(self.view, source, own)

    def residuals(self, source: Source, own: Source | None) -> pd.Series:
        return goodness.residuals(self.view, source, own)

    def score(
        self, source: Source, own: Source | None, model: str, drawing: DrawOptions
    ) -> pd.Series:
        """Over one model, or all if they are at most twice the draws, or else the top and draws."""
        view = self.view
        if str(model).lower() != "average" and (one := view.model_named(model)) is not None:
            sample = ModelSample.exact(one, np.zeros(1))
        elif self.problem.space.count <= 2 * drawing.count and view.has_all_columns:
            sample = view.all_models()
        else:
            sample = view.sample_of(self._draw_models(drawing))
        observed = Observed(self.problem, source)
        rows = prediction.read(self.problem, observed.table, source.weights, source.reading)
        y = goodness.response(view, observed, rows.complete, own)
        logs = np.full(len(y), np.nan)
        logs[rows.complete] = prediction.log_density(view, rows, y[rows.complete], sample)
        return observed.series(logs, "log_density")

    def notes(self) -> list[str]:
        if not self.view.averaged:
            return []
        unsigned = (
            "This result kept no draws, so it lacks the probabilities of signs. Run it again."
        )
        return [*self._on_standard_deviations(), *[unsigned] * lacks_draws(self.view)]

    def _on_standard_deviations(self) -> list[str]:
        problem = self.problem
        if problem.residual_df <= 2:
            return [
                f"With {problem.counted_rows} and {problem.regression.k0} fixed columns, "
                "coefficients and predictions have no standard deviation: that needs n > k0 + 2, "
                "where k0 counts the intercept and the always columns."
            ]
        if drawn := coefficients.variances_from_draws(self.view):
            return [
                "Some columns are so nearly dependent that rounding hides the exact standard "
                f"deviations of predictions and of {', '.join(drawn)}. Those come from drawn "
                "models, and are good to about 1%."
            ]
        widest = np.sort(problem.widths)[::-1][: problem.space.max_size].sum()
        unlimited = (
            problem.space.max_columns is None and len(problem.columns) >= problem.residual_df
        )
        if self.view.averaged_by_draws and unlimited and widest > problem.residual_df - 3:
            return [
                "Models with next to no residual degrees of freedom are allowed. Their variances "
                "are vast and draws seldom meet them, so the standard deviations can be far too "
                "small. Leave out --max-size to rule them out."
            ]
        return []
