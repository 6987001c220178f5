"""Sums a chunk of a capped enumeration: the bridge between the kernel's arrays and a partial."""

import threading
from dataclasses import replace
from functools import lru_cache

import numpy as np

from clusterbf.engines.capped import layout, planner
from clusterbf.engines.capped.moments import new_moments, read_moments
from clusterbf.engines.capped.plan import CappedPlan, batches
from clusterbf.engines.common.enumerator import Enumerator, FirstPass, Hint
from clusterbf.engines.common.partial import PartialSums, ScoredModels, best, empty
from clusterbf.engines.common.weight_tables import build_weights
from clusterbf.engines.common.windows import add_windows
from clusterbf.kernel.capped import arrays, entries
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.models import ABSENT
from clusterbf.problem.exact_fit import exact_fit


class CappedEnumerator(Enumerator[CappedPlan]):
    def __init__(self, plan: CappedPlan) -> None:
        super().__init__(plan)
        problem = plan.problem
        self.terms = layout.build_terms(plan)
        self.heads = arrays.Heads(*batches(problem, plan.order, plan.longest), plan.longest)
        self.weights = build_weights(problem, plan.order[::-1], problem.exact_averages)
        if not problem.exact_averages:
            self.weights = add_windows(problem, self.weights, plan.incumbents)
        self._lock, self._gram_rows = threading.Lock(), lru_cache(2)(self._tile_rows)
        # Workspaces that no thread is using, for the first pass and for the second.
        self._idle: dict[bool, list[arrays.CappedScratch]] = {False: [], True: []}

    def sum_chunk(self, chunk: int, hint: Hint, stop: np.ndarray) -> PartialSums | None:
        return self._run(chunk, hint, None, stop)

    def average_chunk(
        self, chunk: int, first_pass: FirstPass, stop: np.ndarray
    ) -> PartialSums | None:
        nothing = np.full(len(first_pass.best), np.inf)
        return self._run(chunk, Hint(nothing, nothing), first_pass, stop)

    def _run(
        self, chunk: int, hint: Hint, first_pass: FirstPass | None, stop: np.ndarray
    ) -> PartialSums | None:
        plan, problem, cap = self.plan, self.plan.problem, self.terms.max_size
        part, averaging = empty(plan), first_pass is not None
        inclusion, exact = np.zeros((*part.total.shape, problem.p)), np.zeros(cap + 1, np.int64)
        sums = arrays.CappedSums(
            part.evaluated, part.scale, part.total, part.saturated, inclusion, exact, stop
        )
        top = layout.new_heaps(hint.top, problem.top, cap)
        draws = layout.new_heaps(hint.draws, plan.draws, cap)
        moments = new_moments(plan, first_pass)
        terms = layout.for_averaging(self.terms) if averaging else self.terms
        try:
            scratch = self._idle[averaging].pop()
        except IndexError:
            scratch = layout.new_scratch(plan, terms, self.weights, averaging)
        scratch.q_threshold[:] = np.inf
        fixed = terms, self.heads, self.weights, self._tail_range(chunk)
        load_kernel(entries).enumerate_tails(*fixed, scratch, sums, top, draws, moments)
        if exact[0]:
            raise exact_fit(problem, [term for term in exact[1:].tolist() if term != ABSENT])
        if stop[0]:
            return None
        self._idle[averaging].append(scratch)
        if first_pass:
            return replace(part, averages=read_moments(problem, first_pass, moments))
        met = np.flatnonzero(inclusion.any(axis=(0, 1)))
        return replace(
            part,
            inclusion=inclusion[..., met],
            terms=plan.order[met],
            top=_read_heaps(top),
            draws=_read_heaps(draws),
        )

    def _tail_range(self, chunk: int) -> arrays.TailRange:
        first, last, low, high = self.plan.ranges[chunk].tolist()
        with self._lock:
            rows = self._gram_rows(int(np.searchsorted(self.plan.tiles, low, "right")))
        return arrays.TailRange(first, last, low, high, *rows, self.plan.seed)

    def _tile_rows(self, end: int) -> tuple[np.ndarray, int]:
        """The rows of VᵀV for the tile before `tiles[end]`, and the number of the first."""
        first, last = self.terms.edge[self.plan.tiles[end - 1 : end + 1]].tolist()
        if self.plan.tail < 2 or last - first > planner.MAX_GRAM_ROWS:
            return np.zeros((0, 0)), 0
        return layout.gram_rows(self.terms, first, last), first


def _read_heaps(heaps: arrays.ModelHeaps) -> ScoredModels:
    """The heaps' entries, in order."""
    pair, at = np.nonzero(np.arange(heaps.filled.max()) < heaps.filled[:, None])
    slot = heaps.slot[pair, at]
    (log_bayes_factor, q), models = heaps.fits[pair, slot].T, heaps.models[pair, slot]
    fits = heaps.score[pair, at], log_bayes_factor, q, models[:, 0]
    return best([ScoredModels(pair, models[:, 1:].astype(np.int32), *fits)], heaps.score.shape[1])
