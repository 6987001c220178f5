"""What a set of chunks comes to, and the one way to put such sets together."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import comb

import numpy as np

from clusterbf.engine.problem import Problem
from clusterbf.errors import RunError


@dataclass(frozen=True)
class Top:
    """The best models: one row for each, sorted by pair, then best first, then by index.

    `score` is log B + log P(model), `q` is Q and `rank` is k.
    """

    pair: np.ndarray
    model: np.ndarray
    score: np.ndarray
    log_bayes_factor: np.ndarray
    q: np.ndarray
    rank: np.ndarray


@dataclass(frozen=True)
class Averages:
    """Posterior moments within the chunks, for each pair; no rows if the run doesn't average.

    They are for the unit-length columns and response of `Regression`.

    log_mass    (pairs) log Σ B·P(model)
    mean        (pairs, c) E[β]
    covariance  (pairs, c, c) Var[β]; its within-model part is left out if n ≤ k0 + 2
    noise       (pairs) E[u + tQ]
    both        (pairs, p, p) P(terms i and j are in); the diagonal is P(i is in)
    only        (pairs, p, p) P(term i is in and j is out); the diagonal is P(i is out)
    """

    log_mass: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray
    both: np.ndarray
    only: np.ndarray


@dataclass(frozen=True)
class Partial:
    """Sums over some chunks. A weight is B·exp(tilt), in units of exp(scale).

    chunks        the chunks that it covers
    chunk_mass    (chunks, pairs) log Σ B·P(model) in each
    walked        (p + 1) the number of models evaluated, by size
    passed        (p + 1) the number that were ruled out or skipped
    scale         (channels, p + 1) the log of the unit of each size
    total         (channels, p + 1) the weight of each size
    saturated     (channels, p + 1) the part of it in saturated models
    inclusion     (channels, p + 1, p) the part of it in models that hold each term
    omitted       (channels, p + 1) the log of a bound on the weight skipped
    omitted_best  (channels, p + 1) the log of a bound on the weight of one skipped model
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
    averages: Averages


def empty(problem: Problem) -> Partial:
    """The Partial of no chunks."""
    p, c, pairs = problem.p, len(problem.columns), len(problem.pairs)
    by_size = len(problem.channels), p + 1
    rows = pairs * problem.average
    index, real = np.zeros(0, np.int64), np.zeros(0)
    return Partial(
        chunks=index,
        chunk_mass=np.zeros((0, pairs)),
        walked=np.zeros(p + 1, np.int64),
        passed=np.zeros(p + 1, np.int64),
        scale=np.full(by_size, -np.inf),
        total=np.zeros(by_size),
        saturated=np.zeros(by_size),
        inclusion=np.zeros((*by_size, p)),
        omitted=np.full(by_size, -np.inf),
        omitted_best=np.full(by_size, -np.inf),
        top=Top(index, index, real, real, real, index),
        averages=Averages(
            np.full(rows, -np.inf),
            np.zeros((rows, c)),
            np.zeros((rows, c, c)),
            np.zeros(rows),
            np.zeros((rows, p, p)),
            np.zeros((rows, p, p)),
        ),
    )


def merge(problem: Problem, parts: Sequence[Partial]) -> Partial:
    """The Partial of all the parts' chunks. Many parts at once are cheaper than two at a time."""
    parts = [empty(problem), *parts]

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
        top=best([part.top for part in parts], problem.top),
        averages=pool([part.averages for part in parts]),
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
        order = np.lexsort((rows["model"], -rows["score"], rows["pair"]))
    pair = rows["pair"][order]
    order = order[np.arange(len(pair)) - np.searchsorted(pair, pair) < keep]
    return Top(**{name: column[order] for name, column in rows.items()})


def pool(parts: Sequence[Averages]) -> Averages:
    """The moments of a mixture. Covariances are taken about the pooled mean, so nothing cancels."""
    stacked = {
        f.name: np.array([getattr(part, f.name) for part in parts]) for f in fields(Averages)
    }
    logs = stacked.pop("log_mass")
    share = relative(logs, logs.max(axis=0))
    share /= np.maximum(share.sum(axis=0), 1)
    pooled = {name: np.einsum("ip,ip...->p...", share, each) for name, each in stacked.items()}
    apart = stacked["mean"] - pooled["mean"]
    pooled["covariance"] += np.einsum("ip,ipa,ipb->pab", share, apart, apart)
    return Averages(np.logaddexp.reduce(logs, axis=0), **pooled)


def floor(problem: Problem, partial: Partial) -> np.ndarray:
    """For each pair, a score below which no model can enter the final top K."""
    counts = np.bincount(partial.top.pair, minlength=len(problem.pairs))
    full = counts == problem.top
    result = np.full(len(counts), -np.inf)
    result[full] = partial.top.score[counts.cumsum()[full] - 1]
    return result


def check_complete(problem: Problem, total: Partial, chunks: int) -> None:
    """Raises unless every chunk, and every model of every size, is counted exactly once."""
    every = [comb(problem.p, size) for size in range(problem.p + 1)]
    allowed = problem.space.counts[-1]
    if not np.array_equal(np.sort(total.chunks), np.arange(chunks)):
        raise RunError(f"The {chunks} chunks were not each counted once. No result was written.")
    wrong = total.walked > allowed if problem.tolerance else total.walked != allowed
    wrong |= total.walked + total.passed != every
    if wrong.any():
        raise RunError(
            f"The count of models of size {wrong.argmax()} is wrong. No result was written."
        )
