"""The plan of a full enumeration, whose chunks are subtrees."""

from dataclasses import dataclass

import numpy as np

from clusterbf.engines.common.plan import EnumerationPlan


@dataclass(frozen=True, eq=False, kw_only=True)
class FullPlan(EnumerationPlan):
    """A chunk leaves the last `depths[i]` terms of `order` open, and holds those of `prefixes[i]`.

    Models are indices, in which term j counts 2^j.

    order        the terms, from the top of the tree down
    deepest      the number of terms in the largest blocks
    specialised  whether it is large enough for windows, Cholesky updates and unrolling to pay
    incumbents   good models of each size
    allowance    (pairs) the log of the weight that may be pruned; empty with no tolerance
    budget       the share of it that each chunk may spend

    `skipped`, `omitted` and `omitted_best` are as in a partial, for sizes up to p. They are for the
    nodes that were ruled out or pruned above the cut, and chunk 0 carries them.
    """

    order: np.ndarray
    prefixes: np.ndarray
    depths: np.ndarray
    deepest: int
    specialised: bool
    incumbents: np.ndarray
    allowance: np.ndarray
    budget: float
    skipped: np.ndarray
    omitted: np.ndarray
    omitted_best: np.ndarray

    @property
    def cut(self) -> tuple[np.ndarray, ...]:
        return self.order, self.prefixes, self.depths
