"""The one result type."""

import os
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clusterbf.engine.partial import Partial
from clusterbf.engine.plan import Plan
from clusterbf.errors import InputError, tolerated, whole
from clusterbf.priors.models import ModelPriorLike
from clusterbf.results import averaging, document, layout, prediction, summary, tables
from clusterbf.results.draws import Draws, Sampler, intervals, tail
from clusterbf.results.notes import notes
from clusterbf.results.view import View
from clusterbf.version import __version__


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The posterior over all models. It shows one pair of priors, and `under` shows another.

    Every table is made anew when asked for, so changing one changes nothing here.
    """

    plan: Plan
    total: Partial
    _shown: tuple[str, ...] = ()
    package_version: str = __version__

    @cached_property
    def _view(self) -> View:
        problem = self.plan.problem
        prior, model_prior = self._shown or (problem.priors[0], problem.model_priors[0])
        return View(problem, self.total, problem.prior(prior), problem.model_prior(model_prior))

    @cached_property
    def _views(self) -> list[View]:
        run = [View(self.plan.problem, self.total, *pair) for pair in self.plan.problem.pairs]
        return [self._view, *(view for view in run if view.names != self._view.names)]

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.plan, self._view)

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.plan.problem.regression.n

    @property
    def terms(self) -> tuple[str, ...]:
        """The candidates."""
        return self.plan.problem.terms

    @property
    def models(self) -> int:
        """The number of allowed models."""
        return self.plan.problem.models

    @property
    def prior(self) -> str:
        return self._view.prior.name

    @property
    def model_prior(self) -> str:
        return self._view.model_prior.name

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """(prior, model prior): the pair shown, and then the run's others."""
        return [view.names for view in self._views]

    @property
    def settings(self) -> dict[str, Any]:
        return document.settings(self.plan.problem)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was dropped, left out or skipped, and other cautions."""
        return notes(self._view)

    @property
    def log_normalizer(self) -> float:
        """log Σ B·P(model)."""
        return self._view.posterior.log_normalizer

    @property
    def omitted_mass_bound(self) -> float:
        """A bound on the error that a tolerance left in any probability; not in coefficients."""
        return self._view.posterior.omitted_mass_bound

    @property
    def saturated_probability(self) -> float:
        """The probability of the models with k + k0 = n."""
        return self._view.posterior.saturated

    @property
    def inclusion(self) -> pd.Series:
        """The posterior probability that each term is in the model."""
        return tables.by_term(self._view, self._view.posterior.inclusion, "inclusion")

    @property
    def prior_inclusion(self) -> pd.Series:
        return tables.by_term(self._view, self._view.model_prior.inclusion, "prior_inclusion")

    @property
    def dimension(self) -> pd.Series:
        """The posterior probability of each number of terms, from 0 to p."""
        return tables.by_size(self._view.posterior.dimension, "dimension")

    @property
    def prior_dimension(self) -> pd.Series:
        return tables.by_size(self._view.model_prior.dimension, "prior_dimension")

    @property
    def median_model(self) -> tuple[str, ...]:
        """The terms whose inclusion probability is above 1/2."""
        return self._view.terms(np.array([self._view.median_model]))[0]

    @property
    def top_models(self) -> pd.DataFrame:
        """The most probable models, best first: terms, size, probability, log_bayes_factor."""
        return tables.top_models(self._view)

    @property
    def top_proved(self) -> int:
        """How many of the first `top_models` are proved to be the top: all, with no tolerance."""
        return self._view.top_proved

    @property
    def averaged(self) -> bool:
        """Whether there are coefficients and joint inclusion probabilities for this pair."""
        return self._view.averaged

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each column's posterior mean and sd over all models, and over those that hold it."""
        return averaging.coefficients(self._view)

    @property
    def covariance(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients."""
        return averaging.covariance(self._view)

    @property
    def joint_inclusion(self) -> pd.DataFrame:
        """P(both terms are in)."""
        return averaging.joint_inclusion(self._view)

    @property
    def conditional_inclusion(self) -> pd.DataFrame:
        """P(the row's term is in | the column's term is in)."""
        return averaging.conditional_inclusion(self._view)

    @property
    def jointness(self) -> pd.DataFrame:
        """Ley and Steel's measure: P(both terms are in) / P(exactly one is in)."""
        return averaging.jointness(self._view)

    def under(
        self,
        prior: str | None = None,
        model_prior: ModelPriorLike | None = None,
        *,
        tolerance: float | None = None,
    ) -> "Result":
        """The same run under one of its priors, and one of its model priors or any by size.

        If the run skipped models, a new model prior has its own `omitted_mass_bound`. It is
        refused if that is above `tolerance`, which is the run's by default.
        """
        problem = self.plan.problem
        names = (
            self.prior if prior is None else problem.prior(prior).name,
            self.model_prior if model_prior is None else problem.model_prior(model_prior).name,
        )
        other = replace(self, _shown=names)
        bound = other.omitted_mass_bound
        allowed = problem.tolerance if tolerance is None else tolerated(tolerance)
        if names not in self.pairs and bound > allowed:
            raise InputError(
                f"Under the model prior {names[1]}, the models that this run skipped may hold "
                f"{bound:.3g} of the probability, which is above the tolerance of {allowed:g}. "
                "Run again with that --model-prior, or accept more with --tolerance (tolerance= in "
                "Python)."
            )
        return other

    def compare(self, what: str = "inclusion", count: int = 10) -> pd.DataFrame:
        """Probabilities with a column for each pair: "inclusion", "dimension" or "top_models".

        "top_models" has the first `count` models of every pair, under all the pairs.
        """
        return tables.compare(self._views, what, whole("count", count))

    def draws(self, count: int = 4000, seed: int = 0, *, workers: int | None = None) -> Draws:
        """Independent draws of the model, g, σ and the coefficients, from all models' posterior."""
        return self._sampler.draws(count, seed, workers)

    def intervals(
        self,
        level: float = 0.95,
        *,
        given_inclusion: bool = False,
        count: int = 4000,
        seed: int = 0,
        workers: int | None = None,
    ) -> pd.DataFrame:
        """Central credible intervals of the coefficients: lower, median, upper and draws used."""
        side = tail(level)
        draws = self.draws(count, seed, workers=workers)
        return intervals(self.plan.problem, draws, side, given_inclusion)

    def predict(
        self,
        new: Any,
        model: str = "average",
        level: float | None = 0.95,
        *,
        weights: Any = None,
        count: int = 4000,
        seed: int = 0,
        workers: int | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """The predictive mean, sd, lower, upper and outside_span of each row of `new`.

        `new` is a frame or a path, read with the options of `fit`. `model` is "average", "median"
        or "best". The mean and sd are exact. The interval comes from `count` draws, and
        `level=None` leaves it out. A new row's variance is σ²/weight. The weight is 1 by default,
        and `weights=inf` gives the regression function itself.
        """
        side = None if level is None else tail(level)
        index = prediction.choose(self._view, model)
        rows = prediction.read(self.plan.problem, new, weights, reading)
        if weights is None and (caution := prediction.weight_caution(self.plan.problem)):
            warnings.warn(caution, stacklevel=2)
        table = prediction.moments(self._view, rows, index)
        if side is not None:
            drawn = self._sampler.sample(index, count, seed, workers)
            table |= prediction.bounds(self.plan.problem, rows, drawn, side)
        return prediction.frame(new, rows, table)

    def summary(self, width: int = 80) -> str:
        """The main tables and the notes, as text."""
        return summary.as_text(self._views, max(width, 40))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return document.document(self._views, self.package_version)

    def save(self, path: str | Path, force: bool = False) -> None:
        """Writes an HDF5 file. Only `force` replaces a file that isn't this analysis's result."""
        layout.check_destination(path, self.plan.problem.fingerprint, force)
        state = layout.State(self.plan, self.total, self._view.names, self.package_version)
        layout.write(Path(os.path.expanduser(path)), state, self._views)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return summary.as_html(self._views)
