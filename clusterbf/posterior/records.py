"""What a result file holds, apart from how any format version lays it out."""

from dataclasses import dataclass

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.estimate import Averages, DrawnAverages, Posterior, Ranking
from clusterbf.problem.problem import Pair, Problem


@dataclass(frozen=True)
class SizeSums:
    """Sums over the models of each size, up to the cap. A weight is B·exp(tilt)/exp(scale).

    Pairs of priors that share a prior and a tilt share a row of sums, their *channel*.

    channel       (pairs) each pair's row
    walked        (sizes) the number of models weighed
    scale         (channels, sizes) the log of the unit of each size
    total         (channels, sizes) the weight of each size
    saturated     (channels, sizes) the part of it in saturated models
    inclusion     (channels, sizes, p) the part of it in models that hold each term
    omitted       (channels, sizes) the log of a bound on the weight skipped
    omitted_best  (channels, sizes) the log of a bound on the weight of one skipped model
    """

    channel: np.ndarray
    walked: np.ndarray
    scale: np.ndarray
    total: np.ndarray
    saturated: np.ndarray
    inclusion: np.ndarray
    omitted: np.ndarray
    omitted_best: np.ndarray


@dataclass(frozen=True)
class Subtrees:
    """Sets of models that share none, and their weights. Draws pick one, and then walk it.

    Subtree i leaves the last `depths[i]` terms of `order` open. Of the others it holds those in
    `prefixes[i]`, where term j counts 2^j. That says which models it has, whatever walks them.

    leaders    good models of each size, numbered likewise. They steer the speed alone
    log_mass   (subtrees, pairs) log Σ B·P(model)
    skippable  (pairs) the log of the most that a subtree's mass may lack; empty with no tolerance
    seconds    (subtrees) roughly how long each takes on one core
    """

    order: np.ndarray
    prefixes: np.ndarray
    depths: np.ndarray
    leaders: np.ndarray
    log_mass: np.ndarray
    skippable: np.ndarray
    seconds: np.ndarray


@dataclass(frozen=True)
class EnumerationRecord:
    """What any exact walk leaves. All but `sums` go by pair, and there may be no `averages`.

    `draws` are independent ones from each pair's posterior. Release 0.1.0 kept none.
    """

    sums: SizeSums
    top: tuple[Ranking, ...]
    averages: tuple[Averages | DrawnAverages, ...]
    draws: tuple[Models, ...]


@dataclass(frozen=True)
class FullRecord(EnumerationRecord):
    """Of the full walk."""

    subtrees: Subtrees

    @property
    def chunks(self) -> int:
        return len(self.subtrees.depths)


@dataclass(frozen=True)
class ChunkedRecord(EnumerationRecord):
    """Of the capped walk."""

    chunks: int


@dataclass(frozen=True, eq=False)
class Chains:
    """What sampling leaves under one pair. `draws` has as many of each chain, chain by chain."""

    posterior: Posterior
    top: Ranking
    draws: Models
    averages: DrawnAverages | None


@dataclass(frozen=True)
class SampleRecord:
    """`weighed` counts the models that the chains weighed, with repeats."""

    chains: int
    weighed: int
    pairs: tuple[Chains, ...]

    @property
    def chunks(self) -> int:
        return self.chains * len(self.pairs)


Record = FullRecord | ChunkedRecord | SampleRecord


@dataclass(frozen=True)
class Stored:
    """`shown` is the pair of priors that the result shows."""

    problem: Problem
    record: Record
    shown: Pair
    package_version: str
