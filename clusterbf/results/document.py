"""A result as plain dictionaries, lists and numbers, ready for strict JSON."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clusterbf.data.coding import weights_name
from clusterbf.engine.problem import Problem
from clusterbf.results import averaging
from clusterbf.results.notes import notes
from clusterbf.results.view import View


def settings(problem: Problem) -> dict[str, Any]:
    return {
        "formula": problem.formula,
        "response": problem.response,
        "fixed": list(problem.fixed_names),
        "weights": weights_name(problem.coding),
        "priors": list(problem.priors),
        "model_priors": list(problem.model_priors),
        "heredity": problem.heredity,
        "max_size": problem.max_size,
        "top": problem.top,
        "average": problem.average,
        "tolerance": problem.tolerance,
    }


def document(views: Sequence[View], version: str) -> dict[str, Any]:
    problem = views[0].problem
    return {
        "n": problem.regression.n,
        "terms": list(problem.terms),
        "models": problem.models,
        "models_evaluated": int(views[0].total.walked.sum()),
        "settings": settings(problem),
        "notes": list(notes(views[0])),
        "fingerprint": problem.fingerprint,
        "data_fingerprint": problem.data_fingerprint,
        "package_version": version,
        "posteriors": [_posterior(view) for view in views],
    }


def _posterior(view: View) -> dict[str, Any]:
    terms, posterior, top = view.problem.terms, view.posterior, view.top
    rows = (
        view.terms(top.model),
        view.probability(top.score).tolist(),
        top.log_bayes_factor.tolist(),
    )
    entry = {
        "prior": view.prior.name,
        "model_prior": view.model_prior.name,
        "log_normalizer": posterior.log_normalizer,
        "inclusion": dict(zip(terms, posterior.inclusion.tolist(), strict=True)),
        "prior_inclusion": dict(zip(terms, view.model_prior.inclusion.tolist(), strict=True)),
        "dimension": posterior.dimension.tolist(),
        "prior_dimension": view.model_prior.dimension.tolist(),
        "median_model": list(view.terms(np.array([view.median_model]))[0]),
        "saturated_probability": posterior.saturated,
        "omitted_mass_bound": posterior.omitted_mass_bound,
        "top_proved": view.top_proved,
        "top": [
            {"terms": list(held), "probability": probability, "log_bayes_factor": log_b}
            for held, probability, log_b in zip(*rows, strict=True)
        ],
    }
    if view.averaged:
        entry["coefficients"] = {
            name: {key: value if math.isfinite(value) else None for key, value in row.items()}
            for name, row in averaging.coefficients(view).to_dict("index").items()
        }
        entry["joint_inclusion"] = averaging.joint_inclusion(view).to_numpy().tolist()
    return entry
