"""The plan of a generic enumeration, whose chunks are branches of the prefix tree."""

import math
from dataclasses import dataclass

import numpy as np

from clusterbf.engines.common.plan import EnumerationPlan, chunk_seconds
from clusterbf.engines.generic.tree import Branch, PrefixTree, term_order
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.problem.problem import Problem

SAMPLE_SIZE = 2**14
"""The models that are sampled without replacement, for the coefficients."""
_MAX_CHUNKS = 2**15
_DILUTE = 5e-6
"""Nominal seconds on one core, for a model's dilution factor."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GenericPlan(EnumerationPlan):
    """Chunk i is the Branch with row i of `stems`, and its other fields in row i of `spans`."""

    order: np.ndarray
    stems: Models
    spans: np.ndarray

    with_replacement = False

    @property
    def cut(self) -> tuple[np.ndarray, ...]:
        return self.order, self.stems.positions, self.spans[:, :3]

    def branch(self, chunk: int) -> Branch:
        (stem,), (first, last, own, count) = self.stems[chunk : chunk + 1], self.spans[chunk]
        return Branch(stem, int(first), int(last), bool(own), count)


def make_plan(problem: Problem, chunk_bits: int | None = None) -> GenericPlan:
    count, seconds = problem.space.count, nominal_seconds(problem)
    most = max(count * chunk_seconds(seconds) / seconds, count / _MAX_CHUNKS, 1)
    tree = PrefixTree(problem, term_order(problem))
    branches = list(tree.split(tree.root, most if chunk_bits is None else 2**chunk_bits))
    stems = Models.of([branch.stem for branch in branches])
    spans = np.array([branch[1:] for branch in branches], float)
    counts = spans[:, -1]
    mean_sizes = np.minimum(stems.sizes + np.log2(counts) / 2, problem.space.max_size)
    return GenericPlan(
        problem=problem,
        draws=SAMPLE_SIZE + 1,
        log_mass_bound=np.full(len(problem.pairs), -np.inf),
        work=counts * _model_seconds(problem, mean_sizes),
        order=tree.order,
        stems=stems,
        spans=spans,
    )


def nominal_seconds(problem: Problem) -> float:
    """The cost on one core of fitting every model."""
    logs = problem.space.log_counts
    if logs.max() > math.log(1e290):
        return math.inf
    return float(np.exp(logs) @ _model_seconds(problem, np.arange(len(logs))))


def _model_seconds(problem: Problem, sizes: np.ndarray) -> np.ndarray:
    """The cost of fitting a model of each size under every prior."""
    each = marginal_likelihood_of(problem).fit_seconds(sizes * problem.widths.mean())
    return each * len(problem.priors) + _DILUTE * bool(problem.dilution)
