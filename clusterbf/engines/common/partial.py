"""What a set of chunks comes to, and the one way to put such sets together."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import comb

import numpy as np

from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.full.plan import Plan
from clusterbf.errors import RunError
from clusterbf.models import Models
from clusterbf.problem.problem import Problem


@dataclass(frozen=True)
class Top:
    """The best models: one row for each, sorted by pair, then best first, then by index.

    `score` is log B + log P(model), `q` is Q and `rank` is k. A `model` is an index, or a row of
    `Models.positions`.
    """

    pair: np.ndarray
    model: np.ndarray
    score: np.ndarray
    log_bayes_factor: np.ndarray
    q: np.ndarray
    rank: np.ndarray


@dataclass(frozen=True)
class ChunkAverages:
    """`results.estimate.Averages` within the chunks, with a row for each pair, or no rows.

    `log_mass` is log Σ B·P(model).
    """

    log_mass: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray
    both: np.ndarray
    only: np.ndarray


@dataclass(frozen=True)
class Partial:
    """Sums over some chunks.

    chunks        the chunks that it covers
    chunk_mass    (chunks, pairs) log Σ B·P(model) in each
    walked        (p + 1) the number of models evaluated, by size
    passed        (p + 1) the number that were ruled out or skipped
    draws         the earliest arrivals, with the score −log(time)

    The other sums are those of `results.store.records.SizeSums`, but for every size up to p.
    After the terms, `inclusion` has for each summed set the models with any of it, and with none.
    """

    chunks: np.ndarray
    chunk_mass: np.ndarray
    walked: np.ndarray
    passed: np.ndarray
    scale: np.ndarray
    total: np.ndarray
    saturated: np.ndarray
    inclusion: np.ndarray
    omitted: np.ndarray
    omitted_best: np.ndarray
    top: Top
    draws: Top
    averages: ChunkAverages


def summed_sets(problem: Problem) -> Models:
    """The sets of terms whose probabilities the averaged coefficients need."""
    return problem.reported.sets[: None if problem.exact_averages else 0]


def empty(problem: Problem) -> Partial:
    """The Partial of no chunks."""
    p, c, pairs = problem.p, len(problem.columns), len(problem.pairs)
    by_size = len(channels_of(problem).priors), p + 1
    rows = pairs * problem.exact_averages
    index, real = np.zeros(0, np.int64), np.zeros(0)
    none = Top(index, index, real, real, real, index)
    return Partial(
        chunks=index,
        chunk_mass=np.zeros((0, pairs)),
        walked=np.zeros(p + 1, np.int64),
        passed=np.zeros(p + 1, np.int64),
        scale=np.full(by_size, -np.inf),
        total=np.zeros(by_size),
        saturated=np.zeros(by_size),
        inclusion=np.zeros((*by_size, p + 2 * len(summed_sets(problem)))),
        omitted=np.full(by_size, -np.inf),
        omitted_best=np.full(by_size, -np.inf),
        top=none,
        draws=none,
        averages=ChunkAverages(
            np.full(rows, -np.inf),
            np.zeros((rows, c)),
            np.zeros((rows, c, c)),
            np.zeros(rows),
            np.zeros((rows, p, p)),
            np.zeros((rows, p, p)),
        ),
    )


def merge(plan: Plan, parts: Sequence[Partial]) -> Partial:
    """The Partial of all the parts' chunks. Many parts at once are cheaper than two at a time."""
    parts = [empty(plan.problem), *parts]

    def stack(name: str) -> np.ndarray:
        return np.array([getattr(part, name) for part in parts])

    scale = stack("scale").max(axis=0)
    unit = relative(stack("scale"), scale)
    return Partial(
        chunks=np.concatenate([part.chunks for part in parts]),
        chunk_mass=np.concatenate([part.chunk_mass for part in parts]),
        walked=stack("walked").sum(axis=0),
        passed=stack("passed").sum(axis=0),
        scale=scale,
        total=(unit * stack("total")).sum(axis=0),
        saturated=(unit * stack("saturated")).sum(axis=0),
        inclusion=np.einsum("ics,icsj->csj", unit, stack("inclusion")),
        omitted=np.logaddexp.reduce(stack("omitted"), axis=0),
        omitted_best=stack("omitted_best").max(axis=0),
        top=best([part.top for part in parts], plan.problem.top),
        draws=best([part.draws for part in parts], plan.draws),
        averages=mix([part.averages for part in parts]),
    )


def relative(logs: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """exp(logs − unit), and 0 where both are −∞."""
    return np.exp(logs - np.where(np.isfinite(unit), unit, 0))


def best(tops: Sequence[Top], keep: int) -> Top:
    """The `keep` best models of each pair, in order."""
    rows = {f.name: np.concatenate([getattr(top, f.name) for top in tops]) for f in fields(Top)}
    # Complex numbers sort by real and then imaginary part, and a stable sort is quick on runs
    # that are already in order. Only ties need the much slower sort by three keys.
    key = rows["pair"] - 1j * rows["score"]
    order = np.argsort(key, kind="stable")
    if np.any(key[order[1:]] == key[order[:-1]]):
        order = np.lexsort((*np.atleast_2d(rows["model"].T), -rows["score"], rows["pair"]))
    pair = rows["pair"][order]
    order = order[np.arange(len(pair)) - np.searchsorted(pair, pair) < keep]
    return Top(**{name: column[order] for name, column in rows.items()})


def mix(parts: Sequence[ChunkAverages]) -> ChunkAverages:
    """The moments of a mixture. Covariances are taken about the mixed mean, so nothing cancels."""
    stacked = {
        f.name: np.array([getattr(part, f.name) for part in parts]) for f in fields(ChunkAverages)
    }
    logs = stacked.pop("log_mass")
    share = relative(logs, logs.max(axis=0))
    share /= np.maximum(share.sum(axis=0), 1)
    mixed = {name: np.einsum("ip,ip...->p...", share, each) for name, each in stacked.items()}
    apart = stacked["mean"] - mixed["mean"]
    mixed["covariance"] += np.einsum("ip,ipa,ipb->pab", share, apart, apart)
    return ChunkAverages(np.logaddexp.reduce(logs, axis=0), **mixed)


def last_scores(top: Top, pairs: int, keep: int) -> np.ndarray:
    """For each pair, the score of its last model if it has `keep` of them, and else −∞."""
    counts = np.bincount(top.pair, minlength=pairs)
    full = counts == keep
    result = np.full(len(counts), -np.inf)
    result[full] = top.score[counts.cumsum()[full] - 1]
    return result


def check_complete(problem: Problem, total: Partial) -> None:
    """Raises unless every model of every size is counted exactly once."""
    every = [comb(problem.p, size) for size in range(problem.p + 1)]
    allowed = np.pad(problem.space.counts, (0, problem.p - problem.space.max_size))
    wrong = total.walked > allowed if problem.tolerance else total.walked != allowed
    check_counts(wrong | (total.walked + total.passed != every))


def check_counts(wrong: np.ndarray) -> None:
    """Raises if any size is flagged."""
    if wrong.any():
        raise RunError(
            f"The count of models of size {wrong.argmax()} is wrong. No result was written."
        )
