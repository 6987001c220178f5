"""`state/sample`."""

from typing import cast

import numpy as np

from clusterbf.hdf import Nested, as_list, numbered
from clusterbf.models import Models
from clusterbf.results.estimate import DrawnAverages, Errors, Posterior
from clusterbf.results.store.records import Chains, SampleRecord
from clusterbf.results.store.version3.averages import pack_drawn_averages, unpack_drawn_averages
from clusterbf.results.store.version3.walk import pack_ranking, unpack_ranking


def pack_sample(record: SampleRecord) -> Nested:
    pairs = numbered(map(_pack_chains, record.pairs))
    return {"chains": record.chains, "weighed": record.weighed, "pairs": pairs}


def unpack_sample(stored: Nested) -> SampleRecord:
    pairs = tuple(map(_unpack_chains, as_list(stored["pairs"])))
    return SampleRecord(stored["chains"], stored["weighed"], pairs)


def _pack_chains(chains: Chains) -> Nested:
    posterior = chains.posterior
    errors = cast(Errors, posterior.errors)
    return {
        "log_normalizer": posterior.log_normalizer,
        "log_normalizer_se": errors.log_normalizer,
        "inclusion": posterior.inclusion,
        "inclusion_se": errors.inclusion,
        "dimension": posterior.dimension,
        "dimension_se": errors.dimension,
        "saturated": posterior.saturated,
        "doubt": errors.doubt,
        "top": pack_ranking(chains.top),
        "draws": chains.draws.positions,
        "averages": pack_drawn_averages(chains.averages) if chains.averages else {},
    }


def _unpack_chains(stored: Nested) -> Chains:
    posterior = Posterior(
        log_normalizer=stored["log_normalizer"],
        inclusion=stored["inclusion"],
        dimension=stored["dimension"],
        saturated=stored["saturated"],
        omitted_mass_bound=0.0,
        omitted_score=np.inf,
        errors=Errors(
            stored["log_normalizer_se"],
            stored["inclusion_se"],
            stored["dimension_se"],
            stored["doubt"],
        ),
    )
    averages = (
        cast(DrawnAverages, unpack_drawn_averages(stored["averages"]))
        if stored["averages"]
        else None
    )
    return Chains(posterior, unpack_ranking(stored["top"]), Models(stored["draws"]), averages)
