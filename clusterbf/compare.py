"""`compare_models`: Bayes factors among a few models that the user writes out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clusterbf._util.checks import formula as check_formula
from clusterbf._util.warn import warn, warn_of_cautions
from clusterbf.analysis.pipeline import prepare
from clusterbf.design.effects.ids import columns_of
from clusterbf.design.formula.missing import mark_missing, spell_codes
from clusterbf.design.formula.rows import as_floats, usable_rows
from clusterbf.design.formula.syntax import Column, names_in
from clusterbf.design.formula.terms import Model, parse_factors, parse_model
from clusterbf.design.formula.weights import choose_weights, read_weights, weight_columns
from clusterbf.errors import InputError, ReliabilityWarning
from clusterbf.families.registry import (
    family_named,
    marginal_likelihood_of,
)
from clusterbf.io.columns import Names, row_labels
from clusterbf.io.table import read_table
from clusterbf.models import Models
from clusterbf.options import (
    FamilyName,
    Missing,
    ReadOptions,
    Settings,
    Variables,
    refusing_unknown,
)
from clusterbf.priors.names import parse_prior
from clusterbf.problem.problem import Problem

_SPARE = "clusterbf_spare_term"
_NO_SEARCH = {"max_size": 10**9, "top": 1, "method": "sample", "quiet": True}
"""Settings that rule out no model, and under which nothing is planned."""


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
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    skip_rows: int | None = None,
) -> pd.DataFrame:
    """By name, each model's `log_bayes_factor` against the first, and its `probability`.

        compare_models({"small": "y ~ a", "large": "y ~ a + b + c", "none": "y ~ 1"}, data)

    The models need not be nested. Each is weighed against the one that has only the intercept, the
    `always` terms and the fixed effects of `absorb`, on the rows that all of them can use.
    `model_prior` has a positive number for each model, by name or in order; they are equal by
    default. The other options are those of `fit`.
    """
    reading = ReadOptions.among(locals())
    variables = Variables(always=always, absorb=absorb, weights=weights)
    formulas = _by_name(models)
    log_prior = _log_prior(model_prior, list(formulas))
    settings = Settings(prior=prior, family=family)
    if len(settings.prior) > 1:
        raise InputError("compare_models takes one prior at a time.")
    family_named(settings.family).check_comparable()
    wanted = names_in(
        list(formulas.values()), variables.always, variables.absorb, variables.weights
    )
    table = read_table(data, reading, wanted=wanted)
    parsed, positions = _common_rows(formulas, table, variables, reading)
    if not (weights is None or isinstance(weights, str)):
        weights = as_floats(weights, "The weights")[positions]
    options = asdict(reading) | _NO_SEARCH | {"always": variables.always, "weights": weights}
    options |= {"data": table.iloc[positions], "family": family, "prior": prior}
    options["absorb"] = variables.absorb
    problems: dict[str, Problem] = {}
    for name in (name for name, model in parsed.items() if model.candidates):
        with _about(name):
            problems[name] = prepare(options | {"formula": formulas[name]})[0]()
    log_b = np.array(list(_log_bayes_factors(problems, list(formulas), Settings(prior).prior[0])))
    _warn_of_overdispersion(list(problems.values()))
    score = log_b + log_prior
    table = {
        "log_bayes_factor": log_b - log_b[0],
        "probability": np.exp(score - np.logaddexp.reduce(score)),
    }
    return pd.DataFrame(table, pd.Index(list(formulas), name="model", tupleize_cols=False))


def _warn_of_overdispersion(problems: list[Problem]) -> None:
    """Only if every model shows it, since a model that lacks a real effect looks overdispersed."""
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
    try:
        yield
    except InputError as error:
        raise InputError(f"In the model {name!r}: {error}") from None


def _common_rows(
    formulas: dict[str, str], table: pd.DataFrame, variables: Variables, reading: ReadOptions
) -> tuple[dict[str, Model], np.ndarray]:
    """The models' terms, and the positions of the rows that all of them can use."""
    columns, unswept = Names.of(table), row_labels(table)
    table, weighting = choose_weights(table, variables.weights)
    weighed = [] if weighting is None else weight_columns(weighting, Names.of(table))
    ids, parsed = columns_of(parse_factors(variables.absorb or (), columns)), {}
    for name, formula in formulas.items():
        with _about(name):
            parsed[name] = _parse(formula, variables.always or (), columns, unswept + weighed + ids)
    (one, first), *others = parsed.items()
    for name, model in others:
        if (model.response, model.intercept) != (first.response, first.intercept):
            raise InputError(
                f"The models {one!r} and {name!r} can't be compared. They need the same response, "
                "and an intercept in both or in neither."
            )
        if set(model.offsets) != set(first.offsets):
            raise InputError(f"The models {one!r} and {name!r} need the same offsets.")
    used = list(dict.fromkeys([*(name for each in parsed.values() for name in each.columns), *ids]))
    table = mark_missing(table, used + weighed, spell_codes(reading.missing or (), Names.of(table)))
    positions, notes = usable_rows(table, used, read_weights(table, weighting, used))
    warn_of_cautions(notes, " No model uses them.")
    return parsed, positions


def _parse(formula: str, always: Sequence[str], columns: Names, unswept: list[str]) -> Model:
    """As for a fit, but a model may have no terms of its own."""
    try:
        return parse_model(formula, always, columns, unswept)
    except InputError as error:
        wider = Names([*columns, _SPARE])
        try:
            model = parse_model(f"{formula} + {_SPARE}", always, wider, [*unswept, _SPARE])
        except InputError:
            raise error from None
        if model.candidates != [(Column(_SPARE),)] or not formula.partition("~")[2].strip():
            raise
        model.candidates = []
        return model


def _log_bayes_factors(
    problems: dict[str, Problem], names: list[str], prior: str
) -> Iterator[float]:
    """A prior that depends on the number of candidate columns counts those of all the models."""
    columns = len({column for problem in problems.values() for column in problem.columns})
    for name in names:
        if (problem := problems.get(name)) is None:
            yield 0.0
            continue
        own = parse_prior(prior, problem.regression.n, problem.regression.k0, columns)
        with _about(name):
            yield float(
                marginal_likelihood_of(problem).log_bayes_factors(
                    own, Models.of([range(problem.p)])
                )[0]
            )
