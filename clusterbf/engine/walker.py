"""Walks the chunks of a Plan: the bridge between the kernel's arrays and a Partial."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clusterbf.engine.partial import Averages, Partial, Top, best, empty, pool
from clusterbf.engine.plan import Plan
from clusterbf.engine.search import exact_fit
from clusterbf.engine.tables import build_weights
from clusterbf.engine.tree import build_blocks, build_limits, build_tree
from clusterbf.engine.windows import add_windows
from clusterbf.engine.workspace import in_lanes, new_queue, new_scratch
from clusterbf.kernel import layout
from clusterbf.kernel.averaging import state_rows
from clusterbf.kernel.lanes import WIDTH
from clusterbf.kernel.loading import load_kernel
from clusterbf.kernel.moments import NOISE, TINY, WEIGHT

_UNREACHABLE = 1e300


def compile_kernel(say: Callable[[str], None]) -> None:
    """Loads the kernel, and tells `say` if it has to be compiled first."""
    load_kernel(say)


class _Fixed(NamedTuple):
    tree: layout.Tree
    blocks: layout.Blocks
    weights: layout.Weights
    limits: layout.Limits


class Walker:
    """Any number of threads may share one. It travels as its Plan, and prepares on first use."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._lock = threading.Lock()
        self._prepared: _Fixed | None = None
        self._spaces: dict[bool, list[tuple[layout.Queue, layout.Scratch]]] = {False: [], True: []}

    def __reduce__(self) -> tuple[Any, ...]:
        return Walker, (self.plan,)

    def prepare(self) -> _Fixed:
        """Fits the weights and lays out the tree, once."""
        plan, problem = self.plan, self.plan.problem
        with self._lock:
            if self._prepared is None:
                tree = build_tree(problem, plan.order, plan.deepest)
                weights = build_weights(problem, plan.order, problem.average)
                if not problem.average:
                    weights = add_windows(problem, tree, weights, plan.leaders)
                limits = build_limits(problem, tree, weights.tilt, plan.allowance.copy())
                self._prepared = _Fixed(tree, build_blocks(tree, weights.tilt), weights, limits)
        return self._prepared

    def walk(
        self, chunk: int, floor: np.ndarray | None = None, stop: np.ndarray | None = None
    ) -> Partial | None:
        """The chunk's Partial, or None if another thread sets `stop[0]` meanwhile.

        Models that score below their pair's `floor` are left out of its top K.
        """
        plan, problem = self.plan, self.plan.problem
        part, pairs = empty(problem), len(problem.pairs)
        if chunk == 0:
            part.passed[:] = plan.passed
            part.omitted[:], part.omitted_best[:] = plan.omitted, plan.omitted_best
        heaps = self._heaps(min(problem.top, 1 << int(plan.depths[chunk])), floor)
        moments = self._moments(pairs * problem.average)
        if not self._run(chunk, part, heaps, moments, _draws(0, 0.0, np.zeros(0)), stop):
            return None
        weights = self.prepare().weights
        with np.errstate(divide="ignore"):
            by_size = (part.scale + np.log(part.total))[weights.channel] + weights.by_size
        return replace(
            part,
            chunks=np.array([chunk], np.int64),
            chunk_mass=np.logaddexp.reduce(by_size, axis=1)[None],
            top=_read_heaps(heaps),
            averages=self._read_moments(moments) if problem.average else part.averages,
        )

    def locate(
        self, chunk: int, pair: int, log_mass: float, shares: np.ndarray, stop: np.ndarray
    ) -> np.ndarray:
        """The models at which a chunk's running weight passes each share of its `log_mass`."""
        draws = _draws(pair, log_mass, np.sort(shares))
        heaps = self._heaps(1, np.full(len(self.plan.problem.pairs), _UNREACHABLE))
        while draws.done[0] < len(shares) and not stop[0]:
            # The mass may prove a rounding error short: then the shares are of what there is.
            draws.targets[:] *= draws.running[0] or 1
            draws.running[0] = draws.done[0] = 0
            self._run(chunk, empty(self.plan.problem), heaps, self._moments(0), draws, stop)
        return draws.models[np.argsort(np.argsort(shares))]

    def _run(
        self,
        chunk: int,
        part: Partial,
        heaps: layout.Heaps,
        moments: layout.Moments,
        draws: layout.Draws,
        stop: np.ndarray | None,
    ) -> bool:
        """Calls the kernel, which adds to `part`. Says whether it got to the end."""
        plan, fixed, averaging = self.plan, self.prepare(), len(moments.scale) > 0
        exact, never = np.zeros((2, 1), np.int64)
        arrays = {name: getattr(part, name) for name in layout.Sums._fields[:-2]}
        sums = layout.Sums(**arrays, exact=exact, stop=never if stop is None else stop)
        node = layout.Chunk(int(plan.models[chunk]), int(plan.depths[chunk]), float(plan.budget))
        try:
            space = self._spaces[averaging].pop()
        except IndexError:
            scratch = new_scratch(fixed.tree, len(plan.problem.channels), averaging)
            space = new_queue(fixed.tree, averaging), scratch
        load_kernel().walk(*fixed, *space, sums, heaps, moments, draws, node)
        self._spaces[averaging].append(space)
        if exact[0]:
            raise exact_fit(plan.problem, int(exact[0]))
        return not sums.stop[0]

    def _heaps(self, room: int, floor: np.ndarray | None) -> layout.Heaps:
        pairs = len(self.plan.problem.pairs)
        return layout.Heaps(
            filled=np.zeros(pairs, np.int64),
            floor=np.full(pairs, -np.inf) if floor is None else np.array(floor, float),
            reals=np.empty((pairs, room, 3)),
            ints=np.empty((pairs, room, 2), np.int64),
            bar=np.full(self.prepare().weights.window.shape, np.inf),
        )

    def _moments(self, pairs: int) -> layout.Moments:
        p, columns = self.plan.problem.p, len(self.plan.problem.columns)
        state, joint = state_rows(p, columns).length, 3 * (p + 1) * (p + 2) // 2
        return layout.Moments(
            np.full(pairs, -np.inf), in_lanes(pairs * state), in_lanes(pairs * joint)
        )

    def _read_moments(self, moments: layout.Moments) -> Averages:
        """Pools the lanes, and goes from the tree's order back to the user's."""
        problem, order = self.plan.problem, self.plan.order
        p, c, pairs = problem.p, len(problem.columns), len(moments.scale)
        rows = state_rows(p, c)
        state = moments.state.reshape(pairs, -1, WIDTH).transpose(2, 0, 1)
        joint = moments.joint.reshape(pairs, -1, 3, WIDTH).transpose(2, 3, 0, 1)
        depth = p - np.argsort(order)
        column = c - np.argsort(np.argsort(-depth[problem.owners], kind="stable"))
        terms, above = _packed(depth), depth[:, None] > depth
        both, only = (
            joint[0][..., terms],
            np.where(above, joint[1][..., terms], joint[2][..., terms]),
        )
        both[..., range(p), range(p)] = state[..., rows.terms + 2 * depth]
        only[..., range(p), range(p)] = state[..., rows.terms + 2 * depth + 1]
        weight = state[..., rows.sums + WEIGHT]
        weight = np.where(weight > TINY, weight, 0)
        share = 1 / np.where(weight > 0, weight, 1)
        with np.errstate(divide="ignore"):
            log_mass = np.log(weight)
        each = share[..., None, None]
        covariance = state[..., rows.covariance + _packed(column)] * each
        noise = state[..., rows.sums + NOISE] * share
        lanes = log_mass, state[..., column], covariance, noise, both * each, only * each
        pooled = pool([Averages(*lane) for lane in zip(*lanes, strict=True)])
        return replace(pooled, log_mass=pooled.log_mass + moments.scale)


def _packed(index: np.ndarray) -> np.ndarray:
    """Where each pair of indices is in a packed symmetric matrix."""
    high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
    return high * (high + 1) // 2 + low


def _draws(pair: int, level: float, targets: np.ndarray) -> layout.Draws:
    models, done = np.zeros(len(targets), np.int64), np.zeros(1, np.int64)
    return layout.Draws(int(pair), float(level), targets, models, np.zeros(1), done)


def _read_heaps(heaps: layout.Heaps) -> Top:
    pair = np.repeat(np.arange(len(heaps.filled)), heaps.filled)
    at = pair, np.arange(len(pair)) - (heaps.filled.cumsum() - heaps.filled)[pair]
    (score, log_bayes_factor, q), (model, rank) = heaps.reals[at].T, heaps.ints[at].T
    return best([Top(pair, model, score, log_bayes_factor, q, rank)], heaps.reals.shape[1])
