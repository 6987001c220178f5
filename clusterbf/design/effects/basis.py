"""Which levels of some factors have independent indicators. Their number is the rank.

Two factors make a graph, with a node for each level and an edge for each row, and have one
dependency for each of its connected components. Three or more may have others, which are found
numerically, on a matrix that neither the weights nor repeated rows have a part in.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack, qr
from scipy.sparse import csr_array

from clusterbf.design.effects.equations import Equations, indicators, starts

_LEAST_PIVOT = 1e-10
_LEAST_UNSEEN = 1e-3
_MOST_PROBES = 64


def basis(levels: Sequence[np.ndarray]) -> np.ndarray:
    """Flags over all the factors' levels. Those of the factor that has the most are all set."""
    edges = starts(levels)
    order = np.argsort(-np.diff(edges), kind="stable")
    kept = np.ones(edges[-1], bool)
    for place, factor in enumerate(order[1:], 1):
        spare = (_one_in_each_component(levels[other], levels[factor]) for other in order[:place])
        kept[edges[factor] + max(spare, key=len)] = False
    if len(levels) > 2:
        design, random = indicators(levels, edges), np.random.default_rng(0)
        probes = 2
        while len(found := _dependent(equations(design, edges, kept), probes, random)):
            kept[found] = False
            probes = min(4 * probes, _MOST_PROBES)
    return kept


def equations(
    design: csr_array, edges: np.ndarray, kept: np.ndarray, weights: np.ndarray | None = None
) -> Equations:
    largest = np.diff(edges).argmax()
    first = np.arange(edges[largest], edges[largest + 1])
    weights = np.ones(design.shape[0]) if weights is None else weights
    return Equations(design, weights, first, np.setdiff1d(np.flatnonzero(kept), first))


def _one_in_each_component(other: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The level of `own` with the most rows: the others are best measured against it."""
    from scipy.sparse.csgraph import connected_components

    _, count, nodes = starts([own, other])
    graph = csr_array((np.ones(len(own)), (own, count + other)), (nodes, nodes))
    component = connected_components(graph, directed=False)[1]
    by_rows = np.argsort(-np.bincount(own), kind="stable")
    return by_rows[np.unique(component[by_rows], return_index=True)[1]]


def _dependent(system: Equations, probes: int, random: np.random.Generator) -> np.ndarray:
    """Some of the levels that the others explain, and none only if there are none."""
    # With unit weights, a level that the first factor doesn't explain keeps at least 1/2.
    if (explained := system.diagonal < 0.25).any() or not len(explained):
        return system.rest[explained]
    scale = system.diagonal[:, None] ** -0.5
    if system.dense:
        _, order, rank, _ = lapack.dpstrf(scale * system.complement() * scale.T, tol=_LEAST_PIVOT)
        return system.rest[order[rank:] - 1]
    # What solving S x = S z fails to recover of a random z is a random null vector.
    given = random.normal(size=(len(scale), probes)) * scale
    unseen = (given - system.iterate(system.times(given), 1e-12)) / scale
    null, lengths, _ = np.linalg.svd(unseen, full_matrices=False)
    if not (count := np.count_nonzero(lengths > _LEAST_UNSEEN)):
        return system.rest[:0]
    return system.rest[qr(null[:, :count].T, mode="r", pivoting=True)[1][:count]]
