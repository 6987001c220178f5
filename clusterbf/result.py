"""The one result type."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from clusterbf._util.checks import one_of, small_probability, whole
from clusterbf._util.warn import warn
from clusterbf.errors import InputError, ReliabilityWarning
from clusterbf.families.gaussian.draws import Drawing, Draws, intervals, tail
from clusterbf.families.registry import (
    family_of,
)
from clusterbf.options import Missing, ReadOptions, refusing_unknown
from clusterbf.posterior import coefficients as averaging
from clusterbf.posterior import events, observed, tables
from clusterbf.posterior import joint_inclusion as together
from clusterbf.posterior.estimate import Estimate, Per
from clusterbf.posterior.joint_inclusion import Named
from clusterbf.posterior.observed import Source
from clusterbf.posterior.records import Stored
from clusterbf.posterior.view import View
from clusterbf.priors.models import ModelPriorLike
from clusterbf.problem.problem import Pair, Problem
from clusterbf.report import document, summary
from clusterbf.report.notes import notes
from clusterbf.store.file import check_destination
from clusterbf.store.version3 import root
from clusterbf.version import __version__


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The posterior over all models. It shows one pair of priors, and `under` shows another.

    Every table is made anew when asked for, so changing one changes nothing here. `source` refers
    to the rows of a fit in this process, and is neither saved nor pickled.
    """

    problem: Problem
    estimate: Estimate
    shown: Pair | None = None
    package_version: str = __version__
    source: Source | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the caches, so that it is light to send."""
        return Result, (self.problem, self.estimate, self.shown, self.package_version)

    @cached_property
    def view(self) -> View:
        """The pair shown, in the plain arrays that tables and figures are made from."""
        return self._view_of(self.shown or self.problem.pairs[0])

    def _view_of(self, pair: Pair) -> View:
        return View(self.problem, self.estimate, *pair, family_of(self.problem).answers)

    @cached_property
    def views(self) -> list[View]:
        """The pair shown, and then the run's others."""
        run = map(self._view_of, self.problem.pairs)
        return [self.view, *(view for view in run if view.names != self.view.names)]

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.problem.rows

    @property
    def family(self) -> str:
        """The response's distribution."""
        return self.problem.family

    @property
    def method(self) -> str:
        """How the models were gone through: "exact" or "sample"."""
        return self.problem.method

    @property
    def terms(self) -> tuple[str, ...]:
        """The candidates."""
        return self.problem.terms

    @property
    def models(self) -> int:
        """The number of allowed models."""
        return self.problem.space.count

    @property
    def prior(self) -> str:
        return self.view.prior.name

    @property
    def model_prior(self) -> str:
        return self.view.model_prior.name

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """(prior, model prior): the pair shown, and then the run's others."""
        return [view.names for view in self.views]

    @property
    def settings(self) -> dict[str, Any]:
        return document.settings(self.problem)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was dropped, left out or skipped, and other cautions."""
        return notes(self.view)

    @property
    def log_normalizer(self) -> float:
        """log Σ B·P(model)."""
        return self.view.posterior.log_normalizer

    @property
    def log_normalizer_se(self) -> float:
        """Its Monte Carlo standard error, which is also the relative one of a top model."""
        return self.view.errors.log_normalizer

    @property
    def converged(self) -> bool:
        """Whether the precision was reached and the chains agree. True in an exact run."""
        return not self.view.errors.doubt

    @property
    def omitted_mass_bound(self) -> float:
        """A bound on the error that a tolerance left in any probability; not in coefficients."""
        return self.view.posterior.omitted_mass_bound

    @property
    def saturated_probability(self) -> float:
        """The probability of the models with k + k0 = n."""
        return self.view.posterior.saturated

    @property
    def inclusion(self) -> pd.Series:
        """The posterior probability that each term is in the model."""
        return tables.by_term(self.view, self.view.posterior.inclusion, "inclusion")

    @property
    def inclusion_se(self) -> pd.Series:
        """The Monte Carlo standard errors of `inclusion`: 0 in an exact run."""
        return tables.by_term(self.view, self.view.errors.inclusion, "inclusion_se")

    @property
    def prior_inclusion(self) -> pd.Series:
        return tables.by_term(self.view, self.view.model_prior.inclusion, "prior_inclusion")

    @property
    def inclusion_bayes_factors(self) -> pd.Series:
        """Each term's posterior odds of being in, over its prior odds."""
        return tables.by_term(
            self.view, self.view.inclusion_bayes_factors, "inclusion_bayes_factor"
        )

    @property
    def mean_size(self) -> float:
        """The posterior mean of the number of terms."""
        return self.view.mean_size

    @property
    def prior_mean_size(self) -> float:
        return self.view.prior_mean_size

    @property
    def dimension(self) -> pd.Series:
        """The posterior probability of each number of terms, from 0 to p."""
        return tables.by_size(self.view.dimension, "dimension")

    @property
    def dimension_se(self) -> pd.Series:
        return tables.by_size(self.view.dimension_se, "dimension_se")

    @property
    def prior_dimension(self) -> pd.Series:
        return tables.by_size(self.view.prior_dimension, "prior_dimension")

    @property
    def median_model(self) -> tuple[str, ...]:
        """The terms whose inclusion probability is above 1/2."""
        return self.view.terms(self.view.median_model)[0]

    @property
    def top_models(self) -> pd.DataFrame:
        """The most probable models, best first: terms, size, probability, log_bayes_factor."""
        return tables.top_models(self.view)

    @property
    def top_proved(self) -> int:
        """How many of the first `top_models` are proved to be the top: none, if sampled."""
        return self.view.top_proved

    @property
    def averaged(self) -> bool:
        """Whether there are coefficients and joint inclusion probabilities for this pair."""
        return self.view.averaged

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each column's mean and sd over all models; those and P(β > 0) where its term is in."""
        return averaging.coefficients(self.view)

    @property
    def covariance(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients.

        Above 500 columns, this and the next four keep to the 100 most probable terms.
        """
        return self.covariance_of(None)

    @property
    def joint_inclusion(self) -> pd.DataFrame:
        """P(both terms are in)."""
        return self.joint_inclusion_of(None)

    @property
    def conditional_inclusion(self) -> pd.DataFrame:
        """P(the row's term is in | the column's term is in)."""
        return self.conditional_inclusion_of(None)

    @property
    def jointness(self) -> pd.DataFrame:
        """Ley and Steel's measure: P(both terms are in) / P(exactly one is in)."""
        return self.jointness_of(None)

    @property
    def jointness_dw(self) -> pd.DataFrame:
        """Doppelhofer and Weeks's: log [P(both) P(neither) / (P(one only) P(the other only))]."""
        return self.jointness_dw_of(None)

    @property
    def r_squared(self) -> float:
        """The share of the response's variance that the averaged coefficients explain.

        With `absorb` it is the within R²: the share of what the fixed effects leave.
        """
        self.view.require_averages("R² and fitted values")
        if (found := self.view.r_squared) is None:
            raise InputError(f"R² is for linear models. For a {self.family} fit, see score(data).")
        return found

    def ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """Odds or rate ratios: exp(mean), and given inclusion the median and central interval.

        They are for a rise of 1 in each column. `per="sd"` gives them for one standard deviation,
        and `per={"age": 10}` for rises by name. The table then has those rises as `per`.
        """
        return self.view.answers.ratios(tail(level), per)

    def probability(self, terms: Named) -> float:
        """Of the one model with just these terms, as in "a + b". The null model is "1"."""
        return events.probability(self.view, terms)

    def any_of(self, terms: Named) -> float:
        """The probability that at least one of these terms is in, to 0.002."""
        return events.any_of(self.view, terms)

    def covariance_of(self, terms: Named | None) -> pd.DataFrame:
        """`covariance` for the fixed columns and these terms: ["a", "b"], or "a + b"."""
        return averaging.covariance(self.view, together.chosen(self.view, terms))

    def joint_inclusion_of(self, terms: Named | None) -> pd.DataFrame:
        return together.joint_inclusion(self.view, together.chosen(self.view, terms))

    def conditional_inclusion_of(self, terms: Named | None) -> pd.DataFrame:
        return together.conditional_inclusion(self.view, together.chosen(self.view, terms))

    def jointness_of(self, terms: Named | None) -> pd.DataFrame:
        return together.jointness(self.view, together.chosen(self.view, terms))

    def jointness_dw_of(self, terms: Named | None) -> pd.DataFrame:
        return together.jointness_dw(self.view, together.chosen(self.view, terms))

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
        problem = self.problem
        pair = (
            self.view.prior if prior is None else problem.prior(prior),
            self.view.model_prior if model_prior is None else problem.model_prior(model_prior),
        )
        if pair[0] not in problem.priors:
            raise InputError(
                f"The prior {pair[0].name} was not part of this run, which has "
                f"{', '.join(each.name for each in problem.priors)}. Add it with --prior (prior= "
                "in Python) and run again."
            )
        other = replace(self, shown=pair)
        names, bound = other.view.names, other.omitted_mass_bound
        allowed = small_probability(
            "--tolerance", problem.tolerance if tolerance is None else tolerance
        )
        if names not in self.pairs and bound > allowed:
            raise InputError(
                f"Under the model prior {names[1]}, the models that this run skipped may hold "
                f"{bound:.3g} of the probability, which is above the tolerance of {allowed:g}. "
                "Run again with that --model-prior, or accept more with --tolerance (tolerance= in "
                "Python)."
            )
        if names not in self.pairs and not other.converged:
            warn(other.view.errors.doubt, ReliabilityWarning)
        return other

    def compare(self, what: str = "inclusion", count: int = 10) -> pd.DataFrame:
        """Probabilities with a column for each pair: "inclusion", "dimension" or "top_models".

        "top_models" has the first `count` models of every pair, under all the pairs.
        """
        return tables.compare(self.views, what, whole("count", count))

    def draws(self, count: int = 4000, seed: int = 0, *, workers: int | None = None) -> Draws:
        """Independent draws of the model, g, σ and the coefficients, from all models' posterior."""
        return self.view.answers.draws.draws(count, seed, workers)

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
        drawn, values = self.view.answers.draws.coefficients(count, seed, workers)
        return intervals(self.problem, drawn, values, side, given_inclusion)

    @refusing_unknown
    def predict(
        self,
        new: Any,
        model: str = "average",
        level: float | None = 0.95,
        *,
        scale: Literal["response", "link"] = "response",
        weights: Any = None,
        count: int = 4000,
        seed: int = 0,
        workers: int | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
        skip_rows: int | None = None,
        missing: Missing = None,
    ) -> pd.DataFrame:
        """The predictive mean, sd, lower, upper and outside_span of each row of `new`.

        `new` is a frame or a path, read with the options of `fit`. `model` is "average", "median"
        or "best". The mean and sd are exact, unless the run's averages came from draws. The
        interval comes from `count` draws, and `level=None` leaves it out. A new row's variance is
        σ²/weight. The weight is 1 by default, and `weights=inf` gives the regression function.

        Other families give those of the event's probability or the expected count, or with
        `scale="link"` of its logit or log.
        """
        reading = ReadOptions.among(locals())
        side = None if level is None else tail(level)
        link, drawing = (
            one_of("response", "link")("scale", scale) == "link",
            Drawing(count, seed, workers),
        )
        return self.view.answers.predict(new, reading, model, side, weights, link, drawing)

    def fitted(self, data: Any = None, **reading: Any) -> pd.Series:
        """The averaged model's mean for each row: of the fit, or of `data` after loading.

        The other options say how to read a file, as in `predict`.
        """
        source = observed.chosen(self.source, Source.of(data, reading), "fitted")
        return self.view.answers.fitted(source, self.source)

    def residuals(self, data: Any = None, y: Any = None, **reading: Any) -> pd.Series:
        """The response less `fitted`. `y` gives the response, if `data` doesn't hold it."""
        source = observed.chosen(self.source, Source.of(data, reading, y=y), "residuals")
        return self.view.answers.residuals(source, self.source)

    def score(
        self,
        new: Any,
        y: Any = None,
        *,
        model: str = "average",
        weights: Any = None,
        count: int = 4000,
        seed: int = 0,
        workers: int | None = None,
        **reading: Any,
    ) -> pd.Series:
        """The log predictive density of each new row's response. Higher is better.

        `y` gives the response, if `new` doesn't hold it. The other options are those of `predict`.
        """
        source = Source.of(new, reading, weights, y)
        return self.view.answers.score(source, self.source, model, Drawing(count, seed, workers))

    def summary(self, width: int = 80) -> str:
        """The main tables and the notes, as text."""
        return summary.as_text(self.views, max(int(width), 40))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return document.document(self.views, self.package_version)

    def save(self, path: str | Path, force: bool = False) -> None:
        """Writes an HDF5 file. Only `force` replaces a file that isn't this analysis's result."""
        check_destination(path, self.problem.fingerprint, force, self.problem.origin)
        shown = self.view.prior, self.view.model_prior
        stored = Stored(self.problem, self.estimate.record, shown, self.package_version)
        root.write(Path(os.path.expanduser(path)), stored, self.views)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return summary.as_html(self.views)
