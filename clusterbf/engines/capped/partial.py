"""What a set of chunks comes to, and the one way to put such sets together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clusterbf.engines.common.exponential_race import DRAWS
from clusterbf.engines.common.partial import Top, best, relative
from clusterbf.problem.problem import Problem


class Centre(NamedTuple):
    """What the pass that averages is told, for each pair: see the kernel's `Moments`.

    `best` is the best model, as a row of `Models.positions`, and `mean` is its E[β].
    """

    log_normalizer: np.ndarray
    best: np.ndarray
    mean: np.ndarray


@dataclass(frozen=True)
class Partial:
    """Sums over some chunks. The first five are those of `results.store.records.SizeSums`.

    terms    the terms that `inclusion` has, which are few if the chunks are in one tile
    draws    the earliest arrivals, with the score −log(time)
    moments  the sums of the kernel's `Moments`, by name, in the pass that averages
    passes   how many passes are whole, in a total
    centre   in a total, the fields of a `Centre` if there is a pass that averages
    """

    walked: np.ndarray
    scale: np.ndarray
    total: np.ndarray
    saturated: np.ndarray
    inclusion: np.ndarray
    terms: np.ndarray
    top: Top
    draws: Top
    moments: dict[str, np.ndarray]
    passes: int
    centre: dict[str, np.ndarray]


def empty(problem: Problem, channels: int) -> Partial:
    """The Partial of no chunks."""
    cap, index, real = problem.space.max_size, np.zeros(0, np.int64), np.zeros(0)
    none = Top(index, np.zeros((0, cap), np.int32), real, real, real, index)
    return Partial(
        walked=np.zeros(cap + 1, np.int64),
        scale=np.full((channels, cap + 1), -np.inf),
        total=np.zeros((channels, cap + 1)),
        saturated=np.zeros((channels, cap + 1)),
        inclusion=np.zeros((channels, cap + 1, 0)),
        terms=index,
        top=none,
        draws=none,
        moments={},
        passes=0,
        centre={},
    )


def merge(problem: Problem, parts: Sequence[Partial], draws: int = DRAWS) -> Partial:
    """Of at least one part."""
    scales = np.array([part.scale for part in parts])
    units = relative(scales, scales.max(axis=0))
    terms = np.flatnonzero(np.bincount(np.concatenate([part.terms for part in parts])))
    inclusion = np.zeros((*units.shape[1:], len(terms)))
    moments: dict[str, np.ndarray] = {}
    for unit, part in zip(units, parts, strict=True):
        inclusion[..., np.searchsorted(terms, part.terms)] += unit[..., None] * part.inclusion
        moments |= {name: moments.get(name, 0) + sums for name, sums in part.moments.items()}
    return Partial(
        walked=np.sum([part.walked for part in parts], axis=0),
        scale=scales.max(axis=0),
        total=(units * [part.total for part in parts]).sum(axis=0),
        saturated=(units * [part.saturated for part in parts]).sum(axis=0),
        inclusion=inclusion,
        terms=terms,
        top=best([part.top for part in parts], problem.top),
        draws=best([part.draws for part in parts], draws),
        moments=moments,
        passes=0,
        centre={},
    )
