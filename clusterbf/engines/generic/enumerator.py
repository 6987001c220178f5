"""Sums a chunk by asking the family for each model's Bayes factor.

Each model also gets one arrival in the exponential race, so the earliest are a sample without
replacement. The random numbers are seeded by the chunk.
"""

from dataclasses import replace

import numpy as np

from clusterbf.engines.common.enumerator import Enumerator, Hint
from clusterbf.engines.common.partial import PartialSums, ScoredModels, empty, merge, relative
from clusterbf.engines.generic.plan import GenericPlan
from clusterbf.engines.generic.tree import PrefixTree
from clusterbf.families.marginal import Evidence
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import ABSENT, Models

_MODELS_AT_ONCE, _PARTS_AT_ONCE = 4096, 16


class GenericEnumerator(Enumerator[GenericPlan]):
    def __init__(self, plan: GenericPlan) -> None:
        super().__init__(plan)
        self.tree = PrefixTree(plan.problem, plan.order)
        self.marginal = marginal_likelihood_of(plan.problem)

    def sum_chunk(self, chunk: int, hint: Hint, stop: np.ndarray) -> PartialSums | None:
        plan, rng, parts = self.plan, np.random.default_rng(chunk), []
        for branch in self.tree.split(plan.branch(chunk), _MODELS_AT_ONCE):
            terms, starts, turns = self.tree.listed(branch)
            by_prior = {
                prior.name: self.marginal.fit_for_sums(prior, terms, starts, turns, stop)
                for prior in plan.problem.priors
            }
            if stop[0]:
                return None
            own = slice(not branch.own, None)
            flat = Evidence(*np.zeros((3, len(terms))))  # For the channels of a dilution's total.
            by_channel = np.array([by_prior.get(each.name, flat) for each in plan.channels.priors])
            fits = Evidence(*by_channel[..., own].swapaxes(0, 1))
            parts.append(self._sum_models(Models(np.sort(terms[own], axis=1)), fits, hint, rng))
            if len(parts) > _PARTS_AT_ONCE:
                parts = [merge(plan, parts)]
        return merge(plan, parts)

    def _sum_models(
        self, models: Models, fits: Evidence, hint: Hint, rng: np.random.Generator
    ) -> PartialSums:
        """The models come in order of size, and the fields of `fits` are (channels, models)."""
        part, sizes, (_, log_odds, of_pair) = empty(self.plan), models.sizes, self.plan.channels
        channels, size_count = part.total.shape
        logs = fits.log_bayes_factor + [
            models.sum(odds) if odds.any() else 0 * sizes for odds in log_odds
        ]
        if dilution := self.plan.problem.dilution:
            logs += dilution.log_factor(models)
        if len(models):
            present, firsts = np.unique(sizes, return_index=True)
            part.scale[:, present] = np.maximum.reduceat(logs, firsts, axis=1)
        weights = relative(logs, part.scale[:, sizes])

        # A cell for each size and term that is met, and a last one in each size for ABSENT.
        terms = np.flatnonzero(np.bincount(models.positions.ravel() + 1)[1:])
        column = np.full(self.plan.problem.p + 1, len(terms))
        column[terms] = np.arange(len(terms))
        cells = (sizes[:, None] * (len(terms) + 1) + column[models.positions]).ravel()
        width = models.positions.shape[1]
        inclusion = [
            np.bincount(cells, each.repeat(width), size_count * (len(terms) + 1))
            for each in weights
        ]

        def above(scores: np.ndarray, threshold: np.ndarray) -> ScoredModels:
            pair, row = ((scores >= threshold[:, None]) & (scores > -np.inf)).nonzero()
            padded = np.full((len(row), size_count - 1), ABSENT, np.int32)
            padded[:, size_count - 1 - width :] = models.positions[row]
            log_b, q, rank = (each[of_pair[pair], row] for each in fits)
            return ScoredModels(pair, padded, scores[pair, row], log_b, q, rank.astype(np.int64))

        scores = logs[of_pair] + self.by_size[:, sizes]
        return replace(
            part,
            evaluated=np.bincount(sizes, minlength=size_count),
            total=np.array([np.bincount(sizes, each, size_count) for each in weights]),
            inclusion=np.reshape(inclusion, (channels, size_count, -1))[..., :-1],
            terms=terms,
            top=above(scores, hint.top),
            draws=above(scores - np.log(rng.exponential(size=len(models))), hint.draws),
        )
