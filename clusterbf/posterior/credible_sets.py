"""Credible sets: disjoint groups of correlated terms, each likely to hold one that is in the model.

They are built by greedy set cover. A set starts at the most probable free term, and adds the
eligible term with the largest gain until its probability reaches the level. A term is eligible if
it correlates enough with every member. By the chain rule, the probability is the sum of the gains

    P(j is in, and no earlier member is) = P(j is in) · P(no earlier member is in | j is in).

The first factor is the run's inclusion probability. Only the second comes from the sample of
models, and it is near 1 among terms that replace one another. Exact copies of members join last.

Two terms' correlation is |r| once the fixed columns are projected out. For terms of v and w
columns it is (Σρ²/√(vw))^½ over their canonical correlations ρ, which is 1 only for the same span.
That is the root of Yanai's generalised coefficient of determination.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clusterbf.errors import InputError
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.model_sets import indicators
from clusterbf.posterior.sample import ModelSample
from clusterbf.problem.least_squares import available_terms

LEVEL, MIN_CORRELATION = 0.95, 0.5
MAX_CANDIDATES = 2000
"""Sets are sought among so many of the most probable terms."""
ENUMERATION_SECONDS = 0.3
_COPY_CORRELATION = 1 - 1e-9
_BLOCK = 64
"""The correlations of so many terms are computed at a time."""
_DIGITS = 12
"""Gains that agree to so many decimals are tied, so that rounding never picks among copies."""
_PURPOSE = "Credible sets"


class CredibleSet(NamedTuple):
    """The terms' positions, most probable first; P(any is in); and the least pairwise |r|."""

    terms: tuple[int, ...]
    probability: float
    min_correlation: float


class SetSearch:
    """The search in one posterior. Its arrays go by candidate, the most probable first."""

    def __init__(self, view: ModelPosterior) -> None:
        ranked = view.most_probable(view.problem.p)
        self.view, self.terms = view, ranked[available_terms(view.problem)[ranked]][:MAX_CANDIDATES]
        self.inclusion = view.posterior.inclusion[self.terms]
        self._blocks: dict[int, np.ndarray] = {}
        self._tried = np.zeros(len(self.terms), bool)

    def sets(
        self, level: float = LEVEL, min_correlation: float = MIN_CORRELATION
    ) -> list[CredibleSet]:
        """Raises an InputError if that takes a sample of models, and the result has none."""
        free, found = np.ones(len(self.terms), bool), []
        for first in range(len(free)):
            if self.inclusion @ free < level:
                break
            if not free[first]:
                continue
            free[first] = False
            members, probability = self._cover(first, free, level, min_correlation)
            if probability >= level:
                free[members] = False
                least = min(self._correlations(j)[members].min() for j in members)
                terms = tuple(self.terms[sorted(members)].tolist())
                found.append(CredibleSet(terms, min(probability, 1.0), float(least)))
        return found

    @property
    def tried(self) -> np.ndarray:
        """The terms that any search so far has put in a set. Without the others it is the same."""
        return np.asarray(self.terms[self._tried])

    def _cover(
        self, first: int, free: np.ndarray, level: float, min_correlation: float
    ) -> tuple[list[int], float]:
        """The set that grows from `first`, and its probability. It gives up below the level."""
        members, probability = [first], float(self.inclusion[first])
        min_correlation = min(min_correlation, _COPY_CORRELATION)
        eligible = free & (self._correlations(first) >= min_correlation)
        if probability + self.inclusion @ eligible < level:
            return members, probability
        copies = free & (self._correlations(first) >= _COPY_CORRELATION)
        while probability < level or copies.any():
            gains = self._gains(members) * (eligible if probability < level else copies)
            if probability + gains.sum() < level:
                break
            pool = np.flatnonzero(eligible if probability < level else copies)
            members.append(best := int(pool[gains[pool].round(_DIGITS).argmax()]))
            probability += float(gains[best])
            eligible &= self._correlations(best) >= min_correlation
            copies |= free & (self._correlations(best) >= _COPY_CORRELATION)
            eligible[members] = copies[members] = False
        self._tried[members] = True
        return members, probability

    def _gains(self, members: list[int]) -> np.ndarray:
        """P(a candidate is in, and no member is). It is 0 for one that no sampled model holds."""
        weights, holds, sampled = self._sample
        uncovered = holds @ np.bincount(members, minlength=len(self.terms)) == 0
        return np.asarray(self.inclusion * ((weights * uncovered) @ holds) / sampled)

    @cached_property
    def _sample(self) -> tuple[np.ndarray, csr_array, np.ndarray]:
        """The models' weights, their (models, candidates) indicators, and each term's weight."""
        sample = _sample_of(self.view)
        holds = indicators(sample.models, self.view.problem.p)[:, self.terms].astype(float)
        return sample.weights, holds, np.maximum(sample.weights @ holds, 1e-300)

    def _correlations(self, candidate: int) -> np.ndarray:
        """With every candidate. Any shrinkage of an LD matrix is undone."""
        block, row = divmod(candidate, _BLOCK)
        if block not in self._blocks:
            (basis, starts), first = self._bases, block * _BLOCK
            own, widths = starts[first : first + _BLOCK + 1], np.diff(starts)
            squares = (basis[own[0] : own[-1]] @ basis.T) ** 2
            if len(basis) > len(widths):
                squares = np.add.reduceat(squares, own[:-1] - own[0], axis=0)
                squares = np.add.reduceat(squares, starts[:-1], axis=1)
                squares /= np.sqrt(np.outer(np.diff(own), widths))
            sizes = np.sqrt(squares) / (1 - self.view.problem.likelihood.ld_shrinkage)
            self._blocks[block] = np.where(sizes < _COPY_CORRELATION, sizes, 1.0)
        return np.asarray(self._blocks[block][row])

    @cached_property
    def _bases(self) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's orthonormal basis, as rows of one matrix, and where each starts."""
        problem = self.view.problem
        columns = problem.likelihood.of_rows(problem.regression).factor.T
        edges = np.append(0, problem.widths.cumsum())
        bases = [_orthonormal(columns[edges[j] : edges[j + 1]]) for j in self.terms.tolist()]
        return np.vstack(bases), np.cumsum([0, *map(len, bases)])


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """A basis of the span of some rows of unit length."""
    if len(rows) == 1:
        return rows
    _, values, basis = np.linalg.svd(rows, full_matrices=False)
    return np.asarray(basis[values > 1e-8 * values[0]])


def _sample_of(view: ModelPosterior) -> ModelSample:
    """All the models if they are quick to fit, and else the run's own. It never costs a pass."""
    exact = view.problem.likelihood.least_squares and not view.sampled
    if exact and view.can_enumerate(ENUMERATION_SECONDS):
        return view.all_models()
    if view.keeps_sample:
        return view.kept_sample(_PURPOSE)
    if not len(draws := view.own_draws(_PURPOSE)):
        raise InputError(f"{_PURPOSE} need drawn models, and this result kept none. Run it again.")
    return view.sample_of(draws, calibrated=False)
