"""`state/problem`: the reduced data, the model space, the priors and the settings."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from clusterbf._util.hdf import Nested, as_list, attributes_of, members_of, numbered
from clusterbf.families.registry import family_named
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.dilution import Dilution, PriorSums
from clusterbf.priors.models import ModelPrior, PriorErrors
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.likelihood import Likelihood
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import Regression, zero_filled_factor
from clusterbf.problem.reported import ReportedCoefficients
from clusterbf.store.version3.coding import pack_coding, unpack_coding

# Datasets that hold the attribute of the same name, as it is.
_PROBLEM = (
    "formula",
    "response",
    "fixed_names",
    "terms",
    "columns",
    "left_out",
    "widths",
    "top",
    "tolerance",
    "method",
    "precision",
    "seed",
    "notes",
    "data_fingerprint",
    "fingerprint",
    "input_fingerprint",
)
_REGRESSION = (
    "n",
    "k0",
    "lengths",
    "thresholds",
    "effective_sizes",
    "kept",
    "fixed_fit",
    "fixed_root",
)
_REPORTED = ("names", "rows", "columns", "values", "source")
_MODEL_PRIOR = ("name", "by_size", "inclusion", "dimension")


def pack_problem(problem: Problem) -> Nested:
    regression, reported, space = problem.regression, problem.reported, problem.space
    return {
        **attributes_of(problem, _PROBLEM),
        "coding": pack_coding(problem.coding),
        "regression": {
            **attributes_of(regression, _REGRESSION),
            **_pack_factor(regression),
            "relations": _pack_relations(regression.relations),
            "unidentified": regression.unidentified,
        },
        "reported": {
            **attributes_of(reported, _REPORTED),
            "sets": reported.sets.positions,
            "identified": reported.identified,
        },
        "main_effects": Models.of(space.needs).positions,
        "heredity": space.heredity,
        "exclusive": Models.of(space.exclusive).positions,
        "max_size": space.max_size,
        "max_columns": space.max_columns or 0,
        "priors": numbered(map(pack_prior, problem.priors)),
        "model_priors": numbered(map(pack_model_prior, problem.model_priors)),
        **({"dilution": _pack_dilution(problem.dilution)} if problem.dilution else {}),
        **({"likelihood": packed} if (packed := problem.likelihood.pack()) else {}),
        "average": problem.average,
        "exact_averages": problem.exact_averages,
    }


def unpack_problem(stored: Nested) -> Problem:
    reduced, reported = stored["regression"], stored["reported"]
    regression = Regression(
        **members_of(reduced, _REGRESSION),
        factor=_unpack_factor(reduced),
        relations=_unpack_relations(reduced["relations"]),
        unidentified=reduced["unidentified"].astype(bool),
        held=reduced.get("held"),
    )
    likelihood = _unpack_likelihood(stored.get("likelihood", {}))
    of_rows = likelihood.of_rows(regression)
    dilution = _unpack_dilution(stored, of_rows) if "dilution" in stored else None
    return Problem(
        **members_of(stored, _PROBLEM),
        coding=unpack_coding(stored["coding"]),
        regression=regression,
        reported=ReportedCoefficients(
            **members_of(reported, _REPORTED),
            sets=Models(reported["sets"]),
            identified=reported["identified"].astype(bool),
        ),
        space=_unpack_space(stored),
        priors=tuple(unpack_prior(each, regression) for each in as_list(stored["priors"])),
        model_priors=tuple(
            unpack_model_prior(each, dilution) for each in as_list(stored["model_priors"])
        ),
        average=bool(stored["average"]),
        exact_averages=bool(stored["exact_averages"]),
        likelihood=likelihood,
    )


def _pack_factor(regression: Regression) -> Nested:
    """The data's factor. A large problem's is stored by column, and only for the columns held."""
    if not regression.large:
        return {"factor": regression.factor}
    held = {} if regression.held is None else {"held": regression.held}
    return {"by_column": regression.by_column, **held}


def _unpack_factor(reduced: Nested) -> np.ndarray:
    if "held" in reduced:
        return zero_filled_factor(reduced["by_column"], reduced["held"], len(reduced["thresholds"]))
    return reduced["factor"] if "factor" in reduced else reduced["by_column"].T


def _pack_relations(relations: np.ndarray | csr_array) -> np.ndarray | Nested:
    """The columns' linear dependencies: a dense array, or a sparse one as coordinates."""
    if isinstance(relations, np.ndarray):
        return relations
    entries = relations.tocoo()
    return {
        "shape": np.array(relations.shape),
        "rows": entries.row.astype(np.int64),
        "columns": entries.col.astype(np.int64),
        "values": entries.data,
    }


def _unpack_relations(stored: np.ndarray | Nested) -> np.ndarray | csr_array:
    if isinstance(stored, np.ndarray):
        return stored
    entries = stored["values"], (stored["rows"], stored["columns"])
    return csr_array(entries, tuple(stored["shape"]))


def _unpack_space(stored: Nested) -> ModelSpace:
    space = ModelSpace(
        tuple(Models(stored["main_effects"])),
        stored["heredity"],
        stored["max_size"],
        exclusive=tuple(Models(stored["exclusive"])),
    )
    if columns := stored["max_columns"]:
        return replace(space, max_columns=columns, widths=tuple(stored["widths"].tolist()))
    return space


def _pack_dilution(dilution: Dilution) -> Nested:
    return {
        "power": dilution.power,
        "own": dilution.term_log_dets,
        "settled": dilution.normalised,
        "sums": numbered(
            {"tilt": each.log_odds, "log_total": each.log_total, "inclusion": each.inclusion}
            for each in dilution.sums
        ),
    }


def _unpack_dilution(problem: Nested, regression: Regression) -> Dilution:
    stored = problem["dilution"]
    sums = tuple(
        PriorSums(each["tilt"], each["log_total"], each["inclusion"])
        for each in as_list(stored["sums"])
    )
    settled = bool(stored["settled"])
    return Dilution(stored["power"], regression, problem["widths"], stored["own"], settled, sums)


def pack_prior(prior: Prior) -> Nested:
    return {"name": prior.name, "form": prior.form, "numbers": prior.numbers}


def unpack_prior(stored: Nested, regression: Regression) -> Prior:
    return Prior(stored["name"], stored["form"], stored["numbers"], regression.n, regression.k0)


def pack_model_prior(prior: ModelPrior) -> Nested:
    return {
        **attributes_of(prior, _MODEL_PRIOR),
        "tilt": prior.log_odds,
        **({"errors": prior.errors._asdict()} if prior.errors else {}),
    }


def unpack_model_prior(stored: Nested, dilution: Dilution | None) -> ModelPrior:
    return ModelPrior(
        **members_of(stored, _MODEL_PRIOR),
        log_odds=stored["tilt"],
        dilution=dilution,
        errors=PriorErrors(**stored["errors"]) if "errors" in stored else None,
    )


def _unpack_likelihood(stored: Nested) -> Likelihood:
    return family_named(stored.get("family")).unpack_likelihood(stored)
