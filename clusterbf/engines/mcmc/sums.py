"""The sums over a round's scans, by chain, as integers.

Integers add up to the same total in any order. So partial results merge as they arrive, and take no
more memory for 100,000 subchains than for one of each chain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

UNIT = 2.0**-44
"""Of a probability in fixed point."""


class ChainSums(NamedTuple):
    """Each array has a row for each of some chains of one pair of priors, with its subchains' sum.

    chains        their numbers
    inclusion     (p) the subchains' Rao-Blackwellised estimates, in UNITs
    sizes         by model size: the scans that ended there
    distances     (rungs + 1, any) the same by distance from the centre, for λ = 0 and each rung
    in_reference  (2) the scans that ended in the reference set, at λ = 0 and at the top rung
    saturated     those that ended in a model with no residual degrees of freedom
    work          (3) the moves tried, their nanoseconds, and those of the other full conditionals
    """

    pair: int
    chains: np.ndarray
    inclusion: np.ndarray
    sizes: np.ndarray
    distances: np.ndarray
    in_reference: np.ndarray
    saturated: np.ndarray
    work: np.ndarray


def merged(parts: Sequence[ChainSums]) -> tuple[ChainSums, ...]:
    """One for each pair of priors, with one row for each chain. Both are in ascending order."""
    pairs = sorted({part.pair for part in parts})
    return tuple(_added([part for part in parts if part.pair == pair]) for pair in pairs)


def _added(parts: list[ChainSums]) -> ChainSums:
    chains = np.unique(np.concatenate([part.chains for part in parts]))
    totals = [np.zeros((len(chains), *field.shape[1:]), np.int64) for field in parts[0][2:]]
    for part in parts:
        rows = chains.searchsorted(part.chains)
        for total, field in zip(totals, part[2:], strict=True):
            total[rows] += field
    return ChainSums(parts[0].pair, chains, *totals)
