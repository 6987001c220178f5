"""Rao-Blackwellisation: what a few posterior draws say of every term, through their neighbours.

For a term j, a draw γ is cut back to a *base* S: γ − j if it holds j, and otherwise γ itself.
Given S, the draw was S + j with the probability

    π(S + j) / (π(S + j) + π(S)),

which needs only two scores. Its mean over the draws is an unbiased estimate of j's inclusion
probability, and far more precise than j's frequency.

A *full* model has no room for some term, under the size cap or the limit on columns, so it would
say nothing of that term. A full model of k terms is cut back by one of them, or by none, with the
probability 1/(k + 1) each, and all those bases are averaged. Then j is swapped in, and the
denominator above also has the other full models that lead to S.

A family supplies the scores of the neighbours, by a subclass of `Neighbours`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clusterbf.models import ABSENT, Models
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.model_sets import distinct, edited


class Drops(NamedTuple):
    """By entry: a base, a term of it, and the score of the base without that term."""

    base: np.ndarray
    term: np.ndarray
    score: np.ndarray


@dataclass(frozen=True, eq=False)
class Flips:
    """m base models, each with every term added or dropped. An impossible model scores −∞.

    positions  (m) where each base stands among the models that were asked for
    score      (m) the bases' own scores
    added      (m, terms) the scores with each term added; −∞ for a term that is in
    drops      the scores with each term dropped, unless they were not asked for
    fits       whatever the family needs for the moments of those models
    """

    positions: np.ndarray
    bases: Models
    score: np.ndarray
    added: np.ndarray
    drops: Drops
    fits: Any = None


class Neighbourhood(NamedTuple):
    """Bases of some draws. Over a draw's bases, a term's `share`s add up to its estimate.

    draw   (m) the position of the draw that each base comes from
    share  (m, p) the weight of the model that is the base with each term in
    """

    draw: np.ndarray
    flips: Flips
    share: np.ndarray


FlippedMoments = Callable[[Flips, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From flips, and by entry a base and a coefficient, to its mean and variance with its term in."""


class Neighbours(ABC):
    """The models that are one term away from given ones, under one pair of priors."""

    def __init__(self, fitter: ModelFitter) -> None:
        self.fitter, self.problem, self.cap = fitter, fitter.problem, fitter.size_cap
        self.column_limit = self.problem.space.binding_columns or np.inf
        self._widest = int(self.problem.widths.max())

    @abstractmethod
    def flips(self, models: Models, drops: bool = True) -> Iterator[Flips]:
        """The models as bases, in batches of any order."""

    @abstractmethod
    def flops(self, draws: Models) -> float:
        """The nominal cost of `around` for one of these draws, in flops of a matrix product."""

    def swaps(self, draws: Models) -> Iterator[tuple[int, Flips]]:
        """The flips of each draw's `cut_back` bases, without drops, and that draw's position."""
        for draw in range(len(draws)):
            yield from ((draw, f) for f in self.flips(cut_back(draws[draw : draw + 1]), False))

    def moments(self, vectors: csr_array, terms: np.ndarray) -> FlippedMoments:
        """For the coefficients vectors @ β, of which the i-th belongs to `terms[i]` alone."""

        def refit(flips: Flips, base: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            models, which = distinct(edited(flips.bases[base], terms[row], terms[row]))
            return self.fitter.moments(models).along(vectors, which, row)

        return refit

    def inclusion(self, draws: Models) -> np.ndarray:
        """(p) the Rao-Blackwellised estimates of the inclusion probabilities."""
        models, which = distinct(draws)
        weights = np.bincount(which) / len(draws)
        parts = (weights[draw] @ share for draw, _, share in self.around(models))
        return sum(parts, np.zeros(self.problem.p))

    def around(self, draws: Models) -> Iterator[Neighbourhood]:
        swapping = self.base_counts(draws) > 1
        plain = np.flatnonzero(~swapping)
        for flips in self.flips(draws[plain]):
            share, (base, term, dropped) = self._given_base(flips), flips.drops
            share[base, term] = np.exp(flips.score[base] - np.logaddexp(flips.score[base], dropped))
            yield Neighbourhood(plain[flips.positions], flips, share)
        swapped, draws = np.flatnonzero(swapping), draws[swapping]
        full = self._is_full(draws.sizes, draws.sum(self.problem.widths))
        for draw, flips in self.swaps(draws):
            terms, cut = draws[draw : draw + 1].terms, np.flatnonzero(flips.positions)
            # For a term that the draw holds, the base is always the draw without that term.
            share, restoring = self._given_base(flips), (cut, terms[flips.positions[cut] - 1])
            restored = share[restoring]
            share *= np.where(full[draw], 1 / (len(terms) + 1), flips.positions == 0)[:, None]
            share[restoring] = restored
            yield Neighbourhood(np.full(len(share), swapped[draw]), flips, share)

    def base_counts(self, draws: Models) -> np.ndarray:
        """How many bases of each draw take every term: k + 1 if a swap can give a full model."""
        widest_swap = draws.sum(self.problem.widths) - 1 + self._widest
        return np.where(self._is_full(draws.sizes, widest_swap), draws.sizes + 1, 1)

    def _is_full(self, size: np.ndarray, columns: np.ndarray) -> np.ndarray:
        capped = (size >= self.cap) & (self.cap < self.problem.p)
        return np.asarray(capped | (columns + self._widest > self.column_limit))

    def _given_base(self, flips: Flips) -> np.ndarray:
        """(m, p): the probability that a draw which is cut back to a base had a term added."""
        widths, added = self.problem.widths, flips.added
        sizes, columns = flips.bases.sizes[:, None], flips.bases.sum(widths)[:, None]
        uncut = flips.score[:, None] - np.log1p(sizes * self._is_full(sizes, columns))
        if not self._is_full(sizes + 1, columns + self._widest).any():
            with np.errstate(over="ignore", invalid="ignore"):
                return np.nan_to_num(1 / (1 + np.exp(uncut - added)), copy=False)
        cutting = self._is_full(sizes + 1, columns + widths) / (sizes + 2)
        peak = np.maximum(np.where(cutting > 0, added, -np.inf).max(axis=1, keepdims=True), uncut)
        least = np.where(added > -np.inf, added, np.inf).min(axis=1, keepdims=True)
        peak = np.where(peak > -np.inf, peak, least)
        weight = np.exp(np.minimum(added - peak, 600))
        others = np.exp(uncut - peak) + (weight * cutting).sum(axis=1, keepdims=True)
        return np.asarray(weight / np.maximum(weight * (1 - cutting) + others, 1e-300))


def cut_back(model: Models) -> Models:
    """One model, and then that model without each of its terms in turn."""
    dropped = np.append(ABSENT, model.terms)
    return edited(model[np.zeros(len(dropped), int)], dropped)
