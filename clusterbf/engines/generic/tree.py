"""The prefix tree of the allowed models, cut into branches whose models are fitted together.

`priors.listing` describes the tree. An iterative fit of a model is warm-started from its
relatives in it: with θ the estimates, from θ(parent) + θ(uncle) − θ(grandparent), where the uncle
is the grandparent with the model's own last term.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clusterbf.models import ABSENT
from clusterbf.priors.listing import children
from clusterbf.problem.problem import Problem


class Branch(NamedTuple):
    """The models that follow the `stem` with an index from `first` to `last` − 1, and any later.

    It holds the stem itself too if `own`. `models` is an upper bound on their number.
    """

    stem: tuple[int, ...]
    first: int
    last: int
    own: bool
    models: float


def term_order(problem: Problem) -> np.ndarray:
    """Main effects first, then by falling correlation with the response.

    The terms that matter least come last, where a warm start has them nearly right.
    """
    factor = problem.regression.factor
    merit = np.bincount(problem.owners, (factor[:, -1] @ factor[:, :-1]) ** 2).astype(np.float32)
    return np.lexsort((-merit, ~np.isin(np.arange(problem.p), problem.space.mains)))


class PrefixTree:
    """The tree of a problem's models, with its terms in the given order."""

    def __init__(self, problem: Problem, order: np.ndarray) -> None:
        self.space, self.order, self.p = problem.space, order, problem.p
        # At [i, j], the number of ways to take up to j of i terms.
        self._ways = np.ones((self.p + 1, self.space.max_size + 1))
        for room in range(1, self.space.max_size + 1):
            self._ways[1:, room] += self._ways[:-1, room - 1].cumsum()

    @property
    def root(self) -> Branch:
        """The branch of all models."""
        return Branch((), 0, self.p, True, self._ways[-1, -1])

    def split(self, branch: Branch, most: float) -> Iterator[Branch]:
        """Cuts a branch into branches of up to about `most` models."""
        stem, own = branch.stem, branch.own
        if branch.models <= 2 * most:
            yield branch
            return
        parents, starts = np.array([stem], np.int64), np.array([branch.first])
        rows = children(self.space, self.order, parents, starts, self.p)[1]
        indices, mains = rows[:, -1], len(self.space.mains)
        later = np.where(indices < mains, self.p - 1 - indices, np.arange(len(indices))[::-1])
        counts = self._ways[later, self.space.max_size - len(stem) - 1][indices < branch.last]
        large = counts > 2 * most
        before = np.where(large, 0, counts).cumsum() // most
        edges = np.flatnonzero((np.diff(before) > 0) | large[1:] | large[:-1]) + 1
        for some in np.split(np.arange(len(counts)), edges)[: len(counts)]:
            first, last = int(indices[some[0]]), int(indices[some[-1]]) + 1
            if large[some[0]]:
                yield from self.split(
                    Branch((*stem, first), last, self.p, True, counts[some[0]]), most
                )
            else:
                yield Branch(stem, first, last, own, counts[some].sum() + own)
                own = False
        if own:
            yield Branch(stem, 0, 0, True, 1)

    def listed(self, branch: Branch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `terms`, `starts` and `turns` that `MarginalLikelihood.fit_related` takes.

        The models come in order of size, and the stem is the first, own or not.
        """
        level = np.array([branch.stem], np.int64)
        first, last = np.array([branch.first]), branch.last
        levels, starts, done = [level], [np.full((1, 3), -1)], 0
        keys = np.full(1, -1)
        while len((grown := children(self.space, self.order, level, first, last))[0]):
            parent, rows = grown
            grandparent = starts[-1][parent, 0]
            wanted = grandparent * self.p + rows[:, -1]
            uncle = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            found = (grandparent >= 0) & (keys[uncle] == wanted)
            starts.append(
                np.column_stack([done + parent, np.where(found, done + uncle, -1), grandparent])
            )
            keys, done = (done + parent) * self.p + rows[:, -1], done + len(level)
            level, first, last = rows, rows[:, -1] + 1, self.p
            levels.append(level)
        terms = np.full((done + len(level), max(level.shape[1], 1)), ABSENT)
        for end, each in zip(np.cumsum([len(each) for each in levels]), levels, strict=True):
            terms[end - len(each) : end, terms.shape[1] - each.shape[1] :] = self.order[each]
        return terms, np.concatenate(starts), _depth_first([each[:, 0] for each in starts])


def _depth_first(parents: list[np.ndarray]) -> np.ndarray:
    """The nodes in depth-first order, from each level's parents.

    Later children go first, so that a model's uncle is fitted before it.
    """
    ends = np.cumsum([len(each) for each in parents])
    levels = [(slice(end - len(each), end), each) for end, each in zip(ends, parents, strict=True)]
    below, turn = np.ones(ends[-1], np.int64), np.zeros(ends[-1], np.int64)
    for level, parent in levels[:0:-1]:
        np.add.at(below, parent, below[level])
    for level, parent in levels[1:]:
        so_far = below[level].cumsum()
        turn[level] = (
            turn[parent] + 1 + so_far[np.searchsorted(parent, parent, "right") - 1] - so_far
        )
    turns = np.empty_like(turn)
    turns[turn] = np.arange(len(turn))
    return turns
