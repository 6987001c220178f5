"""A result as plain dictionaries, lists and numbers, ready for strict JSON."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clusterbf.posterior import joint_inclusion
from clusterbf.posterior.view import View
from clusterbf.problem.problem import Problem
from clusterbf.report.notes import notes

MAX_JSON_MODELS = 10**4000
"""Python neither writes nor reads an integer of over 4,300 digits."""


def settings(problem: Problem) -> dict[str, Any]:
    """The options of the analysis, as the JSON document and the result file list them."""
    return {
        "formula": problem.formula,
        "response": problem.response,
        "fixed": list(problem.fixed),
        "absorb": problem.coding.absorb,
        "vcov": problem.likelihood.vcov,
        "weights": problem.coding.weights,
        "priors": [prior.name for prior in problem.priors],
        "model_priors": [prior.name for prior in problem.model_priors],
        "heredity": problem.space.heredity,
        "exclusive": problem.exclusive,
        "dilution": problem.dilution.power if problem.dilution else 0.0,
        "max_size": problem.space.max_size,
        "max_columns": problem.space.max_columns,
        "top": problem.top,
        "average": problem.average,
        "tolerance": problem.tolerance,
        "method": problem.method,
        "precision": problem.precision,
        "seed": problem.seed,
    }


def for_json(models: int) -> int | None:
    """A count of models, or None if it has too many digits for Python's JSON."""
    return models if models < MAX_JSON_MODELS else None


def document(views: Sequence[View], version: str) -> dict[str, Any]:
    """The whole result, with an entry under `posteriors` for each view's pair of priors."""
    problem = views[0].problem
    return {
        "n": problem.rows,
        "method": problem.method,
        "family": problem.family,
        **problem.likelihood.details(),
        "terms": list(problem.terms),
        "models": for_json(problem.space.count),
        "log_models": math.log(problem.space.count),
        "models_evaluated": int(views[0].estimate.evaluated.sum()),
        "settings": settings(problem),
        "notes": list(notes(views[0])),
        "fingerprint": problem.fingerprint,
        "data_fingerprint": problem.data_fingerprint,
        "package_version": version,
        "posteriors": [_posterior(view) for view in views],
    }


def _credible_sets(view: View) -> list[dict[str, Any]] | None:
    if (sets := view.credible_sets) is None:
        return None
    return [each._asdict() | {"terms": list(view.names_of(each.terms))} for each in sets]


def _posterior(view: View) -> dict[str, Any]:
    """The numbers under one pair of priors."""
    terms, posterior, top = view.problem.terms, view.posterior, view.top
    rows = (
        view.terms(top.models),
        view.probability(top.score).tolist(),
        top.log_bayes_factor.tolist(),
    )
    entry = {
        "prior": view.prior.name,
        "model_prior": view.model_prior.name,
        "converged": not view.errors.warning,
        "log_normalizer": posterior.log_normalizer,
        "log_normalizer_se": _finite(np.array([view.errors.log_normalizer]))[0],
        "inclusion": dict(zip(terms, posterior.inclusion.tolist(), strict=True)),
        "inclusion_se": dict(zip(terms, _finite(view.errors.inclusion), strict=True)),
        "prior_inclusion": dict(zip(terms, view.model_prior.inclusion.tolist(), strict=True)),
        "inclusion_bayes_factors": dict(
            zip(terms, _finite(view.inclusion_bayes_factors), strict=True)
        ),
        "mean_size": view.mean_size,
        "prior_mean_size": view.prior_mean_size,
        "dimension": view.dimension.tolist(),
        "dimension_se": _finite(view.dimension_se),
        "prior_dimension": view.prior_dimension.tolist(),
        "median_model": list(view.terms(view.median_model)[0]),
        "credible_sets": _credible_sets(view),
        "saturated_probability": posterior.saturated,
        "omitted_mass_bound": posterior.omitted_mass_bound,
        "top_proved": view.top_proved,
        "top": [
            {"terms": list(held), "probability": probability, "log_bayes_factor": log_b}
            for held, probability, log_b in zip(*rows, strict=True)
        ],
    }
    if view.averaged:
        table = view.coefficients()
        keys, columns = list(table), [_finite(column.to_numpy()) for _, column in table.items()]
        entry["coefficients"] = {
            name: dict(zip(keys, row, strict=True))
            for name, *row in zip(view.problem.reported.names, *columns, strict=True)
        }
        entry["r_squared"] = view.r_squared
        if not view.problem.regression.large:
            entry["joint_inclusion"] = joint_inclusion.joint_inclusion(view).to_numpy().tolist()
    return entry


def _finite(values: np.ndarray) -> list[Any]:
    """The values as a list, with None for NaN and ±∞, which strict JSON lacks."""
    return [value if math.isfinite(value) else None for value in values.tolist()]
