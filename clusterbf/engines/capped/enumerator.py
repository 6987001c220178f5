"""Walks the chunks of a Plan: the bridge between the kernel's arrays and a Partial."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from clusterbf.engines.capped import layout, planner
from clusterbf.engines.capped.heads import batches
from clusterbf.engines.capped.moments import MOMENTS
from clusterbf.engines.capped.partial import Centre, Partial, empty
from clusterbf.engines.capped.plan import Plan
from clusterbf.engines.common.exponential_race import DRAWS
from clusterbf.engines.common.partial import Top, best, summed_sets
from clusterbf.engines.common.weight_tables import build_weights
from clusterbf.engines.common.windows import add_windows
from clusterbf.kernel.capped import arrays, entries
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.models import ABSENT
from clusterbf.problem.exact_fit import exact_fit


class Walker:
    """Any number of threads may share one. It keeps `draws` arrivals, from the given seed."""

    def __init__(self, plan: Plan, draws: int = DRAWS, seed: int = 0) -> None:
        self.plan, self.draws, self.seed, problem = plan, draws, seed, plan.problem
        self.terms = layout.build_terms(plan)
        self.heads = arrays.Heads(*batches(problem, plan.order, plan.longest), plan.longest)
        self.weights = build_weights(problem, plan.order[::-1], problem.exact_averages)
        if not problem.exact_averages:
            self.weights = add_windows(problem, self.weights, plan.leaders.fitted)
        self._lock, self._gram = threading.Lock(), lru_cache(2)(self._tile_rows)
        self._spaces: dict[bool, list[arrays.Scratch]] = {False: [], True: []}

    def walk(
        self, chunks: Sequence[int], hint: np.ndarray | Centre, stop: np.ndarray
    ) -> Partial | None:
        """The chunks' Partial, or None if another thread sets `stop[0]` meanwhile.

        The hint is the Centre of the pass that averages, or else each pair's floors: a row for the
        top K, and a row for the draws.
        """
        plan, problem, cap = self.plan, self.plan.problem, self.terms.max_size
        part, averaging = empty(problem, len(self.weights.plain)), isinstance(hint, Centre)
        inclusion, exact = np.zeros((*part.total.shape, problem.p)), np.zeros(cap + 1, np.int64)
        sums = arrays.Sums(
            part.walked, part.scale, part.total, part.saturated, inclusion, exact, stop
        )
        floors = np.zeros((2, 0)) if isinstance(hint, Centre) else hint
        top = layout.new_heaps(floors[0], problem.top, cap)
        draws = layout.new_heaps(floors[1], self.draws, cap)
        moments = self._moments(hint if isinstance(hint, Centre) else None)
        terms = layout.for_averaging(self.terms) if averaging else self.terms
        try:
            scratch = self._spaces[averaging].pop()
        except IndexError:
            scratch = layout.new_scratch(plan, terms, self.weights, averaging)
        scratch.bar[:] = np.inf
        for chunk in chunks:
            fixed = terms, self.heads, self.weights, self._chunk(chunk)
            load_kernel(entries).walk(*fixed, scratch, sums, top, draws, moments)
            if exact[0]:
                raise exact_fit(problem, [term for term in exact[1:].tolist() if term != ABSENT])
            if stop[0]:
                return None
        self._spaces[averaging].append(scratch)
        met = np.flatnonzero(inclusion.any(axis=(0, 1)))
        return replace(
            part,
            inclusion=inclusion[..., met],
            terms=plan.order[met],
            top=_read_heaps(top),
            draws=_read_heaps(draws),
            moments={name: getattr(moments, name) for name in MOMENTS if averaging},
        )

    def _chunk(self, chunk: int) -> arrays.Chunk:
        first, last, low, high = self.plan.chunks[chunk].tolist()
        with self._lock:
            rows = self._gram(int(np.searchsorted(self.plan.tiles, low, "right")))
        return arrays.Chunk(first, last, low, high, *rows, self.seed)

    def _tile_rows(self, end: int) -> tuple[np.ndarray, int]:
        """The rows of VᵀV for the tile before `tiles[end]`, and the number of the first."""
        first, last = self.terms.edge[self.plan.tiles[end - 1 : end + 1]].tolist()
        if self.plan.tail < 2 or last - first > planner.WHOLE_GRAM:
            return np.zeros((0, 0)), 0
        return layout.gram_rows(self.terms, first, last), first

    def _moments(self, centre: Centre | None) -> arrays.Moments:
        problem, order = self.plan.problem, self.plan.order
        centre = centre or Centre(np.zeros(0), np.zeros((0, 0), int), np.zeros((0, 0)))
        (pairs, c), terms = centre.mean.shape, problem.p + centre.best.shape[1]
        first_member, members = layout.ragged(order, summed_sets(problem) if pairs else ())
        shapes: dict[str, Any] = {"mass": (), "noise": (), "mean": (c,), "shift": (c,)}
        shapes |= {"second": (c, c), "joint": (terms, terms), "sets": (len(first_member) - 1, 2)}
        return arrays.Moments(
            log_normalizer=np.array(centre.log_normalizer),
            centre=np.array(centre.mean),
            best=np.append(np.argsort(order), arrays.NO_TERM)[centre.best],
            first_member=first_member,
            members=members,
            **{name: np.zeros((pairs, *shape)) for name, shape in shapes.items()},
        )


def _read_heaps(heaps: arrays.Heaps) -> Top:
    pair, place = np.nonzero(np.arange(heaps.score.shape[1]) < heaps.filled[:, None])
    slot = heaps.slot[pair, place]
    (log_bayes_factor, q), models = heaps.fits[pair, slot].T, heaps.models[pair, slot]
    fits = heaps.score[pair, place], log_bayes_factor, q, models[:, 0]
    return best([Top(pair, models[:, 1:].astype(np.int32), *fits)], heaps.score.shape[1])
