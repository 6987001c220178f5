"""An enumerator: what computes the sums over one chunk of a plan.

This is the whole seam between the shared job and the arithmetic. A subclass implements `sum_chunk`,
so another processor needs only another enumerator of the same plan, and its partials merge with the
others'.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from clusterbf.engines.common.exponential_race import deadline_score
from clusterbf.engines.common.partial import PartialSums, empty, merge
from clusterbf.engines.common.plan import EnumerationPlan
from clusterbf.run.cores import usable_cores

PlanT = TypeVar("PlanT", bound=EnumerationPlan)
T = TypeVar("T")

_UNREACHABLE = 1e300


class FirstPass(NamedTuple):
    """The hint of a second pass: what the first one found.

    log_normalizer  (pairs) log Σ B·P(model)
    best            (pairs, width) the most probable model, as a row of `Models.positions`
    """

    log_normalizer: np.ndarray
    best: np.ndarray


class Hint(NamedTuple):
    """What the other chunks have shown so far.

    `top` and `draws` are (pairs) scores below which no model or arrival is wanted. They depend on
    timing, so they may spare an enumerator work, but must not change its sums.
    """

    top: np.ndarray
    draws: np.ndarray

    @classmethod
    def wanting_nothing(cls, pairs: int) -> "Hint":
        return cls(*np.full((2, pairs), _UNREACHABLE))


def hint_from(plan: EnumerationPlan, partial: PartialSums) -> Hint:
    """The scores of the last model in a full top K, and of the last arrival that can count."""
    if plan.sums_only:
        return Hint.wanting_nothing(len(plan.problem.pairs))
    pairs, deadline = len(plan.problem.pairs), deadline_score(plan.log_mass_bound, plan.draws)
    return Hint(
        partial.top.threshold(pairs, plan.problem.top),
        np.maximum(partial.draws.threshold(pairs, plan.draws), deadline),
    )


class Enumerator(ABC, Generic[PlanT]):
    """Any number of threads may share one."""

    def __init__(self, plan: PlanT) -> None:
        self.plan = plan
        self.by_size = np.array([model_prior.by_size for _, model_prior in plan.problem.pairs])

    @abstractmethod
    def sum_chunk(self, chunk: int, hint: Hint, stop: np.ndarray) -> PartialSums | None:
        """The sums over a chunk's models, with `chunks` and `chunk_mass` left empty.

        It returns None soon after another thread sets `stop[0]`, and raises an InputError if a
        model's Bayes factor is infinite.
        """

    def average_chunk(
        self, chunk: int, first_pass: FirstPass, stop: np.ndarray
    ) -> PartialSums | None:
        """A chunk's counts and `averages`. Only a plan with a second pass needs this."""
        raise NotImplementedError

    def enumerate_chunk(
        self, chunk: int, hint: Hint | FirstPass | None = None, stop: np.ndarray | None = None
    ) -> PartialSums | None:
        """The chunk's part in the pass that the hint is for, with its number and its mass."""
        stop = np.zeros(1, np.int64) if stop is None else stop
        if isinstance(hint, FirstPass):
            part = self.average_chunk(chunk, hint, stop)
        else:
            part = self.sum_chunk(chunk, hint or hint_from(self.plan, empty(self.plan)), stop)
        if part is None:
            return None
        with np.errstate(divide="ignore"):
            logs = (part.scale + np.log(part.total))[self.plan.channels.of_pair] + self.by_size
        mass = np.logaddexp.reduce(logs, axis=1)
        return replace(part, chunks=np.array([chunk], np.int64), chunk_mass=mass[None])

    def compute(
        self, chunks: Sequence[int], hint: Hint | FirstPass, stop: np.ndarray
    ) -> PartialSums | None:
        """A worker's task: the sums over several chunks, each of which tightens the hint."""
        parts = []
        for chunk in chunks:
            if (part := self.enumerate_chunk(chunk, hint, stop)) is None:
                return None
            parts.append(part)
            if isinstance(hint, Hint) and len(parts) < len(chunks):
                hint = Hint(*np.maximum(hint, hint_from(self.plan, part)))
        return parts[0] if len(parts) == 1 else merge(self.plan, parts)


def on_threads(
    function: Callable[[int, np.ndarray], T], chunks: Iterable[int], workers: int | None
) -> list[T]:
    """`function(chunk, stop)` for each chunk. An error or an interrupt stops the other threads."""
    stop = np.zeros(1, np.int64)
    with ThreadPoolExecutor(workers or usable_cores()) as threads:
        try:
            return list(threads.map(lambda chunk: function(chunk, stop), chunks))
        finally:
            stop[0] = 1
