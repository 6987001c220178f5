"""The records of the enumeration engines: `state/walk` for the full one, and `state/capped`.

Both hold the sums by model size, and for each pair of priors the top models, the averages and the
drawn models. The full engine adds its subtrees, and the others their count of chunks.
"""

from functools import partial

from clusterbf._util.hdf import Nested, as_list, attributes_of, members_of, numbered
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

# Datasets that hold the attribute of the same name, as it is.
_RANKING = ("log_bayes_factor", "score", "q", "rank")
_SUBTREES = ("order", "prefixes", "depths", "leaders", "log_mass", "skippable", "seconds")
_SUMS = ("channel", "scale", "total", "saturated", "inclusion", "omitted", "omitted_best")
_AVERAGES = ("mean", "covariance", "noise", "both", "only", "sets")


def pack_ranking(top: Ranking) -> Nested:
    return {"models": top.models.positions, **attributes_of(top, _RANKING)}


def unpack_ranking(stored: Nested) -> Ranking:
    return Ranking(Models(stored["models"]), **members_of(stored, _RANKING))


def pack_sums(sums: SizeSums) -> Nested:
    return attributes_of(sums, _SUMS) | {"walked": sums.evaluated}


def unpack_sums(stored: Nested) -> SizeSums:
    return SizeSums(evaluated=stored["walked"], **members_of(stored, _SUMS))


def pack_full(record: FullRecord, family: Family) -> Nested:
    subtrees = attributes_of(record.subtrees, _SUBTREES)
    return {**_pack_enumeration(record, family), "subtrees": subtrees}


def unpack_full(stored: Nested, family: Family) -> FullRecord:
    subtrees = Subtrees(**members_of(stored["subtrees"], _SUBTREES))
    return FullRecord(**vars(_unpack_enumeration(stored, family)), subtrees=subtrees)


def pack_capped(record: ChunkedRecord, family: Family) -> Nested:
    return {**_pack_enumeration(record, family), "chunks": record.chunks}


def unpack_capped(stored: Nested, family: Family) -> ChunkedRecord:
    return ChunkedRecord(**vars(_unpack_enumeration(stored, family)), chunks=stored["chunks"])


def _pack_enumeration(record: EnumerationRecord, family: Family) -> Nested:
    return {
        "sums": pack_sums(record.sums),
        "top": numbered(map(pack_ranking, record.top)),
        "averages": numbered(map(partial(_pack_averages, family=family), record.averages)),
        "draws": numbered(models.positions for models in record.draws),
    }


def _unpack_enumeration(stored: Nested, family: Family) -> EnumerationRecord:
    return EnumerationRecord(
        sums=unpack_sums(stored["sums"]),
        top=tuple(map(unpack_ranking, as_list(stored["top"]))),
        averages=tuple(map(partial(_unpack_averages, family=family), as_list(stored["averages"]))),
        draws=tuple(map(Models, as_list(stored["draws"]))),
    )


def _pack_averages(averages: Averages | DrawnAverages, family: Family) -> Nested:
    if isinstance(averages, DrawnAverages):
        return pack_drawn_averages(averages, family)
    return attributes_of(averages, _AVERAGES)


def _unpack_averages(stored: Nested, family: Family) -> Averages | DrawnAverages:
    if "drawn" in stored:
        return unpack_drawn_averages(stored, family)
    return Averages(**members_of(stored, _AVERAGES))
