"""`state/sample`: the MCMC engine's estimates, errors and draws for each pair of priors."""

from functools import partial
from typing import cast

import numpy as np

from clusterbf._util.hdf import Nested, as_list, numbered
from clusterbf.families.base import Family
from clusterbf.models import Models
from clusterbf.posterior.records import Chains, DrawnAverages, Errors, Posterior, SampleRecord
from clusterbf.store.version3.averages import pack_drawn_averages, unpack_drawn_averages
from clusterbf.store.version3.enumeration import pack_ranking, unpack_ranking


def pack_mcmc(record: SampleRecord, family: Family) -> Nested:
    pairs = numbered(map(partial(_pack_chains, family=family), record.pairs))
    return {"chains": record.chains, "weighed": record.weighed, "pairs": pairs}


def unpack_mcmc(stored: Nested, family: Family) -> SampleRecord:
    pairs = tuple(map(partial(_unpack_chains, family=family), as_list(stored["pairs"])))
    return SampleRecord(stored["chains"], stored["weighed"], pairs)


def _pack_chains(chains: Chains, family: Family) -> Nested:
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
        "doubt": errors.warning,
        "top": pack_ranking(chains.top),
        "draws": chains.draws.positions,
        "averages": pack_drawn_averages(chains.averages, family) if chains.averages else {},
    }


def _unpack_chains(stored: Nested, family: Family) -> Chains:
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
        cast(DrawnAverages, unpack_drawn_averages(stored["averages"], family))
        if stored["averages"]
        else None
    )
    return Chains(posterior, unpack_ranking(stored["top"]), Models(stored["draws"]), averages)
