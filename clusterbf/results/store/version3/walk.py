"""`state/walk` and `state/capped`."""

from clusterbf.hdf import Nested, as_list, numbered
from clusterbf.models import Models
from clusterbf.results.estimate import Averages, DrawnAverages, Ranking
from clusterbf.results.store.records import (
    CappedRecord,
    SizeSums,
    Subtrees,
    SummedRecord,
    WalkRecord,
)
from clusterbf.results.store.version3.averages import pack_drawn_averages, unpack_drawn_averages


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


def pack_walk(record: WalkRecord) -> Nested:
    subtrees = record.subtrees
    return {
        **_pack_summed(record),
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


def unpack_walk(stored: Nested) -> WalkRecord:
    subtrees = stored["subtrees"]
    return WalkRecord(
        **vars(_unpack_summed(stored)),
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


def pack_capped(record: CappedRecord) -> Nested:
    return {**_pack_summed(record), "chunks": record.chunks}


def unpack_capped(stored: Nested) -> CappedRecord:
    return CappedRecord(**vars(_unpack_summed(stored)), chunks=stored["chunks"])


def _pack_summed(record: SummedRecord) -> Nested:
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
        "averages": numbered(map(_pack_averages, record.averages)),
        "draws": numbered(models.positions for models in record.draws),
    }


def _unpack_summed(stored: Nested) -> SummedRecord:
    sums = stored["sums"]
    return SummedRecord(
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
        averages=tuple(map(_unpack_averages, as_list(stored["averages"]))),
        draws=tuple(map(Models, as_list(stored["draws"]))),
    )


def _pack_averages(averages: Averages | DrawnAverages) -> Nested:
    if isinstance(averages, DrawnAverages):
        return pack_drawn_averages(averages)
    return {
        "mean": averages.mean,
        "covariance": averages.covariance,
        "noise": averages.noise,
        "both": averages.both,
        "only": averages.only,
        "sets": averages.sets,
    }


def _unpack_averages(stored: Nested) -> Averages | DrawnAverages:
    if "drawn" in stored:
        return unpack_drawn_averages(stored)
    names = "mean", "covariance", "noise", "both", "only", "sets"
    return Averages(*(stored[name] for name in names))
