"""Exact model averaging over subtrees of models, by a QR factorisation of their included columns.

A *block* is a small subtree, which the kernel *exports* to this module in place of finishing it.
The kernel's recursion from a block to the root is cubic in all the columns, and loses digits in a
model that is both dependent and nearly singular. This takes its place in such models, and in every
block of a run with many columns.

A block's state holds the moments of x = (−t, its undecided coefficients), where t = g/(1 + g). With
V its included columns and Z the undecided ones, V's coefficients are

    V⁺(ε − [y Z] x),    Var[ε] = tσ²I.

No null vector involves Z, so that is the minimum-norm (Moore-Penrose) solution.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clusterbf.engines.common.indices import index_of, members
from clusterbf.engines.full.plan import FullPlan
from clusterbf.kernel.full.moments import NOISE, WEIGHT, WITHIN
from clusterbf.problem.minimum_norm import (
    minimum_norm_solution,
    triangle_of,
    well_conditioned_inverse,
)

_HEADER = 4
"""The numbers before a record's means: the log of its unit, and its three sums."""
_MODELS_AT_ONCE, _SHARED_FIT_COLUMNS = 512, 16


class WeightedMoments(NamedTuple):
    """The weight of some models, and E[β], Var[β] and E[u + tQ] over them."""

    weight: float
    mean: np.ndarray
    covariance: np.ndarray
    noise: float


class _BlockMoments(NamedTuple):
    """`WeightedMoments` on some columns, with the covariance and the noise times the weight."""

    columns: np.ndarray
    weight: float
    mean: np.ndarray
    covariance: np.ndarray
    noise: float


def record_length(columns: np.ndarray) -> np.ndarray:
    """The length of the record of a block with so many undecided columns."""
    return _HEADER + (columns + 1) * (columns + 4) // 2


def shared_fit_depth(edge: np.ndarray) -> int:
    """How many of the last terms can differ among saturated models that share a fit."""
    return int(np.count_nonzero(edge[1:] <= _SHARED_FIT_COLUMNS))


def packed_positions(index: np.ndarray) -> np.ndarray:
    """Where each pair of the indices is, in a packed symmetric matrix."""
    high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
    return high * (high + 1) // 2 + low


class LapackFallback:
    """Columns are numbered from the bottom of the tree here, as in the kernel, and 0 is y."""

    def __init__(self, plan: FullPlan, edge: np.ndarray) -> None:
        problem, self.edge = plan.problem, edge
        order = np.concatenate([np.flatnonzero(problem.owners == term) for term in plan.order])
        triangle = problem.regression.factor
        self.vectors = triangle[triangle[:, :-1].any(axis=1)].T[np.append(order, -1)[::-1]]
        self.p, self.owners = problem.p, problem.owners[order[::-1]]
        self.tied = problem.regression.unidentified[-len(order) :][order[::-1]]
        self.in_user_order = 1 + np.argsort(order[::-1])
        last = shared_fit_depth(edge)
        self.last_terms, self.last_columns = index_of(plan.order[::-1][:last].tolist()), edge[last]

    def average(
        self, nodes: np.ndarray, records: np.ndarray, pair: int, unit: float, stop: np.ndarray
    ) -> WeightedMoments:
        """The mixture of a pair's exported blocks, with its weight in units of exp(`unit`)."""
        lengths = record_length(self.edge[nodes[:, 1]])
        mine = nodes[:, 0] == pair
        starts = (lengths.cumsum() - lengths)[mine]
        covariance, means, sums = np.zeros((len(self.vectors),) * 2), [], []
        for part in self.fits(nodes[mine, 1:], starts, records, unit):
            if stop[0]:
                break
            at = (part.columns[:, None] * len(covariance) + part.columns).ravel()
            covariance.ravel()[at] += part.covariance.ravel()
            means.append(np.bincount(part.columns, part.mean, len(covariance)))
            sums.append((part.weight, part.noise))
        weights, noises = np.reshape(sums, (-1, 2)).T
        whole = weights.sum() or 1.0
        mean, between = _scatter(weights, np.reshape(means, (-1, len(covariance))))
        covariance = (covariance + between)[np.ix_(self.in_user_order, self.in_user_order)]
        return WeightedMoments(
            weights.sum(), mean[self.in_user_order], covariance / whole, noises.sum() / whole
        )

    def fits(
        self, nodes: np.ndarray, starts: np.ndarray, records: np.ndarray, unit: float
    ) -> Iterator[_BlockMoments]:
        """The moments of each block, or of saturated siblings that can share one fit."""
        depth, rank, model = nodes.T
        factor = np.exp(records[starts] - unit)
        alone = factor * records[starts + 1 + WEIGHT] > 0
        saturated = np.flatnonzero(alone & (depth == 0) & (rank == self.vectors.shape[1]))
        upper = model & ~self.last_terms
        saturated = saturated[np.argsort(upper[saturated], kind="stable")]
        for siblings in np.split(saturated, np.flatnonzero(np.diff(upper[saturated])) + 1):
            if len(siblings) < 2:
                continue
            columns = self._columns(upper[siblings[0]])
            inverse = well_conditioned_inverse(self.vectors[columns].T)
            if inverse is None:
                continue
            alone[siblings] = False
            for some in np.split(siblings, range(_MODELS_AT_ONCE, len(siblings), _MODELS_AT_ONCE)):
                states = records[starts[some, None] + np.arange(1, _HEADER + 2)]
                states[:, [WEIGHT, NOISE, WITHIN, -1]] *= factor[some, None]
                yield self._saturated_siblings(columns, inverse, model[some], states)
        for j in np.flatnonzero(alone):
            yield self._block(depth[j], rank[j], model[j], records[starts[j] + 1 :], factor[j])

    def _columns(self, model: int) -> np.ndarray:
        return 1 + np.flatnonzero(model >> self.owners & 1)

    def _block(
        self, depth: int, rank: int, model: int, state: np.ndarray, factor: float
    ) -> _BlockMoments:
        """The moments of one block, whose weights are multiplied by `factor`."""
        n, columns = self.edge[depth] + 1, self._columns(model)
        sums, mean = factor * state[: _HEADER - 1], state[_HEADER - 1 :][:n]
        covariance = factor * state[_HEADER - 1 + n + packed_positions(np.arange(n))]
        tied = self.tied[columns - 1]
        slopes, root = minimum_norm_solution(
            self.vectors[columns].T, rank, self.vectors[:n].T, tied
        )
        root = np.concatenate([np.zeros((n - 1, root.shape[1])), root])
        return _extend(columns, sums, mean, covariance, slopes, root)

    def _saturated_siblings(
        self, columns: np.ndarray, inverse: np.ndarray, models: np.ndarray, states: np.ndarray
    ) -> _BlockMoments:
        """Models that add some of the last columns, Z, to columns V that already span the rows.

        With A = V⁺Z, the added coefficients are (I + AᵀA)⁻¹AᵀV⁺(ty + ε). Their noise is split
        into its mean map from ε, which `_extend` needs, and a rest that is independent of ε.
        """
        n = self.last_columns + 1
        weight, _, spread, minus_t, variance_t = states.T
        slopes = inverse @ self.vectors[:n].T
        held = members(models, self.p)[:, self.owners[: n - 1]]
        both, a = held[:, :, None] & held[:, None, :], slopes[:, 1:]
        maps = np.linalg.inv(np.eye(n - 1) + both * (a.T @ a)) * both
        from_rows = a.T @ inverse
        unit_x = np.column_stack([np.ones(len(models)), -maps @ (a.T @ slopes[:, 0])])
        mean, covariance = _scatter(weight, minus_t[:, None] * unit_x)
        covariance += (unit_x.T * variance_t) @ unit_x
        mean_map = np.tensordot(spread / (spread.sum() or 1.0), maps, 1)
        apart = (maps - mean_map) @ triangle_of(from_rows.T).T
        covariance[1:, 1:] += np.tensordot(apart * spread[:, None, None], apart, ([0, 2], [0, 2]))
        added = mean_map @ from_rows
        root = np.concatenate([added, inverse - a @ added])
        return _extend(
            columns, states[:, : _HEADER - 1].sum(axis=0), mean, covariance, slopes, root
        )


def _extend(
    columns: np.ndarray,
    sums: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    slopes: np.ndarray,
    root: np.ndarray,
) -> _BlockMoments:
    """From x to all the coefficients, with `slopes` = V⁺[y Z], and `root` the map from ε."""
    n = len(mean)
    linear = np.concatenate([np.eye(n)[1:], -slopes])
    whole = root @ root.T
    whole *= sums[WITHIN]
    whole += linear @ covariance @ linear.T
    every = np.concatenate([np.arange(1, n), columns])
    return _BlockMoments(every, sums[WEIGHT], linear @ mean, whole, sums[NOISE])


def _scatter(weights: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean, and the weighted sum of squares about it."""
    mean = weights / (weights.sum() or 1.0) @ points
    apart = np.sqrt(weights)[:, None] * (points - mean)
    return mean, apart.T @ apart
