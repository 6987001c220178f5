"""Screening: in an enumeration, models of next to no weight keep an approximate Bayes factor.

Each model first gets the log B of a quadratic expansion of ℓ about a good model's estimate, which
takes no pass over the rows (`kernel.glm.quadratic`). It is fitted unless that is below a threshold
for its size, which a pilot sets before any model is summed:

1. A beam search finds good models of each size s. Their weight Z is a lower bound on that of all
   the N models of the size, so those below εZ/N hold at most the share ε of it together. That
   keeps every size accurate, and so any other prior on the size. The threshold is also below the
   top K of the search, so that every model in a result's list is fitted.
2. The best few and some random ones of each size are fitted. The best give the size an offset.
   With d a model's deficit in log B from its size's best, and d̂ that by the expansion, all give the
   slope λ = min(1, min (d + 1)/d̂). Thresholds go 1/λ times as far down. So where ℓ is far from
   quadratic, as near separation, nearly every model is fitted. This is an empirical calibration,
   and not a bound.

Whether a model is screened depends on the problem alone, and not on the chunks.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from clusterbf.families.glm.fitting.fitter import Fitter
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.glm import quadratic
from clusterbf.models import Models
from clusterbf.posterior.model_sets import distinct
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem

MIN_MODELS = 2**12
"""With no more, the pilot would cost about as much as it saves."""
SCREENED_SHARE, SCREENED_SHARE_OF_ONE_FIT = 0.03, 1e-7
"""ε: where g is integrated out, to 0.005; and under `bic` or a fixed g. The share that is really
screened is some tens of times less, as most of those models lie far below the threshold."""
_LEAST_BEAM_WIDTH, _BEST_FITTED, _RANDOM_FITTED = 32, 3, 6
_SLACK = 1.0
"""The error in log B that the slope needn't explain."""


class _QuadraticBayesFactors:
    """Of the expansion about one model. Under `bic`, M = S and P = S/n."""

    def __init__(self, fitter: Fitter, prior: Prior, about: Models) -> None:
        problem, (constant, score, information, g) = fitter.problem, fitter.expansion(prior, about)
        factor = problem.regression.factor[:, :-1]
        null = factor.T @ factor
        if prior.form == "bic":
            matrices = information, information / prior.n
        else:
            precision = null / max(g or prior.n, 1)
            matrices = information + precision, precision
        self._given = *matrices, score, np.append(0, problem.widths.cumsum())
        self._constant, self._room = constant, len(problem.columns) + 1

    def __call__(self, terms: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
        room, found = self._room, np.empty(len(terms))
        memory = np.full(room, -1), np.empty((room, room)), np.empty((room, room)), np.empty(room)
        record = quadratic.Quadratic._make([*self._given, *memory, np.full(room, self._constant)])
        order = np.arange(len(terms)) if order is None else order
        terms = np.ascontiguousarray(terms, np.int64)
        load_kernel(quadratic).approximate(record, terms, order, found)
        return found


class Screen:
    """For one prior on the coefficients, and all the problem's model priors."""

    def __init__(self, fitter: Fitter, prior: Prior) -> None:
        self._problem = problem = fitter.problem
        at_null = _QuadraticBayesFactors(fitter, prior, Models.of([[]]))
        path = Models.joined([level[:1] for level, _ in _beam_search(problem, at_null, 1)])
        score = fitter.fit(prior, path.positions).log_bayes_factor
        best = (score + problem.model_priors[0].log_probability(path)).argmax()
        self._log_b = _QuadraticBayesFactors(fitter, prior, path[best : best + 1])

        width = max(_LEAST_BEAM_WIDTH, 3 * problem.top // (2 * problem.p))
        levels, logs = zip(*_beam_search(problem, self._log_b, width), strict=True)
        self._offset, slope = self._calibration(fitter, prior, levels)
        logs = tuple(each + offset for each, offset in zip(logs, self._offset, strict=False))
        exact = prior.form in ("bic", "fixed")
        share = math.log(SCREENED_SHARE_OF_ONE_FIT if exact else SCREENED_SHARE)
        self._thresholds = np.full((len(problem.model_priors), len(self._offset)), -np.inf)
        for thresholds, model_prior in zip(self._thresholds, problem.model_priors, strict=True):
            weights = [b + model_prior.log_weight(m) for m, b in zip(levels, logs, strict=True)]
            sizes = slice(len(weights))
            peak = np.array([each.max() for each in weights])
            wanted = _lightest_fitted(problem, weights, model_prior.by_size[sizes], share)
            with np.errstate(all="ignore"):
                lowered = peak - (peak - wanted) / slope[sizes]
            thresholds[sizes] = np.where(np.isnan(lowered), -np.inf, lowered)

    def _calibration(
        self, fitter: Fitter, prior: Prior, levels: tuple[Models, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """By size, the offset and the slope λ, which is the least of that size and larger ones."""
        problem, rng = self._problem, np.random.default_rng(0)
        random = _beam_search(problem, lambda terms: rng.random(len(terms)), _RANDOM_FITTED)
        best = Models.joined([each[:_BEST_FITTED] for each in levels])
        models = Models.joined([best, *(each[:_RANDOM_FITTED] for each, _ in random)])
        exact = fitter.fit(prior, models.positions).log_bayes_factor
        rough, sizes = self._log_b(models.positions), models.sizes
        known = np.isfinite(rough)
        offset, peak = np.full((2, problem.space.max_size + 1), [[np.inf], [-np.inf]])
        of_best = known & (np.arange(len(models)) < len(best))
        np.minimum.at(offset, sizes[of_best], (exact - rough)[of_best])
        np.maximum.at(peak, sizes[of_best], exact[of_best])
        offset[np.isinf(offset)] = np.nan
        predicted, deficit = peak[sizes] - rough - offset[sizes], peak[sizes] - exact
        below, slope = predicted > _SLACK, np.ones(len(peak))
        np.minimum.at(slope, sizes[below], (deficit + _SLACK)[below] / predicted[below])
        return offset, np.minimum.accumulate(slope[::-1])[::-1].clip(0)

    def approximate(self, terms: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
        """The approximate log B of each model that is screened, and NaN for the others."""
        models = Models(terms)
        sizes = models.sizes
        log_b = self._log_b(terms, order) + self._offset[sizes]
        for thresholds, model_prior in zip(
            self._thresholds, self._problem.model_priors, strict=True
        ):
            log_b[~(log_b + model_prior.log_weight(models) < thresholds[sizes])] = np.nan
        return log_b


def is_worth_screening(problem: Problem) -> bool:
    """Whether many models are enumerated, and a table of all pairs of columns is affordable."""
    many = problem.method == "exact" and problem.space.count > max(MIN_MODELS, 4 * problem.top)
    return many and not problem.regression.large


def _lightest_fitted(
    problem: Problem, weights: list[np.ndarray], by_size: np.ndarray, log_share: float
) -> np.ndarray:
    """By size, the threshold of step 1, from the search's log weights. Unknown ones are NaN."""
    scores = np.concatenate([each + prior for each, prior in zip(weights, by_size, strict=True)])
    ranked = np.sort(scores[np.isfinite(scores)])
    if len(ranked) < problem.top:
        return np.full(len(weights), -np.inf)
    with np.errstate(invalid="ignore"):
        mass = np.array([np.logaddexp.reduce(each) for each in weights])
    negligible = log_share + mass - problem.space.log_counts[: len(weights)]
    return np.asarray(np.minimum(negligible, ranked[-problem.top] - by_size - _SLACK))


def _beam_search(
    problem: Problem, log_b: Callable[[np.ndarray], np.ndarray], width: int
) -> Iterator[tuple[Models, np.ndarray]]:
    """By size from 0: the allowed extensions of the last size's best, best first, and log B."""
    level, log_weight = Models.of([[]]), problem.model_priors[0].log_weight
    while len(level):
        logs = np.nan_to_num(log_b(level.positions), nan=-np.inf)
        order = np.argsort(-(logs + log_weight(level)).astype(np.float32), kind="stable")
        yield level[order], logs[order]
        parents = level.positions[order[:width]]
        parents = parents[:, (parents >= 0).all(axis=0)]
        parent, term = (parents[:, :, None] != np.arange(problem.p)).all(axis=1).nonzero()
        level = Models(np.sort(np.column_stack([parents[parent], term]), axis=1))
        level = distinct(level[problem.space.allows(level)])[0]
