"""Fits the models of some chunks, and adds them up.

Each model also has one arrival, at an exponential time whose rate is its weight. The earliest are a
sample without replacement, in which the heaviest models are sure to be.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from clusterbf.engines.capped.partial import Partial, empty, merge
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.partial import Top, relative
from clusterbf.engines.generic.branches import Branch, Tree
from clusterbf.engines.generic.job import ARRIVALS
from clusterbf.families.registry import (
    marginal_likelihood_of,
)
from clusterbf.models import ABSENT, Models
from clusterbf.problem.problem import Problem

_AT_ONCE, _PARTS_AT_ONCE = 4096, 16


class Walker:
    """Any number of threads may share one."""

    def __init__(
        self, problem: Problem, order: np.ndarray, branch: Callable[[int], Branch]
    ) -> None:
        self.problem, self.branch, self.channels = problem, branch, channels_of(problem)
        self.tree, self.marginal = Tree(problem, order), marginal_likelihood_of(problem)
        self.empty = empty(problem, len(self.channels.priors))

    def walk(self, chunks: Sequence[int], floors: np.ndarray, stop: np.ndarray) -> Partial | None:
        """`floors` has a row for the top K, and a row for the arrivals."""
        parts = [self.empty]
        for chunk in chunks:
            rng = np.random.default_rng(chunk)
            for branch in self.tree.split(self.branch(chunk), _AT_ONCE):
                terms, starts, turns = self.tree.listed(branch)
                fits = {
                    prior.name: self.marginal.fit_related(prior, terms, starts, turns, stop)
                    for prior in self.problem.priors
                }
                if stop[0]:
                    return None
                own = slice(not branch.own, None)
                rank = fits[self.problem.priors[0].name].rank[own]
                log_b = np.array([fits[p.name].log_bayes_factor[own] for p in self.channels.priors])
                models = Models(np.sort(terms[own], axis=1))
                parts.append(self._added_up(models, log_b, rank, floors, rng))
                if len(parts) > _PARTS_AT_ONCE:
                    parts = [merge(self.problem, parts, ARRIVALS)]
        return merge(self.problem, parts, ARRIVALS)

    def _added_up(
        self,
        models: Models,
        log_b: np.ndarray,
        rank: np.ndarray,
        floors: np.ndarray,
        rng: np.random.Generator,
    ) -> Partial:
        """The models come in order of size."""
        problem, sizes, (channels, shelves) = self.problem, models.sizes, self.empty.total.shape
        logs = log_b + [
            models.sum(tilt) if tilt.any() else 0 * sizes for tilt in self.channels.tilts
        ]
        scale, (present, firsts) = self.empty.scale.copy(), np.unique(sizes, return_index=True)
        if len(models):
            scale[:, present] = np.maximum.reduceat(logs, firsts, axis=1)
        weights = relative(logs, scale[:, sizes])
        terms = np.flatnonzero(np.bincount(models.positions.ravel() + 1)[1:])
        column = np.full(problem.p + 1, len(terms))
        column[terms] = np.arange(len(terms))
        cells = (sizes[:, None] * (len(terms) + 1) + column[models.positions]).ravel()
        width = models.positions.shape[1]
        inclusion = [
            np.bincount(cells, each.repeat(width), shelves * (len(terms) + 1)) for each in weights
        ]
        by_size = np.array([other.by_size for _, other in problem.pairs])
        scores = logs[self.channels.of_pair] + by_size[:, sizes]

        def above(scores: np.ndarray, floor: np.ndarray) -> Top:
            pair, row = ((scores >= floor[:, None]) & (scores > -np.inf)).nonzero()
            rows = np.full((len(row), shelves - 1), ABSENT, np.int32)
            rows[:, shelves - 1 - width :] = models.positions[row]
            own = log_b[self.channels.of_pair[pair], row]
            return Top(pair, rows, scores[pair, row], own, np.full(len(row), np.nan), rank[row])

        return replace(
            self.empty,
            walked=np.bincount(sizes, minlength=shelves),
            scale=scale,
            total=np.array([np.bincount(sizes, each, shelves) for each in weights]),
            inclusion=np.reshape(inclusion, (channels, shelves, -1))[..., :-1],
            terms=terms,
            top=above(scores, floors[0]),
            draws=above(scores - np.log(rng.exponential(size=len(models))), floors[1]),
        )
