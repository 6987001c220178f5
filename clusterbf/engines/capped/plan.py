"""The plan of a capped enumeration, and the heads that fill the kernel's lanes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from clusterbf.engines.common.incumbents import Incumbents
from clusterbf.engines.common.plan import EnumerationPlan
from clusterbf.priors.listing import by_size
from clusterbf.problem.problem import Problem

LANES = 16
"""The kernel's WIDTH, which a plan must know without importing numba."""
_MAX_TRIED, _MAX_HEADS = 2**22, 2**19


@dataclass(frozen=True, eq=False, kw_only=True)
class CappedPlan(EnumerationPlan):
    """A chunk is a run of batches of heads, with the tails whose highest term is in one range.

    order    the terms, from the lowest up. Elsewhere in a plan, a term is an index into this
    longest  the size of the heads that take tails
    tiles    the terms at which a new tile of columns starts, and p. No chunk spans two tiles
    ranges   (chunks, 4) the `first`, `last`, `low` and `high` of the kernel's `TailRange`
    seed     of the exponential race
    """

    incumbents: Incumbents
    order: np.ndarray
    longest: int
    tiles: np.ndarray
    ranges: np.ndarray
    seed: int = 0

    @property
    def cut(self) -> tuple[np.ndarray, ...]:
        return self.order, np.array(self.longest), self.ranges

    @property
    def tail(self) -> int:
        """The most terms in a tail."""
        return self.problem.space.max_size - self.longest


def heads_by_size(problem: Problem, order: np.ndarray) -> Iterator[np.ndarray]:
    """The allowed models of size 0, 1 and so on, highest term first, while they are few."""
    for models in by_size(problem.space, order[::-1], _MAX_TRIED):
        if len(models) > _MAX_HEADS:
            return
        yield problem.p - 1 - models[::-1]


def batches(
    problem: Problem, order: np.ndarray, longest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arrays of the kernel's `Heads`. The longest heads come first, by falling lowest term.

    So a batch's lanes have nearly the same tails, and mostly the same number of columns.
    """
    widths, parts = problem.widths[order], []
    for size, heads in enumerate(islice(heads_by_size(problem, order), longest + 1)):
        lowest = heads.min(axis=1, initial=problem.p)
        heads = heads[np.lexsort((widths[heads].sum(axis=1), -lowest))]
        padded = np.pad(heads, ((0, -len(heads) % LANES), (0, longest - size)))
        filled = np.minimum(np.arange(len(heads), 0, -LANES), LANES)
        parts.append((padded.reshape(-1, LANES, longest), np.full(len(filled), size), filled))
    terms, sizes, filled = map(np.concatenate, zip(*parts[::-1], strict=True))
    return terms, sizes, filled
