"""The sums over some chunks of an enumeration, and their merge.

The merge is associative and commutative, up to rounding, so chunks can finish in any order. Weights
span millions of orders of magnitude at large n, so each size's sums have a log scale of their own,
and merge as in a log-sum-exp. Moments merge as those of a mixture do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import comb

import numpy as np

from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.indices import as_models
from clusterbf.engines.common.plan import EnumerationPlan
from clusterbf.errors import RunError
from clusterbf.models import Models
from clusterbf.posterior.records import Averages, SizeSums
from clusterbf.problem.problem import Problem


@dataclass(frozen=True)
class ScoredModels:
    """Models under pairs of priors, one to a row: by pair, then best first, then by index.

    `q` is Q = SSE/SSE0, or NaN unless the fit is by least squares, and `rank` is k. `model` is
    either (rows) indices, in which term j counts 2^j, or (rows, max_size) `Models.positions`.
    """

    pair: np.ndarray
    model: np.ndarray
    score: np.ndarray
    log_bayes_factor: np.ndarray
    q: np.ndarray
    rank: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "ScoredModels":
        return ScoredModels(*(getattr(self, field.name)[rows] for field in fields(self)))

    def of_pair(self, pair: int) -> "ScoredModels":
        return self[self.pair == pair]

    @property
    def models(self) -> Models:
        return (
            as_models(self.model) if self.model.ndim == 1 else Models.joined([Models(self.model)])
        )

    def threshold(self, pairs: int, keep: int) -> np.ndarray:
        """For each pair, the score of its last model if it has `keep` of them, and else −∞."""
        counts = np.bincount(self.pair, minlength=pairs)
        full = counts == keep
        result = np.full(pairs, -np.inf)
        result[full] = self.score[counts.cumsum()[full] - 1]
        return result


_NO_INTS, _NO_REALS = np.zeros(0, np.int64), np.zeros(0)
NO_MODELS = ScoredModels(_NO_INTS, _NO_INTS, _NO_REALS, _NO_REALS, _NO_REALS, _NO_INTS)


@dataclass(frozen=True)
class MixtureMoments:
    """The fields of `Averages`, conditional on some set of models, with a first axis of pairs.

    `log_mass` is that set's log Σ B·P(model).
    """

    log_mass: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray
    both: np.ndarray
    only: np.ndarray
    sets: np.ndarray

    def of_pair(self, pair: int) -> Averages:
        return Averages(*(getattr(self, field.name)[pair] for field in fields(self)[1:]))


@dataclass(frozen=True)
class PartialSums:
    """What some chunks come to. Sizes run up to the cap, and a weight is B·exp(prior log odds).

    chunks        the chunks that it covers
    chunk_mass    (chunks, pairs) log Σ B·P(model) in each
    evaluated     (sizes) the number of models whose weight was computed or found negligible
    skipped       (sizes) the number that were ruled out or pruned, if the engine prunes
    scale         (channels, sizes) the log of the unit of the next three
    total         (channels, sizes) the weight of the models
    saturated     (channels, sizes) that of the saturated models
    inclusion     (channels, sizes, terms) that of the models with each of the `terms`
    terms         the terms that the chunks met, which are few of a large p
    omitted       (channels, sizes) the log of a bound on the weight that was pruned
    omitted_best  (channels, sizes) the log of a bound on the weight of one pruned model
    top           the best models, with the score log B + log P(model)
    draws         the earliest arrivals of the exponential race, with the score −log(time)
    averages      the exact moments of the coefficients, in the pass that computes them
    """

    chunks: np.ndarray
    chunk_mass: np.ndarray
    evaluated: np.ndarray
    skipped: np.ndarray
    scale: np.ndarray
    total: np.ndarray
    saturated: np.ndarray
    inclusion: np.ndarray
    terms: np.ndarray
    omitted: np.ndarray
    omitted_best: np.ndarray
    top: ScoredModels
    draws: ScoredModels
    averages: MixtureMoments | None = None


def empty(plan: EnumerationPlan) -> PartialSums:
    """The sums over no models, in new arrays."""
    sizes = plan.problem.space.max_size + 1
    by_size = len(plan.channels.priors), sizes
    nothing = np.full((3, *by_size), -np.inf)
    return PartialSums(
        chunks=_NO_INTS,
        chunk_mass=np.zeros((0, len(plan.problem.pairs))),
        evaluated=np.zeros(sizes, np.int64),
        skipped=np.zeros(sizes, np.int64),
        scale=nothing[0],
        total=np.zeros(by_size),
        saturated=np.zeros(by_size),
        inclusion=np.zeros((*by_size, 0)),
        terms=_NO_INTS,
        omitted=nothing[1],
        omitted_best=nothing[2],
        top=NO_MODELS,
        draws=NO_MODELS,
    )


def merge(plan: EnumerationPlan, parts: Sequence[PartialSums]) -> PartialSums:
    """The sums over all the parts' chunks. Many parts at once are cheaper than two at a time."""
    if not parts:
        return empty(plan)

    def stack(name: str) -> np.ndarray:
        return np.array([getattr(part, name) for part in parts])

    scale = stack("scale").max(axis=0)
    units = relative(stack("scale"), scale)
    terms = np.flatnonzero(np.bincount(np.concatenate([part.terms for part in parts])))
    inclusion = np.zeros((len(terms), *scale.shape))
    for unit, part in zip(units, parts, strict=True):
        inclusion[np.searchsorted(terms, part.terms)] += unit * part.inclusion.transpose(2, 0, 1)
    averages = [part.averages for part in parts if part.averages]
    return PartialSums(
        chunks=np.concatenate([part.chunks for part in parts]),
        chunk_mass=np.concatenate([part.chunk_mass for part in parts]),
        evaluated=np.sum([part.evaluated for part in parts], axis=0),
        skipped=stack("skipped").sum(axis=0),
        scale=scale,
        total=(units * stack("total")).sum(axis=0),
        saturated=(units * stack("saturated")).sum(axis=0),
        inclusion=inclusion.transpose(1, 2, 0),
        terms=terms,
        omitted=np.logaddexp.reduce(stack("omitted"), axis=0),
        omitted_best=stack("omitted_best").max(axis=0),
        top=best([part.top for part in parts], plan.problem.top),
        draws=best([part.draws for part in parts], plan.draws),
        averages=mix(averages) if averages else None,
    )


def relative(logs: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """exp(logs − unit), and 0 where both are −∞."""
    return np.exp(logs - np.where(np.isfinite(unit), unit, 0))


def best(parts: Sequence[ScoredModels], keep: int) -> ScoredModels:
    """The `keep` best models of each pair, in order. The parts need not be in order."""
    parts = [part for part in parts if len(part.pair)] or parts[:1]
    rows = ScoredModels(
        *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(ScoredModels))
    )
    # Complex numbers sort by real and then imaginary part, and a stable sort is quick on runs
    # that are already in order. Only ties need the much slower sort by three keys.
    key = rows.pair - 1j * rows.score
    order = np.argsort(key, kind="stable")
    if np.any(key[order[1:]] == key[order[:-1]]):
        order = np.lexsort((*np.atleast_2d(rows.model.T), -rows.score, rows.pair))
    pair = rows.pair[order]
    return rows[order[np.arange(len(pair)) - np.searchsorted(pair, pair) < keep]]


def mix(parts: Sequence[MixtureMoments]) -> MixtureMoments:
    """The moments over a union of disjoint sets of models, by the law of total covariance.

    With shares w_i, the covariance is Σ w_i (C_i + (m_i − m)(m_i − m)ᵀ). It is taken about the
    mixture's mean m, so nothing cancels.
    """
    if len(parts) == 1:
        return parts[0]
    logs = np.array([part.log_mass for part in parts])
    shares = relative(logs, logs.max(axis=0))
    shares /= np.maximum(shares.sum(axis=0), 1)

    def weighted(name: str) -> np.ndarray:
        each = (share * getattr(part, name).T for share, part in zip(shares, parts, strict=True))
        return np.asarray(sum(each, next(each))).T

    mixed = {field.name: weighted(field.name) for field in fields(MixtureMoments)[1:]}
    apart = np.sqrt(shares)[..., None] * ([part.mean for part in parts] - mixed["mean"])
    mixed["covariance"] += apart.transpose(1, 2, 0) @ apart.transpose(1, 0, 2)
    return MixtureMoments(np.logaddexp.reduce(logs, axis=0), **mixed)


def check_complete(problem: Problem, total: PartialSums) -> None:
    """Raises a RunError unless every allowed model was evaluated once, or accounted as pruned."""
    counts = zip(
        total.evaluated.tolist(), total.skipped.tolist(), problem.space.counts, strict=True
    )
    for size, (seen, skipped, allowed) in enumerate(counts):
        pruned = problem.tolerance and seen < allowed and seen + skipped == comb(problem.p, size)
        if seen != allowed and not pruned:
            raise RunError(f"The count of models of size {size} is wrong. No result was written.")


def size_sums(problem: Problem, total: PartialSums) -> SizeSums:
    """The sums as a result keeps them, with a column of `inclusion` for every term."""
    inclusion = np.zeros((*total.total.shape, problem.p))
    inclusion[..., total.terms] = total.inclusion
    weights = total.scale, total.total, total.saturated, inclusion
    return SizeSums(
        channels_of(problem).of_pair, total.evaluated, *weights, total.omitted, total.omitted_best
    )


def summed_sets(problem: Problem) -> Models:
    """The sets of terms whose probabilities exact averaging needs, for `Averages.sets`."""
    return problem.reported.sets[: None if problem.exact_averages else 0]
