"""What a few drawn models say about every term, from the exact weights of their neighbours.

For a term j, a draw M is cut back to a base S: M − j if it holds j, and else M itself. Given S,
the draw was S + j with a probability that is known exactly, and whose mean over draws is j's
inclusion probability. A *full* model has no room for some term, so it would say nothing of it. It
is cut back by one of its terms, or by none, with equal chances, and all those ways are averaged.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clusterbf.families.gaussian import interpolation
from clusterbf.families.gaussian.additions import Additions, Base, Enlarged
from clusterbf.models import ABSENT, Models
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem

_NUMBERS_AT_ONCE = 1 << 15


class Weighed(NamedTuple):
    """Bases of one draw with each term added: the fits, their nT, and their share of the draw."""

    bases: Models
    fits: Enlarged
    effective: np.ndarray
    share: np.ndarray


def inclusion_from(
    problem: Problem, prior: Prior, model_prior: ModelPrior, drawn: Models
) -> np.ndarray:
    """An unbiased estimate of each term's inclusion probability, from posterior draws."""
    neighbours, total = Neighbours(problem, prior, model_prior), np.zeros(problem.p)
    _, first, counts = np.unique(drawn.places(), return_index=True, return_counts=True)
    for base in neighbours.additions.bases(drawn[first]):
        for weighed in neighbours.around(base):
            total += counts[base.position] * weighed.share.sum(axis=0)
    return total / len(drawn)


def scores_added(
    problem: Problem, prior: Prior, model_prior: ModelPrior, models: Models
) -> np.ndarray:
    """log B + log P of each model with each term added: −∞ if it is in, or not allowed."""
    neighbours, scores = Neighbours(problem, prior, model_prior), np.zeros((len(models), problem.p))
    for base in neighbours.additions.bases(models):
        nothing = np.zeros((0, len(base.columns)))
        given = Models(base.terms[None]), [nothing], neighbours.diluted(base)[:1]
        scores[base.position] = neighbours.added(base, *given)[0]
    return scores


class Neighbours:
    def __init__(self, problem: Problem, prior: Prior, model_prior: ModelPrior) -> None:
        self.problem, self.prior, self.model_prior = problem, prior, model_prior
        self.additions = Additions(problem)
        self._cap = int(np.flatnonzero(np.isfinite(model_prior.by_size))[-1])
        self._by_size = np.append(model_prior.by_size, -np.inf)
        self._limit = problem.space.binding_columns or np.inf
        self._widest = int(problem.widths.max())
        self._effective = np.bincount(problem.owners, problem.regression.effective_sizes)
        needs = problem.space.needs if problem.space.heredity != "none" else ()
        self._children = np.array([term for term, need in enumerate(needs) if need], np.intp)
        self._needs = Models.of([needs[term] for term in self._children])

    def around(self, base: Base) -> Iterator[Weighed]:
        """A term's shares add up to its estimate from this draw."""
        size, width = len(base.terms), len(base.columns)
        lost, rank, q = self.additions.dropped(base)
        lost = [np.zeros((0, width)), *lost]
        rows = np.tile(base.terms, (size + 1, 1))
        np.fill_diagonal(rows[1:], ABSENT)
        models = Models(np.sort(rows, axis=1))
        diluted = self.diluted(base)
        own = self._scores(models, np.append(base.rank, rank), np.append(base.q, q)) + diluted
        staying = own + np.log(self._staying(models.sizes, models.sum(self.problem.widths)))
        full = bool(self._full(size, width))
        count = int(self.passes(size, width))
        step = max(_NUMBERS_AT_ONCE // len(self.additions.cells.owners), 1)
        for start in range(0, count, step):
            part = slice(start, min(start + step, count))
            score, fits, effective = self.added(base, models[part], lost[part], diluted[part])
            share = self._given_base(models[part], score, staying[part])
            bases = np.arange(part.start, part.stop)
            back = share[bases > 0, base.terms[bases[bases > 0] - 1]]
            share *= np.where(full, 1 / (size + 1), bases == 0)[:, None]
            share[bases > 0, base.terms[bases[bases > 0] - 1]] = back
            if count == 1:
                share[0, base.terms] = np.exp(own[0] - np.logaddexp(own[0], staying[1:]))
                self._as_fitted(base, fits, effective, models[:1])
            yield Weighed(models[part], fits, effective, share)

    def passes(self, size: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        """How many of a draw's bases are tried with every term.

        Unless a swap can lead to a full model, only two models lead to each smaller base.
        """
        return np.where(self._full(size, columns - 1 + self._widest), size + 1, 1)

    def diluted(self, base: Base) -> np.ndarray:
        """The log factor of a base that the prior allows, and then without each of its terms."""
        if not (dilution := self.model_prior.dilution):
            return np.zeros(len(base.terms) + 1)
        owners = self.problem.owners[base.columns]
        roots = (base.root[owners == term] for term in base.terms.tolist())
        dropped = [np.linalg.slogdet(root @ root.T)[1] for root in roots] + dilution.own[base.terms]
        whole = -2 * np.linalg.slogdet(base.root)[1] - dilution.own[base.terms].sum()
        return np.asarray(dilution.power * (whole + np.append(0, dropped)))

    def added(
        self, base: Base, models: Models, lost: list[np.ndarray], diluted: np.ndarray
    ) -> tuple[np.ndarray, Enlarged, np.ndarray]:
        """The scores, fits and nT of the models that a term makes of these parts of the base."""
        widths, tilt = self.problem.widths, self.model_prior.tilt
        log_prior = self._by_size.take(models.sizes + 1, mode="clip") + models.sum(tilt)
        columns = models.sum(widths)[:, None] + widths
        allowed = self._may_add(models) & (columns <= self._limit) & (log_prior > -np.inf)[:, None]
        if self.problem.space.exclusive:
            allowed &= ~self.problem.space.barred(models.positions)
        fits = self.additions.enlarged(base, models, lost, allowed)
        effective = (models.sum(self._effective)[:, None] + self._effective) / columns
        if not allowed.any():
            return np.full(allowed.shape, -np.inf), fits, effective
        np.copyto(fits.q, fits.q.flat[allowed.argmax()], where=~allowed)
        score = interpolation.log_bayes_factor(self.prior, fits.rank, fits.q, effective)
        score += log_prior[:, None] + tilt
        if dilution := self.model_prior.dilution:
            allowed &= fits.rank == columns
            score += diluted[:, None] + dilution.power * self._log_pivots(fits) + dilution.tilt
        score[~allowed] = -np.inf
        return score, fits, effective

    def _log_pivots(self, fits: Enlarged) -> np.ndarray:
        """What each term adds to the log determinant, where its columns are independent."""
        cells, logs = self.additions.cells, np.zeros(fits.q.shape)
        for width, terms in cells.alike.items():
            squares = fits.inverse[:, cells.corners[terms, None] + np.arange(width**2)]
            with np.errstate(all="ignore"):
                if width == 1:
                    logs[:, terms] = -np.log(squares[..., 0])
                else:
                    logs[:, terms] = -np.linalg.slogdet(
                        squares.reshape(len(logs), -1, width, width)
                    )[1]
        return np.nan_to_num(logs, posinf=0, neginf=0)

    def _given_base(self, models: Models, score: np.ndarray, staying: np.ndarray) -> np.ndarray:
        """For each term, the probability that a draw which is cut back to a base held it."""
        sizes, widths = models.sizes[:, None] + 1, self.problem.widths
        dropping = self._full(sizes, models.sum(widths)[:, None] + widths) / (sizes + 1)
        if not dropping.any():
            with np.errstate(over="ignore", invalid="ignore"):
                return np.nan_to_num(1 / (1 + np.exp(staying[:, None] - score)), copy=False)
        peak = np.maximum(np.where(dropping > 0, score, -np.inf).max(axis=1), staying)
        peak = np.where(peak > -np.inf, peak, np.where(score > -np.inf, score, np.inf).min(axis=1))
        weight = np.exp(np.minimum(score - peak[:, None], 600))
        others = np.exp(staying - peak) + (weight * dropping).sum(axis=1)
        return np.asarray(weight / np.maximum(weight * (1 - dropping) + others[:, None], 1e-300))

    def _full(self, size: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        capped = (size >= self._cap) & (self._cap < self.problem.p)
        return np.asarray(capped | (columns + self._widest > self._limit))

    def _staying(self, sizes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The chance that a model is its own base."""
        return np.where(self._full(sizes, columns), 1 / (sizes + 1), 1)

    def _scores(self, models: Models, rank: np.ndarray, q: np.ndarray) -> np.ndarray:
        """Of parts of an allowed model."""
        effective = models.sum(self._effective) / np.maximum(models.sum(self.problem.widths), 1)
        score = interpolation.log_bayes_factor(self.prior, rank, q, effective)
        score += self._by_size[models.sizes] + models.sum(self.model_prior.tilt)
        if len(self._children):
            held, unmet, _ = self._heredity(models)
            score[(held[:, self._children] & unmet).any(axis=1)] = -np.inf
        return score

    def _heredity(self, models: Models) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The terms held, and for each with needs: whether they are unmet, and by how many."""
        held, needs = models.flags(self.problem.p), self._needs
        missing = (~held[:, needs.positions] & (needs.positions != ABSENT)).sum(axis=2)
        return held, missing > 0 if self.problem.space.strong else missing == needs.sizes, missing

    def _may_add(self, models: Models) -> np.ndarray:
        """The terms that are out, and with which a model keeps to heredity."""
        if not len(self._children):
            return ~models.flags(self.problem.p)
        held, unmet, missing = self._heredity(models)
        allowed = ~held
        allowed[:, self._children] &= ~unmet
        for row, child in zip(*(held[:, self._children] & unmet).nonzero(), strict=True):
            fixes = not self.problem.space.strong or missing[row, child] == 1
            allowed[row] &= self._needs[child : child + 1].flags(self.problem.p)[0] & fixes
        return allowed

    def _as_fitted(self, base: Base, fits: Enlarged, effective: np.ndarray, model: Models) -> None:
        """Puts the draw's own fit in the places of the terms that it holds."""
        _, a, b, cell = self.additions.cells.within(base.columns[None], self.problem.owners)
        fits.rank[0, base.terms], fits.q[0, base.terms] = base.rank, base.q
        fits.estimate[0, base.columns] = base.estimate
        fits.inverse[0, cell] = (base.root @ base.root.T)[a, b]
        effective[0, base.terms] = model.sum(self._effective) / max(len(base.columns), 1)
