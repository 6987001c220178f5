"""Sums over the allowed models of many terms: first those that rules bind, then the free."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from clusterbf.priors.exchangeable import Kind, Twins, twins
from clusterbf.priors.poisson_binomial import Unlike
from clusterbf.priors.pools import Grid, Pool, Sums, binomials, log_sum, mean_held
from clusterbf.priors.stages import stages, uncountable
from clusterbf.priors.sums import INTEGERS, LOGS, Arithmetic, Paths

_MOST_WORK = 3 * 10**6
"""Of the products of integers in an exact count, each of up to `_SHORT` digits: a second or two."""
_SHORT = 500
_MOST_STATES, _MOST_SUMS = 2**14, 5 * 10**7


class Many:
    """As `Paths`, in a time that hardly depends on how many like terms there are."""

    def __init__(
        self,
        needs: Sequence[Sequence[int]],
        strong: bool,
        rivals: Sequence[Sequence[int]],
        excess: np.ndarray,
        tilt: np.ndarray,
        allowed: np.ndarray,
    ) -> None:
        self.tilt, self.allowed, self.grid = tilt, allowed, Grid(allowed, LOGS)
        self.bound: Twins | _Staged | None = None
        free = np.array([not (need or own) for need, own in zip(needs, rivals, strict=True)])
        if not free.all():
            free[[main for need in needs for main in need]] = False
            kinds = list(zip(excess.tolist(), tilt.tolist(), strict=True))
            if sets := twins(needs, rivals, kinds, len(allowed) - 1):
                self.bound = Twins(sets, needs, strong, rivals, kinds)
            else:
                self.bound = _Staged(needs, strong, rivals, kinds, allowed[: np.sum(~free) + 1])
        # For each excess, the terms with the commonest tilt, and the others. The widest go first.
        self.groups: list[tuple[np.ndarray, int, Unlike | None]] = []
        for own in np.unique(excess[free])[::-1].tolist():
            terms = np.flatnonzero(free & (excess == own))
            tilts, counts = np.unique(tilt[terms], return_counts=True)
            usual = tilt[terms] == tilts[counts.argmax()]
            if not usual.all():
                others = terms[~usual]
                self.groups.append((others, own, Unlike(tilt[others], len(allowed) - 1)))
            self.groups.append((terms[usual], own, None))

    def counts(self) -> list[int]:
        """The number of models of each size: to 10 digits, if all of them would take long."""
        if not self.countable:
            return list(map(rounded, self.log_weights()))
        grid = Grid(self.allowed, INTEGERS)
        at, values = grid.forward(self._start(grid), self._pools(INTEGERS))[-1]
        counts = np.zeros(grid.sizes, object)
        np.add.at(counts, at // grid.excesses, values)
        return list(counts.tolist())

    @cached_property
    def countable(self) -> bool:
        digits = log_sum(self.log_weights()) / math.log(10)
        return self.grid.work * max(digits / _SHORT, 1) <= _MOST_WORK

    def log_weights(self) -> np.ndarray:
        """The log of each size's weight."""
        at, values = self._steps[-1]
        weights = np.full(self.grid.sizes, -np.inf)
        np.logaddexp.at(weights, at // self.grid.excesses, values)
        return weights

    def inclusion(self, by_size: np.ndarray) -> np.ndarray:
        """Each term's probability, if a model's is its weight times exp(by_size[its size])."""
        grid, pools = self.grid, self._pools(LOGS)
        own, worth = grid.backward(self._steps, pools, np.repeat(by_size, grid.excesses))
        after = grid.zeros()
        after[self._steps[0].at] = own
        inclusion = self.bound.inclusion(grid, after) if self.bound else np.zeros(len(self.tilt))
        for (terms, _, unlike), pool, by_held in zip(self.groups, pools, worth, strict=True):
            if unlike:
                inclusion[terms] = unlike.inclusion(by_held)
            else:
                inclusion[terms] = mean_held(pool, by_held) / len(terms)
        return np.minimum(inclusion, 1)

    @cached_property
    def _steps(self) -> list[Sums]:
        return self.grid.forward(self._start(self.grid), self._pools(LOGS))

    def _start(self, grid: Grid) -> Sums:
        if self.bound:
            return grid.nonzero(self.bound.sums(grid))
        return grid.one(0, 0, grid.arithmetic.one)

    def _pools(self, arithmetic: Arithmetic) -> list[Pool]:
        def ways(terms: np.ndarray, unlike: Unlike | None) -> np.ndarray:
            if unlike and arithmetic is LOGS:
                return unlike.ways
            return binomials(len(terms), self.grid.sizes - 1, self.tilt[terms[0]], arithmetic)

        return [Pool(ways(terms, unlike), excess) for terms, excess, unlike in self.groups]


def rounded(log_count: float) -> int:
    shift = max(int(max(log_count, 0) / math.log(2)) - 52, 0)
    return round(math.exp(log_count - shift * math.log(2))) << shift


class _Staged:
    """As `Twins`, for main effects that are unlike but that each meet few others, and rivals."""

    def __init__(
        self,
        needs: Sequence[Sequence[int]],
        strong: bool,
        rivals: Sequence[Sequence[int]],
        kinds: list[Kind],
        allowed: np.ndarray,
    ) -> None:
        taken, self.work = [], 0
        for stage in islice(stages(needs, strong, rivals, kinds), 1, None):
            taken.append(stage)
            self.work += len(stage.source) * len(stage.choices) * allowed.size
            if len(stage.source) > _MOST_STATES or self.work > _MOST_SUMS:
                raise uncountable(any(rivals))
        excess, tilt = (np.array(each) for each in zip(*kinds, strict=True))
        self.paths = Paths(taken, excess, tilt, allowed)

    def sums(self, grid: Grid) -> np.ndarray:
        total, own = grid.zeros(), self.paths.sums(grid.arithmetic).ravel()
        total[: len(own)] = own
        grid.work += self.work // 10  # These are sums, which are quicker than products.
        return total

    def inclusion(self, grid: Grid, after: np.ndarray) -> np.ndarray:
        return self.paths.inclusion_before(
            after.reshape(grid.allowed.shape)[: len(self.paths.allowed)]
        )
