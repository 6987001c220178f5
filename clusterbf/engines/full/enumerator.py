"""Walks the chunks of a Plan: the bridge between the kernel's arrays and a Partial."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.engines.common import partial
from clusterbf.engines.common.exponential_race import floors
from clusterbf.engines.common.partial import Partial, Top, best, empty
from clusterbf.engines.common.weight_tables import build_weights
from clusterbf.engines.common.windows import add_windows
from clusterbf.engines.full.exact import exact_fit
from clusterbf.engines.full.fitting import fitted
from clusterbf.engines.full.lapack_fallback import Finisher
from clusterbf.engines.full.moments import new_moments, read_moments
from clusterbf.engines.full.order import is_wide
from clusterbf.engines.full.plan import Plan
from clusterbf.engines.full.stages import load_stages
from clusterbf.engines.full.tree import build_blocks, build_limits, build_tree
from clusterbf.engines.full.truncation_bound import lightest_sums
from clusterbf.engines.full.workspace import carried_columns, new_queue, new_scratch
from clusterbf.kernel.common import arrays
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.full import entries

_UNREACHABLE = 1e300
_FIRST_ROOM = 2**12, 2**17
"""For blocks that are handed over, and for their numbers. A chunk that needs more walks twice."""


class Prepared(NamedTuple):
    tree: arrays.Tree
    blocks: arrays.Blocks
    weights: arrays.Weights
    limits: arrays.Limits
    stages: arrays.Stages


class Walker:
    """Any number of threads may share one. It can `walk`, or else it is `locating`."""

    def __init__(self, plan: Plan, locating: bool = False) -> None:
        self.plan, self.locating = plan, locating
        self._lock = threading.Lock()
        self._prepared: Prepared | None = None
        self._spaces: list[tuple[arrays.Queue, arrays.Scratch]] = []
        self._averaging = plan.problem.exact_averages and not locating
        self._to_root = self._averaging and not is_wide(plan.problem)

    def prepare(self, say: Say | None = None) -> Prepared:
        """Fits the weights and lays out the tree, on first use."""
        plan, problem = self.plan, self.plan.problem
        with self._lock:
            if self._prepared is None:
                stages = load_stages(plan, self.locating, say)
                tree = build_tree(problem, plan.order, plan.deepest)
                weights = build_weights(problem, plan.order, self._averaging)
                if plan.tuned:
                    leaders = fitted(tree, plan.leaders)
                    lightest = lightest_sums(plan, tree, leaders) if self._averaging else None
                    weights = add_windows(problem, weights, leaders, lightest, full_walk=True)
                limits = build_limits(problem, tree, weights.tilt, plan.allowance.copy())
                blocks = build_blocks(tree, weights.tilt)
                self._prepared = Prepared(tree, blocks, weights, limits, stages)
        return self._prepared

    def walk_chunks(
        self, chunks: Sequence[int], floor: np.ndarray, stop: np.ndarray
    ) -> Partial | None:
        """`walk` for several, each with the floor that those before it have raised."""
        parts = []
        for chunk in chunks:
            if (part := self.walk(chunk, floor, stop)) is None:
                return None
            parts.append(part)
            floor = np.maximum(floor, floors(self.plan, part))
        return parts[0] if len(parts) == 1 else partial.merge(self.plan, parts)

    def walk(
        self, chunk: int, floor: np.ndarray | None = None, stop: np.ndarray | None = None
    ) -> Partial | None:
        """The chunk's Partial, or None if another thread sets `stop[0]` meanwhile.

        Models and arrivals that score below `floor`, which is as `floors` gives it, are left out.
        """
        plan, problem = self.plan, self.plan.problem
        stop = np.zeros(1, np.int64) if stop is None else stop
        floor = floors(plan, empty(problem)) if floor is None else floor
        part, heaps, moments = self._sum_up(chunk, floor, stop, np.array(_FIRST_ROOM))
        if np.any(moments.handed > _FIRST_ROOM):
            part, heaps, moments = self._sum_up(chunk, floor, stop, moments.handed)
        if problem.exact_averages and not stop[0]:
            part = replace(part, averages=read_moments(plan, self._finisher, moments, stop))
        if stop[0]:
            return None
        weights = self.prepare().weights
        with np.errstate(divide="ignore"):
            by_size = (part.scale + np.log(part.total))[weights.channel] + weights.by_size
        return replace(
            part,
            chunks=np.array([chunk], np.int64),
            chunk_mass=np.logaddexp.reduce(by_size, axis=1)[None],
            top=_read_heaps(heaps[0]),
            draws=_read_heaps(heaps[1]),
        )

    def locate(
        self, chunk: int, pair: int, log_mass: float, shares: np.ndarray, stop: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The models at which a chunk's running weight passes each share of exp(`log_mass`).

        Also the chunk's whole weight in that unit. Shares beyond it get no model.
        """
        draws = _draws(pair, log_mass, np.sort(shares))
        heaps = [_heaps(1, np.full(len(self.plan.problem.pairs), _UNREACHABLE))] * 2
        moments = self._moments(0, np.zeros(2, np.int64))
        self._run(chunk, empty(self.plan.problem), heaps, moments, draws, stop)
        return draws.models[np.argsort(np.argsort(shares))], float(draws.running[0])

    def _sum_up(
        self, chunk: int, floor: np.ndarray, stop: np.ndarray, room: np.ndarray
    ) -> tuple[Partial, list[arrays.Heaps], arrays.Moments]:
        plan, problem = self.plan, self.plan.problem
        part = empty(problem)
        if chunk == 0:
            part.passed[:] = plan.passed
            part.omitted[:], part.omitted_best[:] = plan.omitted, plan.omitted_best
        rooms = min(problem.top, 1 << int(plan.depths[chunk])), plan.draws
        heaps = list(map(_heaps, rooms, floor))
        moments = self._moments(len(problem.pairs) * problem.exact_averages, room)
        self._run(chunk, part, heaps, moments, _draws(0, 0.0, np.zeros(0)), stop)
        return part, heaps, moments

    def _run(
        self,
        chunk: int,
        part: Partial,
        heaps: list[arrays.Heaps],
        moments: arrays.Moments,
        draws: arrays.Targets,
        stop: np.ndarray,
    ) -> None:
        """Calls the kernel, which adds to `part` until it is stopped."""
        plan, fixed = self.plan, self.prepare()
        exact = np.zeros(1, np.int64)
        sums = arrays.Sums(
            walked=part.walked,
            passed=part.passed,
            scale=part.scale,
            total=part.total,
            saturated=part.saturated,
            inclusion=part.inclusion,
            omitted=part.omitted,
            omitted_best=part.omitted_best,
            exact=exact,
            stop=stop,
        )
        node = arrays.Chunk(int(plan.prefixes[chunk]), int(plan.depths[chunk]), float(plan.budget))
        try:
            space = self._spaces.pop()
        except IndexError:
            scratch = new_scratch(
                fixed.tree, len(fixed.weights.tilt), self._averaging, self._to_root
            )
            space = new_queue(fixed.tree, self._to_root), scratch
        top, arrivals = heaps
        load_kernel(entries).walk(
            arrays.Run(*fixed, *space, sums, top, arrivals, moments, draws), node
        )
        self._spaces.append(space)
        if exact[0]:
            raise exact_fit(plan.problem, int(exact[0]))

    def _moments(self, pairs: int, room: np.ndarray) -> arrays.Moments:
        columns = carried_columns(self.prepare().tree, self._to_root)
        return new_moments(self.plan.problem, pairs, columns, room)

    @cached_property
    def _finisher(self) -> Finisher:
        return Finisher(self.plan, self.prepare().tree.edge)


def _heaps(room: int, floor: np.ndarray) -> arrays.Heaps:
    pairs = len(floor)
    reals, ints = np.empty((pairs, room, 3)), np.empty((pairs, room, 2), np.int64)
    return arrays.Heaps(np.zeros(pairs, np.int64), np.array(floor, float), reals, ints)


def _draws(pair: int, level: float, targets: np.ndarray) -> arrays.Targets:
    models, done = np.zeros(len(targets), np.int64), np.zeros(1, np.int64)
    return arrays.Targets(int(pair), float(level), targets, models, np.zeros(1), done)


def _read_heaps(heaps: arrays.Heaps) -> Top:
    pair = np.repeat(np.arange(len(heaps.filled)), heaps.filled)
    at = pair, np.arange(len(pair)) - (heaps.filled.cumsum() - heaps.filled)[pair]
    (score, log_bayes_factor, q), (model, rank) = heaps.reals[at].T, heaps.ints[at].T
    return best([Top(pair, model, score, log_bayes_factor, q, rank)], heaps.reals.shape[1])
