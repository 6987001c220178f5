"""`state/walk` and `state/capped`."""

from functools import partial

from clusterbf._util.hdf import Nested, as_list, numbered
from clusterbf.families.base import Family
from clusterbf.models import Models
from clusterbf.posterior.records import (
    Averages,
    ChunkedRecord,
    DrawnAverages,
    EnumerationRecord,
    FullRecord,
    Ranking,
    SizeSums,
    Subtrees,
)
from clusterbf.store.version3.averages import pack_drawn_averages, unpack_drawn_averages


def pack_ranking(top: Ranking) -> Nested:
    return {
        "models": top.models.positions,
        "log_bayes_factor": top.log_bayes_factor,
        "score": top.score,
        "q": top.q,
        "rank": top.rank,
    }


def unpack_ranking(stored: Nested) -> Ranking:
    numbers = (stored[name] for name in ("log_bayes_factor", "score", "q", "rank"))
    return Ranking(Models(stored["models"]), *numbers)


def pack_walk(record: FullRecord, family: Family) -> Nested:
    subtrees = record.subtrees
    return {
        **_pack_summed(record, family),
        "subtrees": {
            "order": subtrees.order,
            "prefixes": subtrees.prefixes,
            "depths": subtrees.depths,
            "leaders": subtrees.leaders,
            "log_mass": subtrees.log_mass,
            "skippable": subtrees.skippable,
            "seconds": subtrees.seconds,
        },
    }


def unpack_walk(stored: Nested, family: Family) -> FullRecord:
    subtrees = stored["subtrees"]
    return FullRecord(
        **vars(_unpack_summed(stored, family)),
        subtrees=Subtrees(
            order=subtrees["order"],
            prefixes=subtrees["prefixes"],
            depths=subtrees["depths"],
            leaders=subtrees["leaders"],
            log_mass=subtrees["log_mass"],
            skippable=subtrees["skippable"],
            seconds=subtrees["seconds"],
        ),
    )


def pack_capped(record: ChunkedRecord, family: Family) -> Nested:
    return {**_pack_summed(record, family), "chunks": record.chunks}


def unpack_capped(stored: Nested, family: Family) -> ChunkedRecord:
    return ChunkedRecord(**vars(_unpack_summed(stored, family)), chunks=stored["chunks"])


def _pack_summed(record: EnumerationRecord, family: Family) -> Nested:
    sums = record.sums
    return {
        "sums": {
            "channel": sums.channel,
            "walked": sums.walked,
            "scale": sums.scale,
            "total": sums.total,
            "saturated": sums.saturated,
            "inclusion": sums.inclusion,
            "omitted": sums.omitted,
            "omitted_best": sums.omitted_best,
        },
        "top": numbered(map(pack_ranking, record.top)),
        "averages": numbered(map(partial(_pack_averages, family=family), record.averages)),
        "draws": numbered(models.positions for models in record.draws),
    }


def _unpack_summed(stored: Nested, family: Family) -> EnumerationRecord:
    sums = stored["sums"]
    return EnumerationRecord(
        sums=SizeSums(
            channel=sums["channel"],
            walked=sums["walked"],
            scale=sums["scale"],
            total=sums["total"],
            saturated=sums["saturated"],
            inclusion=sums["inclusion"],
            omitted=sums["omitted"],
            omitted_best=sums["omitted_best"],
        ),
        top=tuple(map(unpack_ranking, as_list(stored["top"]))),
        averages=tuple(map(partial(_unpack_averages, family=family), as_list(stored["averages"]))),
        draws=tuple(map(Models, as_list(stored["draws"]))),
    )


def _pack_averages(averages: Averages | DrawnAverages, family: Family) -> Nested:
    if isinstance(averages, DrawnAverages):
        return pack_drawn_averages(averages, family)
    return {
        "mean": averages.mean,
        "covariance": averages.covariance,
        "noise": averages.noise,
        "both": averages.both,
        "only": averages.only,
        "sets": averages.sets,
    }


def _unpack_averages(stored: Nested, family: Family) -> Averages | DrawnAverages:
    if "drawn" in stored:
        return unpack_drawn_averages(stored, family)
    names = "mean", "covariance", "noise", "both", "only", "sets"
    return Averages(*(stored[name] for name in names))
