"""The result file as a whole.

Only the group `state` is turned back into objects. The rest is derived from it, for programs that
read the file with plain HDF5. A SHA-256 checksum covers every dataset that `contents` lists.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from clusterbf._util import hdf
from clusterbf._util.files import write_bytes
from clusterbf._util.hdf import Nested, numbered
from clusterbf.families.base import Family
from clusterbf.families.registry import family_of
from clusterbf.models import Models
from clusterbf.posterior import joint_inclusion
from clusterbf.posterior.records import ChunkedRecord, Record, SampleRecord, Stored, SumsRecord
from clusterbf.posterior.view import View
from clusterbf.report.document import settings
from clusterbf.report.notes import notes
from clusterbf.store.version3.enumeration import (
    pack_capped,
    pack_full,
    pack_sums,
    unpack_capped,
    unpack_full,
    unpack_sums,
)
from clusterbf.store.version3.mcmc import pack_mcmc, unpack_mcmc
from clusterbf.store.version3.problem import (
    pack_model_prior,
    pack_prior,
    pack_problem,
    unpack_model_prior,
    unpack_prior,
    unpack_problem,
)

FORMAT, VERSION = "clusterbf result", 3

_LABELS = "package_version", "fingerprint", "data_fingerprint"
_COEFFICIENTS = (
    "mean sd inclusion mean_given_inclusion sd_given_inclusion identified mean_se positive"
)
MAX_FLAGS = 10**7
"""With over 500 columns, the top models are written as a table of flags only up to this size."""


def write(path: Path, stored: Stored, views: Sequence[View]) -> None:
    """Writes the file, with a group under `posteriors` for each view."""
    problem = stored.problem
    labels = {
        "package_version": stored.package_version,
        "fingerprint": problem.fingerprint,
        "data_fingerprint": problem.data_fingerprint,
    }
    content = {
        "n": problem.rows,
        "method": problem.method,
        "family": problem.family,
        "models": _as_number(problem.space.count),
        "log_models": math.log(problem.space.count),
        "terms": problem.terms,
        "columns": problem.reported.names,
        "notes": notes(views[0]),
        "settings": settings(problem) | {"max_columns": problem.space.max_columns or 0},
        "posteriors": numbered(map(_posterior, views)),
        "state": pack_state(stored),
    }
    listed = {"contents": list(hdf.paths(content))}
    checked = {"checksum": hdf.checksum(labels | content)}
    attributes = {"format": FORMAT, "format_version": VERSION} | labels | checked
    write_bytes(path, hdf.image(content | listed, attributes))


def read(file: h5py.File) -> Stored:
    """Reads the file. Raises ValueError if the checksum is wrong."""
    labels = {name: hdf.attribute(file, name) for name in _LABELS}
    content = hdf.read_listed(file, hdf.read(file["contents"]))
    if hdf.checksum({**labels, **content}) != hdf.attribute(file, "checksum"):
        raise ValueError("the checksum is wrong")
    return unpack_state(content["state"], labels["package_version"])


def pack_state(stored: Stored) -> Nested:
    problem, (prior, model_prior) = stored.problem, stored.shown
    problem = replace(problem, likelihood=problem.likelihood.without_rows())
    return {
        "problem": pack_problem(problem),
        **_pack_record(stored.record, family_of(problem)),
        "shown": {"prior": pack_prior(prior), "model_prior": pack_model_prior(model_prior)},
    }


def unpack_state(state: Nested, package_version: str) -> Stored:
    problem, shown = unpack_problem(state["problem"]), state["shown"]
    pair = (
        unpack_prior(shown["prior"], problem.regression),
        unpack_model_prior(shown["model_prior"], problem.dilution),
    )
    return Stored(problem, _unpack_record(state, family_of(problem)), pair, package_version)


def _pack_record(record: Record | SumsRecord, family: Family) -> Nested:
    if isinstance(record, SumsRecord):
        return {"sums": pack_sums(record.sums)}
    if isinstance(record, SampleRecord):
        return {"sample": pack_mcmc(record, family)}
    if isinstance(record, ChunkedRecord):
        return {"capped": pack_capped(record, family)}
    return {"walk": pack_full(record, family)}


def _unpack_record(state: Nested, family: Family) -> Record | SumsRecord:
    if "sums" in state:
        return SumsRecord(unpack_sums(state["sums"]))
    if "capped" in state:
        return unpack_capped(state["capped"], family)
    if "sample" in state:
        return unpack_mcmc(state["sample"], family)
    return unpack_full(state["walk"], family)


def _as_number(count: int) -> int | float:
    """A count as an int64 if it fits, and else as a float, which may be infinite."""
    return count if count < 2**63 else float(count) if count < sys.float_info.max else math.inf


def _posterior(view: View) -> Nested:
    """The final numbers under one pair of priors."""
    posterior, top, p = view.posterior, view.top, view.problem.p
    entry: dict[str, Any] = {
        "prior": view.prior.name,
        "model_prior": view.model_prior.name,
        "converged": not view.errors.warning,
        "log_normalizer": posterior.log_normalizer,
        "log_normalizer_se": float(view.errors.log_normalizer),
        "inclusion": posterior.inclusion,
        "inclusion_se": view.errors.inclusion,
        "prior_inclusion": view.model_prior.inclusion,
        "inclusion_bayes_factors": view.inclusion_bayes_factors,
        "mean_size": view.mean_size,
        "prior_mean_size": view.prior_mean_size,
        "dimension": view.dimension,
        "dimension_se": view.dimension_se,
        "prior_dimension": view.prior_dimension,
        "median_model": view.median_model.flags(p)[0],
        "saturated_probability": posterior.saturated,
        "omitted_mass_bound": posterior.omitted_mass_bound,
        "top_proved": view.top_proved,
        "top": {
            "models": top.models.positions,
            "probability": view.probability(top.score),
            "log_bayes_factor": top.log_bayes_factor,
        },
    }
    if not view.problem.regression.large or len(top) * p <= MAX_FLAGS:
        entry["top"]["included"] = top.models.flags(p)
    if (sets := view.credible_sets) is not None:
        entry["credible_sets"] = {
            "terms": Models.of([each.terms for each in sets]).positions,
            "probability": np.array([each.probability for each in sets]),
            "min_correlation": np.array([each.min_correlation for each in sets]),
        }
    if view.averaged:
        table = view.coefficients()
        entry["coefficients"] = {name: table[name].to_numpy() for name in _COEFFICIENTS.split()}
    if view.r_squared is not None:
        entry["r_squared"] = view.r_squared
    if view.averaged and not view.problem.regression.large:
        entry["covariance"] = view.covariance().to_numpy()
        entry["joint_inclusion"] = joint_inclusion.joint_inclusion(view).to_numpy()
    return entry
