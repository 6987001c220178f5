"""Every allowed model once, in sets that are fitted together.

Terms have *places* in the walking order, with main effects first. A model's parent lacks its last
place, so the parent of an allowed model is allowed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clusterbf.models import ABSENT, Models
from clusterbf.problem.problem import Problem


class Branch(NamedTuple):
    """The models that follow the `stem` with a place from `first` to `last` − 1, and any later.

    It holds the stem too if `own`. It has at most so many `models`.
    """

    stem: tuple[int, ...]
    first: int
    last: int
    own: bool
    models: float


def walking_order(problem: Problem) -> np.ndarray:
    """The terms that matter least come last, where a fit's start has them nearly right."""
    factor = problem.regression.factor
    merit = np.bincount(problem.owners, (factor[:, -1] @ factor[:, :-1]) ** 2).astype(np.float32)
    return np.lexsort((-merit, ~np.isin(np.arange(problem.p), problem.space.mains)))


class Tree:
    def __init__(self, problem: Problem, order: np.ndarray) -> None:
        self.space, self.order, self.p = problem.space, order, problem.p
        # By places left and room: the ways to take some.
        self._ways = np.ones((self.p + 1, self.space.max_size + 1))
        for room in range(1, self.space.max_size + 1):
            self._ways[1:, room] += self._ways[:-1, room - 1].cumsum()
        self._free = self._ways[-1, -1] == self.space.count

    @property
    def root(self) -> Branch:
        return Branch((), 0, self.p, True, self._ways[-1, -1])

    def split(self, branch: Branch, most: float) -> Iterator[Branch]:
        """Into branches of up to about `most` models."""
        stem, own = branch.stem, branch.own
        if branch.models <= 2 * most:
            yield branch
            return
        rows = self._children(np.array([stem], np.int64), np.array([branch.first]), self.p)[1]
        places, mains = rows[:, -1], len(self.space.mains)
        later = np.where(places < mains, self.p - 1 - places, np.arange(len(places))[::-1])
        counts = self._ways[later, self.space.max_size - len(stem) - 1][places < branch.last]
        large = counts > 2 * most
        before = np.where(large, 0, counts).cumsum() // most
        edges = np.flatnonzero((np.diff(before) > 0) | large[1:] | large[:-1]) + 1
        for some in np.split(np.arange(len(counts)), edges)[: len(counts)]:
            first, last = int(places[some[0]]), int(places[some[-1]]) + 1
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
        """The first three fields of the kernel's `Listed`. The stem comes first, own or not.

        A model starts from its parent, plus what its last term added to its grandparent.
        """
        level, first, last = (
            np.array([branch.stem], np.int64),
            np.array([branch.first]),
            branch.last,
        )
        levels, starts, done = [level], [np.full((1, 3), -1)], 0
        keys = np.full(1, -1)
        while len((children := self._children(level, first, last))[0]):
            parent, rows = children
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

    def _children(
        self, level: np.ndarray, first: np.ndarray, last: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each one's parent among the models of `level`, and its places."""
        counts = np.maximum(last - first, 0) * (level.shape[1] < self.space.max_size)
        parent = np.repeat(np.arange(len(level)), counts)
        place = np.arange(len(parent)) + (first - (counts.cumsum() - counts))[parent]
        rows = np.column_stack([level[parent], place])
        if self._free or not len(rows):
            return parent, rows
        allowed = self.space.allows(Models(np.sort(self.order[rows], axis=1)))
        return parent[allowed], rows[allowed]


def _depth_first(parents: list[np.ndarray]) -> np.ndarray:
    """The turns, from each level's parents. Later children go first, so uncles precede nephews."""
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
