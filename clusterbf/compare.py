"""`compare_models`: Bayes factors and posterior probabilities of a few models that a user writes.

With B_i as model i's Bayes factor against the common null model, and w_i as its prior weight, its
posterior probability is w_i B_i / Σ_j w_j B_j.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clusterbf._util.checks import formula as check_formula
from clusterbf._util.warn import warn, warn_of_cautions
from clusterbf.analysis.build import build_problem
from clusterbf.analysis.union import ColumnUnion
from clusterbf.design.build import build_design
from clusterbf.design.design import Design
from clusterbf.design.effects.ids import columns_of, find_clusters
from clusterbf.design.formula.syntax import names_in
from clusterbf.design.formula.terms import ParsedFormula, parse_factors, parse_formula
from clusterbf.design.missing_codes import mark_missing, spell_codes
from clusterbf.design.rows import as_floats, usable_rows
from clusterbf.design.weights import choose_weights, read_weights, weight_columns
from clusterbf.errors import InputError, ReliabilityWarning
from clusterbf.families.registry import (
    family_named,
    implied_family,
    marginal_likelihood_of,
    response_reader,
)
from clusterbf.io.columns import ColumnNames, row_name_columns
from clusterbf.io.memory import within_memory
from clusterbf.io.table import read_table
from clusterbf.models import Models
from clusterbf.options import (
    FamilyName,
    Missing,
    ReadOptions,
    Settings,
    Variables,
    cluster_column,
    refusing_unknown,
)
from clusterbf.priors.names import parse_prior
from clusterbf.problem.problem import Problem


@refusing_unknown
def compare_models(
    models: Mapping[str, str] | Sequence[str],
    data: Any,
    *,
    prior: str = "robust",
    model_prior: Mapping[str, float] | Sequence[float] | None = None,
    always: str | Sequence[str] | None = None,
    absorb: str | Sequence[str] | None = None,
    weights: str | ArrayLike | None = None,
    missing: Missing = None,
    family: FamilyName | None = None,
    vcov: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    skip_rows: int | None = None,
) -> pd.DataFrame:
    """Compare a few given models, which need not be nested, by their Bayes factors.

    Each model's Bayes factor is taken against the null model, which has only the intercept, the
    ``always`` terms and the fixed effects. All are fitted to the same rows: those that every model
    can use.

    Parameters
    ----------
    models : dict of str, or list of str
        Two formulas or more, by name or in a list. They need the same response and offsets, and an
        intercept in all or in none. ``"y ~ 1"`` is the null model.
    data : DataFrame, dict or path
        The table, as for :func:`fit`.
    prior : str, default "robust"
        The prior on the coefficients. One that depends on the number of candidate columns, such as
        ``"ric"``, counts the distinct columns of all the models.
    model_prior : dict or list of float, optional
        A positive prior weight for each model, by name or in order. By default they are equal.
    always, absorb, weights, missing
        As for :func:`fit`, and the same in every model.
    family : str, optional
        The distribution of the response, as for :func:`fit`. The quasi families are refused.
    vcov : str, optional
        The errors' covariance, as for :func:`fit`. The models share one jackknife: that of the
        model with the columns of them all.
    separator, decimal, encoding, sheet, skip_rows
        How to read a file, as for :func:`fit`.

    Returns
    -------
    pandas.DataFrame
        A row for each model. ``log_bayes_factor`` is the natural logarithm of its Bayes factor
        against the first model, and ``probability`` is its posterior probability among these.

    Raises
    ------
    InputError
        If the data or an option can't be used, or the models can't be compared.

    Warns
    -----
    ReliabilityWarning
        If the response is overdispersed under every model, or the errors are heteroskedastic.

    See Also
    --------
    fit : Weigh every subset of a formula's terms.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> models = {"null": "y ~ 1", "small": "y ~ x1 + x2", "full": "y ~ ."}
    >>> cbf.compare_models(models, "jobs/data/hald.csv").round(2)  # doctest: +NORMALIZE_WHITESPACE
           log_bayes_factor  probability
    model
    null               0.00         0.00
    small             14.72         0.99
    full              10.53         0.01
    """
    reading = ReadOptions.among(locals())
    variables = Variables(always=always, absorb=absorb, weights=weights)
    formulas = _by_name(models)
    log_prior = _log_prior(model_prior, list(formulas))
    family_name = family or implied_family(next(iter(formulas.values())))
    settings = Settings(prior=prior, family=family_name, vcov=vcov)
    if len(settings.prior) > 1:
        raise InputError("compare_models takes one prior at a time.")
    chosen, clusters = family_named(settings.family), cluster_column(settings.vcov)
    chosen.check_comparable()
    chosen.check_vcov(settings)
    wanted = names_in(
        list(formulas.values()), variables.always, variables.absorb, variables.weights
    )
    table = read_table(data, reading, wanted=wanted | {clusters} - {""})
    parsed, positions = _common_rows(formulas, table, variables, reading, clusters)
    table = table.iloc[positions]
    if not (weights is None or isinstance(weights, str)):
        variables = replace(variables, weights=as_floats(weights, "The weights")[positions])
    problems: dict[str, Problem] = {}
    union = ColumnUnion() if chosen.takes_vcov and settings.vcov != "iid" else None
    alone = replace(settings, vcov="iid") if union else settings
    for name in (name for name, model in parsed.items() if model.candidates):
        with _about(name):
            design = _design(formulas[name], table, variables, reading, settings)
            problems[name] = _problem(design, alone)
            if union:
                union.add(name, design)
    columns = len({column for problem in problems.values() for column in problem.columns})
    against_null = dict.fromkeys(formulas, 0.0)
    shared = _problem(union.design(), settings) if union and problems else None
    for name, problem in problems.items():
        terms: Sequence[int] = range(problem.p)
        if union and shared and settings.vcov:
            problem, terms = shared, union.terms(name, shared)
        with _about(name):
            against_null[name] = _log_bayes_factor(problem, terms, settings.prior[0], columns)
    if shared and shared.likelihood.warning:
        warn(shared.likelihood.warning, ReliabilityWarning)
    _warn_of_overdispersion(list(problems.values()))
    log_bayes_factors = np.array(list(against_null.values()))
    log_posterior = log_bayes_factors + log_prior
    return pd.DataFrame(
        {
            "log_bayes_factor": log_bayes_factors - log_bayes_factors[0],
            "probability": np.exp(log_posterior - np.logaddexp.reduce(log_posterior)),
        },
        pd.Index(list(formulas), name="model", tupleize_cols=False),
    )


@within_memory()
def _design(
    formula: str,
    table: pd.DataFrame,
    variables: Variables,
    reading: ReadOptions,
    settings: Settings,
) -> Design:
    return build_design(
        formula,
        table,
        always=variables.always,
        absorb=variables.absorb or (),
        clusters=cluster_column(settings.vcov),
        weights=variables.weights,
        missing=reading.missing or (),
        reader=response_reader(settings.family),
    )


@within_memory()
def _problem(design: Design, settings: Settings) -> Problem:
    """The design's problem. No engine is chosen, as nothing is searched."""
    # With few rows, the default cap on a model's size would rule the full model out.
    return build_problem(design, replace(settings, max_size=len(design.terms)))


def _log_bayes_factor(problem: Problem, terms: Sequence[int], prior: str, columns: int) -> float:
    """Of this model against the null, under the prior for so many candidate `columns`."""
    parsed = parse_prior(prior, problem.regression.n, problem.regression.k0, columns)
    return float(marginal_likelihood_of(problem).log_bayes_factors(parsed, Models.of([terms]))[0])


def _warn_of_overdispersion(problems: list[Problem]) -> None:
    """Warns only if every model shows it, as one that lacks a real effect looks overdispersed."""
    likelihoods = [problem.likelihood for problem in problems]
    if likelihoods and all(each.warning for each in likelihoods):
        warn(min(likelihoods, key=lambda each: each.dispersion).warning, ReliabilityWarning)


def _by_name(models: Any) -> dict[str, str]:
    if isinstance(models, list | tuple) and all(isinstance(each, str) for each in models):
        models = dict(zip(models, models, strict=True))
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError(
            'Give two models or more, as in {"small": "y ~ a", "large": "y ~ a + b"}, and then '
            "the data."
        )
    return {name: check_formula(f"The model {name!r}", text) for name, text in models.items()}


def _log_prior(given: Any, names: list[str]) -> np.ndarray:
    """The models' log prior weights, unnormalised, in the order of `names`."""
    if given is None:
        return np.zeros(len(names))
    if isinstance(given, Mapping | pd.Series) and set(given.keys()) == set(names):
        given = [given[name] for name in names]
    try:
        values = np.array([] if isinstance(given, Mapping | pd.Series) else given, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != (len(names),) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(
            f"model_prior takes a positive number for each of {', '.join(map(str, names))}, by "
            "name or in that order."
        )
    return np.log(values)


@contextmanager
def _about(name: str) -> Iterator[None]:
    """Adds the model's name to an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the model {name!r}: {error}") from None


def _common_rows(
    formulas: dict[str, str],
    table: pd.DataFrame,
    variables: Variables,
    reading: ReadOptions,
    clusters: str,
) -> tuple[dict[str, ParsedFormula], np.ndarray]:
    """The models' terms, and the positions of the rows that all of them can use."""
    columns, row_names = ColumnNames.of(table), row_name_columns(table)
    table, weighting = choose_weights(table, variables.weights)
    in_weights = [] if weighting is None else weight_columns(weighting, ColumnNames.of(table))
    factors, parsed = parse_factors(variables.absorb or (), columns), {}
    ids = columns_of([*factors, find_clusters(clusters, columns)])
    for name, formula in formulas.items():
        with _about(name):
            parsed[name] = parse_formula(
                formula,
                variables.always or (),
                columns,
                row_names + in_weights + ids,
                allow_null=True,
            )
    (one, first), *others = parsed.items()
    for name, model in others:
        if (model.response, model.intercept) != (first.response, first.intercept):
            raise InputError(
                f"The models {one!r} and {name!r} can't be compared. They need the same response, "
                "and an intercept in both or in neither."
            )
        if {*model.offsets, *model.strata} != {*first.offsets, *first.strata}:
            raise InputError(f"The models {one!r} and {name!r} need the same offsets and strata.")
    used = list(dict.fromkeys([*(name for each in parsed.values() for name in each.columns), *ids]))
    table = mark_missing(
        table, used + in_weights, spell_codes(reading.missing or (), ColumnNames.of(table))
    )
    positions, notes = usable_rows(table, used, read_weights(table, weighting, used))
    warn_of_cautions(notes, " No model uses them.")
    return parsed, positions
