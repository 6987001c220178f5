"""The rank of the indicators D of some factors, and a set of levels whose columns are a basis.

Two factors make a bipartite graph, with a node for each level and an edge for each row. D has one
dependency for each connected component, so one level is dropped from each. Three or more factors
may have further dependencies. Those are found in the Schur complement S of `equations.py`: by
pivoted Cholesky factorisation if it is small, and otherwise from random null vectors. S is taken
with unit weights on distinct cells, so the rank depends on neither weights nor repeated rows.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack, qr
from scipy.sparse import csr_array

from clusterbf.design.effects.equations import NormalEquations, indicators, level_offsets

_MIN_PIVOT = 1e-10
"""Of the pivoted Cholesky factorisation of S, scaled to a unit diagonal."""
_MIN_SINGULAR_VALUE = 1e-3
"""Of the random probes' parts in the null space. A smaller one is the solver's error."""
_MAX_PROBES = 64


def basis(levels: Sequence[np.ndarray]) -> np.ndarray:
    """(levels,) flags a basis, which has all the levels of the largest factor.

    `levels` has each factor's level in each cell.
    """
    edges = level_offsets(levels)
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
            probes = min(4 * probes, _MAX_PROBES)
    return kept


def equations(
    design: csr_array, edges: np.ndarray, kept: np.ndarray, weights: np.ndarray | None = None
) -> NormalEquations:
    """The normal equations of the `kept` levels, with the largest factor eliminated."""
    largest = np.diff(edges).argmax()
    first = np.arange(edges[largest], edges[largest + 1])
    weights = np.ones(design.shape[0]) if weights is None else weights
    return NormalEquations(design, weights, first, np.setdiff1d(np.flatnonzero(kept), first))


def _one_in_each_component(other: np.ndarray, own: np.ndarray) -> np.ndarray:
    """In each component, the level of `own` with the most rows, as the steadiest reference."""
    from scipy.sparse.csgraph import connected_components

    _, count, nodes = level_offsets([own, other])
    graph = csr_array((np.ones(len(own)), (own, count + other)), (nodes, nodes))
    component = connected_components(graph, directed=False)[1]
    by_rows = np.argsort(-np.bincount(own), kind="stable")
    return by_rows[np.unique(component[by_rows], return_index=True)[1]]


def _dependent(system: NormalEquations, probes: int, random: np.random.Generator) -> np.ndarray:
    """Some levels that depend on the others, and none only if the system has full rank."""
    # With unit weights, a level that the first factor doesn't explain keeps at least 1/2.
    if (explained := system.diagonal < 0.25).any() or not len(explained):
        return system.rest[explained]
    scale = system.diagonal[:, None] ** -0.5
    if system.dense:
        _, order, rank, _ = lapack.dpstrf(scale * system.complement() * scale.T, tol=_MIN_PIVOT)
        return system.rest[order[rank:] - 1]
    # What solving S x = S z fails to recover of a random z is a random null vector.
    given = random.normal(size=(len(scale), probes)) * scale
    unseen = (given - system.iterate(system.times(given), 1e-12)) / scale
    null, lengths, _ = np.linalg.svd(unseen, full_matrices=False)
    if not (count := np.count_nonzero(lengths > _MIN_SINGULAR_VALUE)):
        return system.rest[:0]
    return system.rest[qr(null[:, :count].T, mode="r", pivoting=True)[1][:count]]
