"""`state/problem`."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from clusterbf._util.hdf import Nested, as_list, numbered
from clusterbf.families.registry import (
    family_named,
)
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


def pack_problem(problem: Problem) -> Nested:
    regression, reported, space = problem.regression, problem.reported, problem.space
    return {
        "formula": problem.formula,
        "response": problem.response,
        "fixed_names": problem.fixed_names,
        "terms": problem.terms,
        "columns": problem.columns,
        "left_out": problem.left_out,
        "widths": problem.widths,
        "coding": pack_coding(problem.coding),
        "regression": {
            "n": regression.n,
            "k0": regression.k0,
            "lengths": regression.lengths,
            **_pack_factor(regression),
            "thresholds": regression.thresholds,
            "effective_sizes": regression.effective_sizes,
            "kept": regression.kept,
            "fixed_fit": regression.fixed_fit,
            "fixed_root": regression.fixed_root,
            "relations": _pack_relations(regression.relations),
            "unidentified": regression.unidentified,
        },
        "reported": {
            "names": reported.names,
            "rows": reported.rows,
            "columns": reported.columns,
            "values": reported.values,
            "source": reported.source,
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
        "top": problem.top,
        "average": problem.average,
        "exact_averages": problem.exact_averages,
        "tolerance": problem.tolerance,
        "method": problem.method,
        "precision": problem.precision,
        "seed": problem.seed,
        "notes": problem.notes,
        "data_fingerprint": problem.data_fingerprint,
        "fingerprint": problem.fingerprint,
        "input_fingerprint": problem.input_fingerprint,
    }


def unpack_problem(stored: Nested) -> Problem:
    reduced, reported = stored["regression"], stored["reported"]
    regression = Regression(
        n=reduced["n"],
        k0=reduced["k0"],
        lengths=reduced["lengths"],
        factor=_factor(reduced),
        thresholds=reduced["thresholds"],
        effective_sizes=reduced["effective_sizes"],
        kept=reduced["kept"],
        fixed_fit=reduced["fixed_fit"],
        fixed_root=reduced["fixed_root"],
        relations=_relations(reduced["relations"]),
        unidentified=reduced["unidentified"].astype(bool),
        held=reduced.get("held"),
    )
    dilution = _dilution(stored, regression) if "dilution" in stored else None
    return Problem(
        formula=stored["formula"],
        response=stored["response"],
        fixed_names=stored["fixed_names"],
        terms=stored["terms"],
        columns=stored["columns"],
        left_out=stored["left_out"],
        widths=stored["widths"],
        coding=unpack_coding(stored["coding"]),
        regression=regression,
        reported=ReportedCoefficients(
            names=reported["names"],
            rows=reported["rows"],
            columns=reported["columns"],
            values=reported["values"],
            source=reported["source"],
            sets=Models(reported["sets"]),
            identified=reported["identified"].astype(bool),
        ),
        space=_space(stored),
        priors=tuple(unpack_prior(each, regression) for each in as_list(stored["priors"])),
        model_priors=tuple(
            unpack_model_prior(each, dilution) for each in as_list(stored["model_priors"])
        ),
        top=stored["top"],
        average=bool(stored["average"]),
        exact_averages=bool(stored["exact_averages"]),
        tolerance=stored["tolerance"],
        notes=stored["notes"],
        data_fingerprint=stored["data_fingerprint"],
        fingerprint=stored["fingerprint"],
        input_fingerprint=stored["input_fingerprint"],
        method=stored["method"],
        precision=stored["precision"],
        seed=stored["seed"],
        likelihood=_unpack_likelihood(stored.get("likelihood", {})),
    )


def _pack_factor(regression: Regression) -> Nested:
    if not regression.large:
        return {"factor": regression.factor}
    held = {} if regression.held is None else {"held": regression.held}
    return {"by_column": regression.by_column, **held}


def _factor(reduced: Nested) -> np.ndarray:
    if "held" in reduced:
        return zero_filled_factor(reduced["by_column"], reduced["held"], len(reduced["thresholds"]))
    return reduced["factor"] if "factor" in reduced else reduced["by_column"].T


def _pack_relations(relations: np.ndarray | csr_array) -> np.ndarray | Nested:
    if isinstance(relations, np.ndarray):
        return relations
    entries = relations.tocoo()
    return {
        "shape": np.array(relations.shape),
        "rows": entries.row.astype(np.int64),
        "columns": entries.col.astype(np.int64),
        "values": entries.data,
    }


def _relations(stored: np.ndarray | Nested) -> np.ndarray | csr_array:
    if isinstance(stored, np.ndarray):
        return stored
    entries = stored["values"], (stored["rows"], stored["columns"])
    return csr_array(entries, tuple(stored["shape"]))


def _space(stored: Nested) -> ModelSpace:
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


def _dilution(problem: Nested, regression: Regression) -> Dilution:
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
        "name": prior.name,
        "by_size": prior.by_size,
        "tilt": prior.log_odds,
        "inclusion": prior.inclusion,
        "dimension": prior.dimension,
        **({"errors": prior.errors._asdict()} if prior.errors else {}),
    }


def unpack_model_prior(stored: Nested, dilution: Dilution | None) -> ModelPrior:
    return ModelPrior(
        name=stored["name"],
        by_size=stored["by_size"],
        log_odds=stored["tilt"],
        inclusion=stored["inclusion"],
        dimension=stored["dimension"],
        dilution=dilution,
        errors=PriorErrors(**stored["errors"]) if "errors" in stored else None,
    )


def _unpack_likelihood(stored: Nested) -> Likelihood:
    return family_named(stored.get("family")).unpack_likelihood(stored)
