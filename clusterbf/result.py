"""`Result`, which every analysis returns."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from clusterbf._util.checks import one_of, small_probability, whole
from clusterbf._util.warn import warn
from clusterbf.errors import InputError, ReliabilityWarning
from clusterbf.families.registry import family_of
from clusterbf.options import Missing, ReadOptions, refusing_unknown
from clusterbf.posterior import events, observed, tables
from clusterbf.posterior import joint_inclusion as together
from clusterbf.posterior.conditional import Per, PredictionOptions
from clusterbf.posterior.credible_sets import LEVEL, MIN_CORRELATION
from clusterbf.posterior.draws import (
    DrawOptions,
    Draws,
    as_tables,
    credible_intervals,
    tail_probability,
)
from clusterbf.posterior.estimate import Estimate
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
    """The posterior distribution over all models, and the averages that follow from it.

    `clusterbf.fit` and its like return one, and so does `clusterbf.load`; it is not made
    directly. A run can have several priors on the coefficients and on the models. A result
    shows one such pair, and `under` shows another. It can't be changed: every table is made
    anew when asked for.

    A *term* is a candidate predictor, which enters or leaves a model with all its columns.
    The *null model* has only the intercept and any ``always`` terms.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
    >>> result.median_model
    ('x1', 'x2')
    >>> round(float(result.inclusion["x1"]), 2)
    0.98
    """

    problem: Problem
    estimate: Estimate
    shown: Pair | None = None
    package_version: str = __version__
    source: Source | None = None  # The rows of a fit in this process; not saved or pickled.

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the caches, so that it is light to send."""
        return Result, (self.problem, self.estimate, self.shown, self.package_version)

    @cached_property
    def view(self) -> View:
        """The pair shown, in the plain arrays that tables and figures are made from. Internal."""
        return self._view_of(self.shown or self.problem.pairs[0])

    def _view_of(self, pair: Pair) -> View:
        family = family_of(self.problem)
        return View(
            self.problem,
            self.estimate,
            *pair,
            family.marginal_likelihood,
            family.conditional_posterior,
        )

    @cached_property
    def views(self) -> list[View]:
        """The `view` of the pair shown, and then those of the run's other pairs. Internal."""
        run = map(self._view_of, self.problem.pairs)
        return [self.view, *(view for view in run if view.names != self.view.names)]

    @property
    def n(self) -> int:
        """The number of rows used, after those with missing values were dropped."""
        return self.problem.rows

    @property
    def family(self) -> str:
        """The name of the response's distribution, such as ``"gaussian"`` or ``"binomial"``."""
        return self.problem.family

    @property
    def method(self) -> str:
        """``"exact"`` if the models were enumerated, or ``"sample"`` after MCMC."""
        return self.problem.method

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the candidate terms, in the order of every table."""
        return self.problem.terms

    @property
    def models(self) -> int:
        """The number of allowed models: 2^p for p terms, unless a cap or a rule excludes some."""
        return self.problem.space.count

    @property
    def prior(self) -> str:
        """The name of the prior on the coefficients that is shown."""
        return self.view.prior.name

    @property
    def model_prior(self) -> str:
        """The name of the model prior that is shown. ``auto`` appears as what it came to."""
        return self.view.model_prior.name

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The names (prior, model prior) of the pair shown, and then of the run's other pairs."""
        return [view.names for view in self.views]

    @property
    def settings(self) -> dict[str, Any]:
        """The formula and the options that shaped the answer, as a dictionary."""
        return document.settings(self.problem)

    @property
    def notes(self) -> tuple[str, ...]:
        """Cautions to read before quoting the result, such as dropped rows or dependent columns."""
        return notes(self.view)

    @property
    def log_normalizer(self) -> float:
        """The log of the posterior's normalising constant, Σ B(model) P(model).

        B is a model's Bayes factor against the null model, and P its prior probability. So this
        is the log Bayes factor of the whole model average against the null model.
        """
        return self.view.posterior.log_normalizer

    @property
    def log_normalizer_se(self) -> float:
        """The Monte Carlo standard error of `log_normalizer`; 0 in an exact run.

        It is also the relative error of any one model's probability.
        """
        return self.view.errors.log_normalizer

    @property
    def converged(self) -> bool:
        """Whether the precision was reached and the chains agree. True in an exact run."""
        return not self.view.errors.warning

    @property
    def omitted_mass_bound(self) -> float:
        """A bound on the error that a ``tolerance`` left in any probability.

        It bounds the posterior mass of the pruned models. It does not cover coefficients, draws
        or predictions.
        """
        return self.view.posterior.omitted_mass_bound

    @property
    def saturated_probability(self) -> float:
        """The posterior probability of the models with no residual degrees of freedom."""
        return self.view.posterior.saturated

    @property
    def inclusion(self) -> pd.Series:
        """The posterior inclusion probability of each term, as a Series.

        It is the total probability of the models that hold the term. Compare it with
        `prior_inclusion`. Terms that can replace each other share their probability, so each may
        be low although one of them is surely needed: see `credible_sets` and `any_of`.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> result.inclusion.idxmax()
        'x1'
        """
        return tables.by_term(self.view, self.view.posterior.inclusion, "inclusion")

    @property
    def inclusion_se(self) -> pd.Series:
        """The Monte Carlo standard errors of `inclusion`; 0 in an exact run."""
        return tables.by_term(self.view, self.view.errors.inclusion, "inclusion_se")

    @property
    def prior_inclusion(self) -> pd.Series:
        """The prior probability that each term is in the model, as a Series."""
        return tables.by_term(self.view, self.view.model_prior.inclusion, "prior_inclusion")

    @property
    def inclusion_bayes_factors(self) -> pd.Series:
        """Each term's posterior odds of being in, divided by its prior odds.

        A value of 1 means that the data left the odds as they were. It is infinite where the
        probability of being out is too small to resolve.
        """
        return tables.by_term(
            self.view, self.view.inclusion_bayes_factors, "inclusion_bayes_factor"
        )

    @property
    def mean_size(self) -> float:
        """The posterior mean of the number of terms in the model."""
        return self.view.mean_size

    @property
    def prior_mean_size(self) -> float:
        """The prior mean of the number of terms in the model."""
        return self.view.prior_mean_size

    @property
    def dimension(self) -> pd.Series:
        """The posterior probability of each model size, from 0 to p terms, as a Series."""
        return tables.by_size(self.view.dimension, "dimension")

    @property
    def dimension_se(self) -> pd.Series:
        """The Monte Carlo standard errors of `dimension`; 0 in an exact run."""
        return tables.by_size(self.view.dimension_se, "dimension_se")

    @property
    def prior_dimension(self) -> pd.Series:
        """The prior probability of each model size, from 0 to p terms, as a Series."""
        return tables.by_size(self.view.prior_dimension, "prior_dimension")

    @property
    def median_model(self) -> tuple[str, ...]:
        """The median probability model: the terms whose inclusion probability is above 1/2."""
        return self.view.terms(self.view.median_model)[0]

    @property
    def top_models(self) -> pd.DataFrame:
        """The most probable models, best first, as a DataFrame.

        The columns are ``terms``, ``size``, ``probability`` and ``log_bayes_factor``, against the
        null model. Probabilities are shares of all the models, so those listed can sum to less
        than 1.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> result.top_models["terms"][0]
        ('x1', 'x2')
        """
        return tables.top_models(self.view)

    @property
    def top_proved(self) -> int:
        """How many of the first `top_models` are proved to be the true top.

        It is all of them in an exact run without a tolerance, and none after sampling.
        """
        return self.view.top_proved

    @property
    def averaged(self) -> bool:
        """Whether there are model-averaged coefficients under the pair shown."""
        return self.view.averaged

    @property
    def coefficients(self) -> pd.DataFrame:
        """The model-averaged coefficients in the data's units, a row for each column.

        ``mean``, ``sd``
            Over all models. A coefficient is 0 in a model that lacks its term.
        ``inclusion``
            The probability of its term.
        ``mean_given_inclusion``, ``sd_given_inclusion``
            Over the models that hold its term.
        ``identified``
            False if the column is part of an exact linear dependency.
        ``mean_se``
            The Monte Carlo standard error of ``mean``; 0 where that is exact.
        ``positive``
            The probability that it is above 0, given that its term is in.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> round(float(result.coefficients.loc["x1", "mean"]), 1)
        1.4
        """
        return self.view.coefficients()

    @property
    def covariance(self) -> pd.DataFrame:
        """The posterior covariance matrix of the `coefficients`, over all models.

        With over 500 columns it keeps to the 100 most probable terms.
        """
        return self.covariance_of(None)

    @property
    def joint_inclusion(self) -> pd.DataFrame:
        """For each pair of terms, the posterior probability that both are in.

        With over 500 columns it keeps to the 100 most probable terms.
        """
        return self.joint_inclusion_of(None)

    @property
    def conditional_inclusion(self) -> pd.DataFrame:
        """The probability that the row's term is in, given that the column's term is.

        With over 500 columns it keeps to the 100 most probable terms.
        """
        return self.conditional_inclusion_of(None)

    @property
    def jointness(self) -> pd.DataFrame:
        """Ley and Steel's jointness: P(both terms are in) / P(exactly one is in).

        It says how often two terms appear together, and is high for any two likely terms. For
        dependence, see `jointness_dw`.
        """
        return self.jointness_of(None)

    @property
    def jointness_dw(self) -> pd.DataFrame:
        """Doppelhofer and Weeks's jointness: the log odds ratio of two terms' inclusion.

        It is 0 for independent terms, positive for complements and negative for substitutes. It
        is NaN where one of the four probabilities is 0 or too small to resolve.
        """
        return self.jointness_dw_of(None)

    @property
    def r_squared(self) -> float:
        """The share of the response's variance that the averaged coefficients explain.

        It is for linear models. With ``absorb`` it is the within R²: the share of what the fixed
        effects leave.
        """
        self.view.require_averages("R² and fitted values")
        if (found := self.view.r_squared) is None:
            raise InputError(f"R² is for linear models, and not for a {self.family} fit.")
        return found

    def ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """Odds ratios of a binomial fit, rate ratios of counts, or hazard ratios of a Cox fit.

        Parameters
        ----------
        level : float, default 0.95
            The probability of the central interval.
        per : "sd" or mapping, optional
            The rise in each column that its ratio is for, in place of 1: one standard deviation,
            or rises by name, as in ``{"age": 10}``.

        Returns
        -------
        pandas.DataFrame
            ``ratio`` is exp(mean) over all models. ``ratio_given_inclusion``, ``lower`` and
            ``upper`` are the median and the interval where the term is in. ``inclusion`` is its
            probability, and ``per`` the rise, if one was asked for. An ``always`` column that the
            data don't identify has NaN.
        """
        return self.view.conditional.ratios(tail_probability(level), per)

    def probability(self, terms: Named) -> float:
        """The posterior probability of the one model that has just these terms.

        Parameters
        ----------
        terms : str or list of str
            Names from `terms`, as in ``["a", "b"]`` or ``"a + b"``. The null model is ``"1"``.

        Returns
        -------
        float
            It is 0 for a model that is ruled out. The model need not be among `top_models`.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> result.probability("x1 + x2") > result.probability("x3 + x4")
        True
        """
        return events.probability(self.view, terms)

    def any_of(self, terms: Named) -> float:
        """The posterior probability that at least one of these terms is in.

        Parameters
        ----------
        terms : str or list of str
            Names from `terms`, as in ``["a", "b"]`` or ``"a + b"``.

        Returns
        -------
        float
            It is exact where the models are few. Otherwise it is good to 0.002, or a warning
            gives its standard error.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> result.any_of("x2 + x4") > 0.99
        True
        """
        return events.any_of(self.view, terms)

    def credible_sets(
        self, level: float = LEVEL, min_correlation: float = MIN_CORRELATION
    ) -> pd.DataFrame:
        """Groups of correlated terms, each of which probably holds a term that is in the model.

        Terms that can replace each other share their probability, so none may stand out although
        one is needed. A set names them together. No term is in two sets.

        Parameters
        ----------
        level : float, default 0.95
            The least posterior probability that at least one of a set's terms is in.
        min_correlation : float, default 0.5
            The least size of the correlation between any two terms of a set.

        Returns
        -------
        pandas.DataFrame
            A row for each set: its ``terms`` as a tuple, the most probable first, its
            ``probability``, and the ``min_correlation`` among them. There may be no rows.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> list(result.credible_sets()["terms"])
        [('x1',), ('x2', 'x4')]
        """
        sets = self.view.find_credible_sets(level, min_correlation)
        return tables.credible_sets(self.view, sets)

    def covariance_of(self, terms: Named | None) -> pd.DataFrame:
        """`covariance` for the fixed columns and the columns of some terms.

        Parameters
        ----------
        terms : str or list of str or None
            Up to 5,000 names, as in ``["a", "b"]`` or ``"a + b"``. None gives the default table.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each coefficient, the fixed ones first.
        """
        return self.view.covariance(together.chosen(self.view, terms))

    def joint_inclusion_of(self, terms: Named | None) -> pd.DataFrame:
        """`joint_inclusion` for some terms.

        Parameters
        ----------
        terms : str or list of str or None
            Up to 5,000 names, as in ``["a", "b"]`` or ``"a + b"``. None gives the default table.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each term, in the order given.
        """
        return together.joint_inclusion(self.view, together.chosen(self.view, terms))

    def conditional_inclusion_of(self, terms: Named | None) -> pd.DataFrame:
        """`conditional_inclusion` for some terms.

        Parameters
        ----------
        terms : str or list of str or None
            Up to 5,000 names, as in ``["a", "b"]`` or ``"a + b"``. None gives the default table.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each term, in the order given.
        """
        return together.conditional_inclusion(self.view, together.chosen(self.view, terms))

    def jointness_of(self, terms: Named | None) -> pd.DataFrame:
        """`jointness` for some terms.

        Parameters
        ----------
        terms : str or list of str or None
            Up to 5,000 names, as in ``["a", "b"]`` or ``"a + b"``. None gives the default table.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each term, in the order given.
        """
        return together.jointness(self.view, together.chosen(self.view, terms))

    def jointness_dw_of(self, terms: Named | None) -> pd.DataFrame:
        """`jointness_dw` for some terms.

        Parameters
        ----------
        terms : str or list of str or None
            Up to 5,000 names, as in ``["a", "b"]`` or ``"a + b"``. None gives the default table.

        Returns
        -------
        pandas.DataFrame
            A row and a column for each term, in the order given.
        """
        return together.jointness_dw(self.view, together.chosen(self.view, terms))

    def under(
        self,
        prior: str | None = None,
        model_prior: ModelPriorLike | None = None,
        *,
        tolerance: float | None = None,
    ) -> "Result":
        """The same run under another pair of priors, without another pass over the models.

        Parameters
        ----------
        prior : str, optional
            One of the run's priors on the coefficients. By default it stays as it is.
        model_prior : str or sequence of float, optional
            One of the run's model priors, or any that depends on size alone. A new one gives
            probabilities, but no coefficients or draws.
        tolerance : float, optional
            If the run pruned models, a new model prior has its own `omitted_mass_bound`. It is
            refused if that is above this, which is the run's tolerance by default.

        Returns
        -------
        Result
            One that shows that pair.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> round(result.under(model_prior="uniform").prior_mean_size, 6)
        2.0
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
            warn(other.view.errors.warning, ReliabilityWarning)
        return other

    def compare(self, what: str = "inclusion", count: int = 10) -> pd.DataFrame:
        """Probabilities side by side, with a column for each of the `pairs`.

        Parameters
        ----------
        what : {"inclusion", "dimension", "top_models"}
            Whether the rows are terms, model sizes or models.
        count : int, default 10
            For ``"top_models"``, how many of each pair's best models to list under all the pairs.

        Returns
        -------
        pandas.DataFrame
            Its columns are labelled (prior, model_prior).
        """
        return tables.compare(self.views, what, whole("count", count))

    def draws(self, count: int = 4000, seed: int = 0, *, workers: int | None = None) -> Draws:
        """Draw the model, g, σ and the coefficients from their joint posterior.

        After an exact linear run the draws are independent. Other runs reuse the models, or the
        coefficients, that they stored, which repeat if more are asked for.

        Parameters
        ----------
        count : int, default 4000
            The number of posterior draws, up to 1,000,000.
        seed : int, default 0
            The same seed gives the same draws. With 0, an exact run reads the draws that it kept;
            another seed can cost a pass over the models.
        workers : int, optional
            Threads for such a pass. They don't change the draws.

        Returns
        -------
        Draws
            With the tables ``models`` and ``coefficients``, the series ``g`` and ``sigma``, and
            ``to_arviz()``.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> result.draws(100).coefficients.shape
        (100, 5)
        """
        draws = self.view.conditional.draw(DrawOptions.checked(count, seed, workers))
        return as_tables(self.problem, draws)

    def intervals(
        self,
        level: float = 0.95,
        *,
        given_inclusion: bool = False,
        count: int = 4000,
        seed: int = 0,
        workers: int | None = None,
    ) -> pd.DataFrame:
        """Central credible intervals of the coefficients, from posterior draws.

        A coefficient's posterior has a point mass at zero, so mean ± 2 sd is not an interval for
        it. An end that falls in that mass is exactly 0.

        Parameters
        ----------
        level : float, default 0.95
            The probability of the central interval.
        given_inclusion : bool, default False
            Use only the draws that hold the coefficient's term, which may be few.
        count : int, default 4000
            The number of posterior draws, up to 1,000,000.
        seed : int, default 0
            The same seed gives the same draws. With 0, an exact run reads the draws that it kept;
            another seed can cost a pass over the models.
        workers : int, optional
            Threads for such a pass. They don't change the draws.

        Returns
        -------
        pandas.DataFrame
            ``lower``, ``median``, ``upper``, and the number of ``draws`` behind them.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> bool(result.intervals(0.9).loc["x1", "lower"] > 0)
        True
        """
        tail = tail_probability(level)
        draws = self.view.conditional.draw(DrawOptions.checked(count, seed, workers))
        return credible_intervals(self.problem, draws, tail, given_inclusion)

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
        """The posterior predictive distribution at new rows.

        For a linear model it is that of a new response, noise included. For other families it is
        that of the event's probability, the expected count, or in Cox regression the hazard
        relative to that at the columns' means.

        Parameters
        ----------
        new : DataFrame, array or path
            The rows. Columns are matched by name, and transformed as they were in the fit.
        model : {"average", "median", "best"}
            Average over all models, or take the median probability model or the most probable
            one. Both of those keep their shrinkage.
        level : float or None, default 0.95
            The probability of the central interval. None leaves it out, and needs no draws.
        scale : {"response", "link"}
            ``link`` gives the logit or the log, in a family that has a link.
        weights : str or array-like, optional
            The new rows' weights, as numbers, a column's name or an expression. In a linear model
            a row has the variance σ²/weight; the default is 1, and ``np.inf`` gives the
            regression function without noise.
        count : int, default 4000
            The number of posterior draws, up to 1,000,000.
        seed : int, default 0
            The same seed gives the same draws. With 0, an exact run reads the draws that it kept;
            another seed can cost a pass over the models.
        workers : int, optional
            Threads for such a pass. They don't change the draws.
        separator, decimal, encoding, sheet, skip_rows, missing : optional
            How to read a file, as in `clusterbf.fit`.

        Returns
        -------
        pandas.DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``, which are NaN for a row with a missing
            value. ``outside_span`` flags a row that breaks an exact dependency among the fitted
            columns, so that the data don't settle its prediction.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> list(result.predict("jobs/data/hald.csv"))
        ['mean', 'sd', 'lower', 'upper', 'outside_span']
        """
        self.problem.likelihood.require_rows("Predictions")
        reading = ReadOptions.among(locals())
        options = PredictionOptions(
            model=model,
            tail=None if level is None else tail_probability(level),
            link=one_of("response", "link")("scale", scale) == "link",
            weights=weights,
            reading=reading,
            drawing=DrawOptions.checked(count, seed, workers),
        )
        return self.view.conditional.predict(new, options)

    def survival(self, new: Any, times: Any = None, **reading: Any) -> pd.DataFrame:
        """The survival curves of new rows in Cox regression, averaged over the posterior.

        Parameters
        ----------
        new : DataFrame, array or path
            The rows, with any strata and offsets. Each keeps its values for the whole time.
        times : array-like, optional
            When to evaluate the curves. By default they are the event times, thinned if there are
            many, and a curve is then NaN after the end of follow-up in its stratum.
        **reading
            How to read a file, as in `predict`.

        Returns
        -------
        pandas.DataFrame
            The probability of no event up to and at each time: a row for each new row, and a
            column for each time. A row with a missing value has NaN.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> data = "jobs/data/veteran.csv"
        >>> result = cbf.fit("Surv(time, status) ~ karno + age", data, quiet=True)
        >>> result.survival({"karno": [40, 80], "age": [60, 60]}, times=[30, 90]).shape
        (2, 2)
        """
        return self.view.conditional.survival(new, times, Source.of(new, reading).reading)

    def fitted(self, data: Any = None, **reading: Any) -> pd.Series:
        """The model-averaged mean of each row.

        Parameters
        ----------
        data : DataFrame, array or path, optional
            The rows. By default they are those of the fit, which a loaded result no longer has.
        **reading
            How to read a file, as in `predict`.

        Returns
        -------
        pandas.Series
            With a place for every row, and NaN where a value is missing.
        """
        self.problem.likelihood.require_rows("Fitted values")
        source = observed.chosen(self.source, Source.of(data, reading), "fitted")
        return self.view.conditional.fitted(source, self.source)

    def residuals(self, data: Any = None, y: Any = None, **reading: Any) -> pd.Series:
        """The response less its `fitted` value, unweighted.

        Parameters
        ----------
        data : DataFrame, array or path, optional
            The rows. By default they are those of the fit, which a loaded result no longer has.
        y : array-like, optional
            The response, if the rows don't hold it.
        **reading
            How to read a file, as in `predict`.

        Returns
        -------
        pandas.Series
            With a place for every row, and NaN where a value is missing.
        """
        self.problem.likelihood.require_rows("Residuals")
        source = observed.chosen(self.source, Source.of(data, reading, y=y), "residuals")
        return self.view.conditional.residuals(source, self.source)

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
        """The log predictive density of each new row at its response.

        On rows that the fit has not seen, its mean compares priors or formulas with the same
        response: higher is better.

        Parameters
        ----------
        new : DataFrame, array or path
            The rows, with their response.
        y : array-like, optional
            The response, if the rows don't hold it.
        model : {"average", "median", "best"}
            Average over all models, or take the median probability model or the most probable
            one. Both of those keep their shrinkage.
        weights : str or array-like, optional
            The new rows' weights, as numbers, a column's name or an expression. In a linear model
            a row has the variance σ²/weight; the default is 1, and ``np.inf`` gives the
            regression function without noise.
        count : int, default 4000
            The number of posterior draws, up to 1,000,000.
        seed : int, default 0
            The same seed gives the same draws. With 0, an exact run reads the draws that it kept;
            another seed can cost a pass over the models.
        workers : int, optional
            Threads for such a pass. They don't change the draws.
        **reading
            How to read a file, as in `predict`.

        Returns
        -------
        pandas.Series
            NaN for a row with a missing value.

        Examples
        --------
        >>> import clusterbf as cbf
        >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
        >>> len(result.score("jobs/data/hald.csv"))
        13
        """
        self.problem.likelihood.require_rows("Scores")
        source = Source.of(new, reading, weights, y)
        drawing = DrawOptions.checked(count, seed, workers)
        return self.view.conditional.score(source, self.source, model, drawing)

    def summary(self, width: int = 80) -> str:
        """The main tables and the notes, as `print` shows them.

        Parameters
        ----------
        width : int, default 80
            The most characters on a line.

        Returns
        -------
        str
            Of over 100 terms it shows only the most probable.
        """
        return summary.as_text(self.views, max(int(width), 40))

    def to_dict(self) -> dict[str, Any]:
        """The result as plain dictionaries, lists and numbers: what ``--json`` prints.

        Returns
        -------
        dict
            With one entry of ``posteriors`` for each of the `pairs`. A number that doesn't exist
            is None.
        """
        return document.document(self.views, self.package_version)

    def save(self, path: str | Path, force: bool = False) -> None:
        """Write the result to an HDF5 file, which `clusterbf.load` reads. It holds no rows of data.

        Parameters
        ----------
        path : str or Path
            Where to write.
        force : bool, default False
            Replace a file that is not this analysis's own result.
        """
        check_destination(path, self.problem.fingerprint, force, self.problem.origin)
        shown = self.view.prior, self.view.model_prior
        stored = Stored(self.problem, self.estimate.record, shown, self.package_version)
        root.write(Path(os.path.expanduser(path)), stored, self.views)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return summary.as_html(self.views)
