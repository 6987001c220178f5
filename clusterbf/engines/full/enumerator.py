"""Sums a chunk of a full enumeration: the bridge between the kernel's arrays and a partial."""

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.engines.common.enumerator import Enumerator, Hint
from clusterbf.engines.common.partial import NO_MODELS, PartialSums, ScoredModels, best, relative
from clusterbf.engines.common.weight_tables import build_weights
from clusterbf.engines.common.windows import add_windows
from clusterbf.engines.full.exact_fit import exact_fit
from clusterbf.engines.full.lapack_fallback import LapackFallback
from clusterbf.engines.full.moments import new_moments, read_moments
from clusterbf.engines.full.order import all_by_lapack
from clusterbf.engines.full.plan import FullPlan
from clusterbf.engines.full.stages import load_stages
from clusterbf.engines.full.tree import build_blocks, build_limits, build_tree, fitted
from clusterbf.engines.full.truncation_bound import smallest_sums
from clusterbf.engines.full.workspace import carried_columns, new_queue, new_scratch
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.full import arrays, entries

EXPORT_CAPACITY = 2**12, 2**17
"""The blocks, and their numbers, that a chunk may export. One with more is enumerated twice."""


class FullEnumerator(Enumerator[FullPlan]):
    """One that is made for `locating` finds further draws, and sums nothing."""

    def __init__(self, plan: FullPlan, locating: bool = False, say: Say | None = None) -> None:
        super().__init__(plan)
        problem = plan.problem
        self.averaging = problem.exact_averages and not (locating or plan.sums_only)
        self.to_root = self.averaging and not all_by_lapack(problem)
        self.stages = load_stages(plan, locating, say)
        self.tree = tree = build_tree(problem, plan.order, plan.deepest)
        self.weights = build_weights(problem, plan.order, self.averaging)
        if plan.specialised:
            incumbents = fitted(tree, plan.incumbents)
            smallest = smallest_sums(plan, tree, incumbents) if self.averaging else None
            self.weights = add_windows(
                problem, self.weights, incumbents, smallest, full_kernel=True
            )
        self.limits = build_limits(tree, self.weights.log_odds, plan.allowance.copy())
        self.blocks = build_blocks(tree, self.weights.log_odds)
        self.fallback = LapackFallback(plan, tree.edge) if self.averaging else None
        # Workspaces that no thread is using.
        self._idle: list[tuple[arrays.BlockQueue, arrays.TreeScratch]] = []

    def sum_chunk(self, chunk: int, hint: Hint, stop: np.ndarray) -> PartialSums | None:
        plan, p = self.plan, self.plan.problem.p
        run = self._run(chunk, hint, _targets(0, 0.0, np.zeros(0)), EXPORT_CAPACITY, stop)
        if self.averaging and np.any(run.moments.exported > EXPORT_CAPACITY):
            run = self._run(chunk, hint, run.targets, tuple(run.moments.exported), stop)
        sums, sizes, averages = run.sums, slice(plan.problem.space.max_size + 1), None
        if self.fallback and not stop[0]:
            averages = read_moments(plan, self.fallback, run.moments, self._set_shares(sums), stop)
        if stop[0]:
            return None
        return PartialSums(
            chunks=np.zeros(0, np.int64),
            chunk_mass=np.zeros((0, len(plan.problem.pairs))),
            evaluated=sums.evaluated[sizes],
            skipped=sums.skipped[sizes],
            scale=sums.scale[:, sizes],
            total=sums.total[:, sizes],
            saturated=sums.saturated[:, sizes],
            inclusion=sums.inclusion[:, sizes, :p],
            terms=np.arange(p),
            omitted=sums.omitted[:, sizes],
            omitted_best=sums.omitted_best[:, sizes],
            top=_read_heaps(run.top),
            draws=_read_heaps(run.arrivals),
            averages=averages,
        )

    def locate(
        self, chunk: int, pair: int, log_mass: float, shares: np.ndarray, stop: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The models at which a chunk's cumulative weight passes each share of exp(`log_mass`).

        Also the chunk's whole weight in that unit. Shares beyond it get no model.
        """
        targets = _targets(pair, log_mass, np.sort(shares))
        self._run(chunk, Hint.wanting_nothing(len(self.plan.problem.pairs)), targets, (0, 0), stop)
        return targets.models[np.argsort(np.argsort(shares))], float(targets.running[0])

    def _run(
        self,
        chunk: int,
        hint: Hint,
        targets: arrays.DrawTargets,
        export_capacity: tuple[int, ...],
        stop: np.ndarray,
    ) -> arrays.TreeRun:
        """Calls the kernel on a chunk, and returns the arrays that it has filled."""
        plan, problem, tree = self.plan, self.plan.problem, self.tree
        node = arrays.Subtree(
            int(plan.prefixes[chunk]), int(plan.depths[chunk]), float(plan.budget)
        )
        try:
            queue, scratch = self._idle.pop()
        except IndexError:
            queue = new_queue(tree, self.to_root)
            scratch = new_scratch(tree, len(self.weights.plain), self.averaging, self.to_root)
        pairs, columns = len(problem.pairs) * self.averaging, carried_columns(tree, self.to_root)
        run = arrays.TreeRun(
            tree=tree,
            blocks=self.blocks,
            weights=self.weights,
            limits=self.limits,
            stages=self.stages,
            queue=queue,
            scratch=scratch,
            sums=self._new_sums(chunk, stop),
            top=_new_heaps(min(problem.top, 1 << node.depth), hint.top),
            arrivals=_new_heaps(plan.draws, hint.draws),
            moments=new_moments(problem, pairs, columns, export_capacity),
            targets=targets,
        )
        load_kernel(entries).enumerate_subtree(run, node)
        self._idle.append((queue, scratch))
        if run.sums.exact[0]:
            raise exact_fit(problem, int(run.sums.exact[0]))
        return run

    def _new_sums(self, chunk: int, stop: np.ndarray) -> arrays.TreeSums:
        """Sums at zero. Those of chunk 0 start with what was skipped above the cut."""
        plan, by_size = self.plan, self.plan.omitted.shape
        omitted = np.where(chunk == 0, [plan.omitted, plan.omitted_best], -np.inf)
        return arrays.TreeSums(
            evaluated=np.zeros_like(plan.skipped),
            skipped=plan.skipped * (chunk == 0),
            scale=np.full(by_size, -np.inf),
            total=np.zeros(by_size),
            saturated=np.zeros(by_size),
            inclusion=np.zeros((*by_size, plan.problem.p + 2 * len(self.tree.sets))),
            omitted=omitted[0],
            omitted_best=omitted[1],
            exact=np.zeros(1, np.int64),
            stop=stop,
        )

    def _set_shares(self, sums: arrays.TreeSums) -> np.ndarray:
        """(pairs, sets, 2) the shares of the weight with any term of each set, and with none."""
        of_pair = self.weights.channel
        logs = sums.scale[of_pair] + self.weights.by_size
        units = relative(logs, logs.max(axis=1, keepdims=True))
        by_set = units[:, None] @ sums.inclusion[of_pair, :, self.plan.problem.p :]
        by_set = by_set.reshape(len(of_pair), len(self.tree.sets), 2)
        whole = by_set.sum(axis=2, keepdims=True)
        return np.asarray(by_set / np.where(whole > 0, whole, 1))


def _new_heaps(capacity: int, threshold: np.ndarray) -> arrays.IndexHeaps:
    pairs = len(threshold)
    reals, ints = np.empty((pairs, capacity, 3)), np.empty((pairs, capacity, 2), np.int64)
    return arrays.IndexHeaps(np.zeros(pairs, np.int64), np.array(threshold, float), reals, ints)


def _targets(pair: int, level: float, targets: np.ndarray) -> arrays.DrawTargets:
    models, done = np.zeros(len(targets), np.int64), np.zeros(1, np.int64)
    return arrays.DrawTargets(int(pair), float(level), targets, models, np.zeros(1), done)


def _read_heaps(heaps: arrays.IndexHeaps) -> ScoredModels:
    """The heaps' entries, in order."""
    if not heaps.filled.any():
        return NO_MODELS
    at = np.nonzero(np.arange(heaps.filled.max()) < heaps.filled[:, None])
    (score, log_bayes_factor, q), (model, rank) = heaps.reals[at].T, heaps.ints[at].T
    return best(
        [ScoredModels(at[0], model, score, log_bayes_factor, q, rank)], heaps.reals.shape[1]
    )
