"""The walk through every model as a Job: one round, whose chunks are branches."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from clusterbf._util.blas import one_thread
from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say, count_text, counted, say_nothing
from clusterbf.engines.capped.partial import Partial, empty, merge
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.partial import Top, check_counts, last_scores
from clusterbf.engines.generic.branches import Branch, Tree, walking_order
from clusterbf.engines.generic.cost import nominal_seconds
from clusterbf.families.registry import (
    marginal_likelihood_of,
)
from clusterbf.models import Models
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.job import Compute
from clusterbf.store.version3.problem import pack_problem, unpack_problem

_MOST_CHUNKS = 2**15
ARRIVALS = 2**14 + 1
"""One more than is used, whose time is the others' deadline."""


@dataclass(frozen=True, eq=False)
class GenericEnumeration:
    """Chunk i is the Branch with row i of `stems`, and the other fields in row i of `spans`."""

    problem: Problem
    order: np.ndarray
    stems: np.ndarray
    spans: np.ndarray
    advice = "--max-size or --heredity, which rule models out; fewer candidates"
    alternative = "--method sample would estimate the same posterior, with standard errors."

    @classmethod
    def planned(
        cls, problem: Problem, chunk_bits: int | None, say: Say = say_nothing
    ) -> "GenericEnumeration":
        order, count, seconds = (
            walking_order(problem),
            problem.space.count,
            nominal_seconds(problem),
        )
        most = max(
            count * float(np.clip(seconds / 2**12, 0.1, 15)) / seconds, count / _MOST_CHUNKS, 1
        )
        tree = Tree(problem, order)
        chunks = list(tree.split(tree.root, most if chunk_bits is None else 2**chunk_bits))
        stems = Models.of([chunk.stem for chunk in chunks]).positions
        return cls(problem, order, stems, np.array([chunk[1:] for chunk in chunks], float))

    def branch(self, chunk: int) -> Branch:
        (stem,), (first, last, own, count) = Models(self.stems[[chunk]]), self.spans[chunk]
        return Branch(stem, int(first), int(last), bool(own), count)

    def compile(self, say: Say) -> None:
        marginal_likelihood_of(self.problem).compile(say, for_chains=False)

    @property
    def analysis(self) -> str:
        return self.problem.fingerprint

    @cached_property
    def fingerprint(self) -> str:
        cut = (each.astype("<i8").tobytes() for each in (self.order, self.stems, self.spans[:, :3]))
        return hashlib.sha256(self.analysis.encode() + b"".join(cut)).hexdigest()

    @property
    def subject(self) -> str:
        return f"{count_text(self.problem.space.count)} models of {counted(self.problem.p, 'term')}"

    def aim(self, before: Partial) -> str:
        return self.subject

    def work(self, before: Partial) -> np.ndarray:
        if before.passes:
            return np.zeros(0)
        counts, problem = self.spans[:, -1], self.problem
        sizes = np.minimum(Models(self.stems).sizes + np.log2(counts) / 2, problem.space.max_size)
        each = marginal_likelihood_of(problem).fit_seconds(sizes * problem.widths.mean())
        return np.asarray(counts * each * len(problem.priors))

    def hint(self, before: Partial, since: Partial) -> np.ndarray:
        pairs = len(self.problem.pairs)
        return np.array(
            [
                last_scores(since.top, pairs, self.problem.top),
                last_scores(since.draws, pairs, ARRIVALS),
            ]
        )

    def worker(self, say: Say) -> Compute:
        from clusterbf.engines.generic.enumerator import Walker

        self.compile(say)
        return Walker(self.problem, self.order, self.branch).walk

    def merge(self, partials: Sequence[Partial]) -> Partial:
        none = empty(self.problem, len(channels_of(self.problem).priors))
        return merge(self.problem, [none, *partials], ARRIVALS)

    def conclude(self, before: Partial, whole: Partial) -> Partial:
        check_counts(whole.walked != self.problem.space.counts)
        return replace(whole, passes=1)

    def finish(self, total: Partial) -> Result:
        from clusterbf.engines.generic.finish import walked_result

        with one_thread():
            return walked_result(self.problem, total, len(self.spans))

    def pack(self) -> Nested:
        cut = {"order": self.order, "stems": self.stems, "spans": self.spans}
        return cut | {"problem": pack_problem(self.problem), "engine": "generic"}

    @classmethod
    def unpack(cls, packed: Nested) -> "GenericEnumeration":
        return cls(
            unpack_problem(packed["problem"]), packed["order"], packed["stems"], packed["spans"]
        )

    def pack_partial(self, partial: Partial) -> Nested:
        return asdict(partial)

    def unpack_partial(self, packed: Nested) -> Partial:
        return Partial(**{**packed, "top": Top(**packed["top"]), "draws": Top(**packed["draws"])})
