"""Piecewise polynomials for each prior and rank, fitted to the exact integrals and checked."""

import math

import numpy as np
from numpy.polynomial import chebyshev

from clusterbf.engine.problem import EXACT_FIT, Problem
from clusterbf.engine.tree import tilts
from clusterbf.errors import RunError
from clusterbf.kernel.layout import COEFFICIENTS, MEAN, PIECE_TERMS, REMAINDER, VARIANCE, Weights
from clusterbf.priors.laws import Law

_NODES = chebyshev.chebpts1(PIECE_TERMS + 4)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_WIDEST_PIECE = 4.0
_MOST_PIECES = 1000


def to_powers(count: int) -> np.ndarray:
    """The matrix that takes `count` Chebyshev coefficients to powers, highest first."""
    powers = [chebyshev.cheb2poly(np.eye(count)[j]) for j in range(count)]
    return np.array([np.pad(row, (0, count - len(row)))[::-1] for row in powers])


_TO_POWERS = to_powers(PIECE_TERMS)


def least_q(problem: Problem) -> float:
    """A little less than the Q of any model that needs a table."""
    return max(float(problem.regression.triangle[-1, -1]) ** 2, EXACT_FIT) / 2


def fit_table(law: Law, smallest_q: float, averaging: bool) -> tuple[np.ndarray, np.ndarray]:
    """The spans and series of one law, in t = log(x + 1/m).

    A piece is halved until the Chebyshev terms that it leaves out are down to rounding error.
    """
    offset = 2 / law.freedom
    top = max(1 / smallest_q, 2 * max(law.kinks, default=0))
    ends = np.log(np.array([0, *law.kinks, top]) + offset)
    count = 1 if law.trivial else math.ceil((ends[-1] - ends[0]) / _WIDEST_PIECE)
    ends = np.union1d(ends, np.linspace(ends[0], ends[-1], count + 1))
    low, high = ends[:-1], ends[1:]
    spans, series = [], []
    while len(low) + sum(map(len, spans)) <= _MOST_PIECES:
        middle, half = (low + high) / 2, (high - low) / 2
        x = np.exp(middle[:, None] + half[:, None] * _NODES) - offset
        values = np.array(law.moments(x.ravel() * (not law.trivial))).reshape(3, *x.shape)
        terms = (values - values[..., :1]) @ _TO_CHEBYSHEV.T
        terms[..., 0] += values[..., 0]
        error = np.abs(terms[..., PIECE_TERMS:]).max(axis=2)
        good = error[REMAINDER] <= 1e-13 + 2e-15 * np.abs(values[REMAINDER]).max(axis=1)
        if averaging:
            good &= error[MEAN] <= 1e-11 * values[MEAN].min(axis=1)
            good &= error[VARIANCE] <= 1e-10 * (values[VARIANCE] + values[MEAN] ** 2).min(axis=1)
        spans.append(np.column_stack([low, middle, 1 / half])[good])
        series.append((terms[:, good, :PIECE_TERMS] @ _TO_POWERS).transpose(1, 0, 2))
        if good.all():
            order = np.argsort(np.concatenate(spans)[:, 0])
            return np.concatenate(spans)[order], np.concatenate(series)[order]
        low, high = np.append(low[~good], middle[~good]), np.append(middle[~good], high[~good])
    raise RunError(f"The Bayes factors of rank {law.k} can't be tabulated accurately.")


def build_weights(problem: Problem, order: np.ndarray) -> Weights:
    """The tables of every channel, with no windows."""
    ranks = min(np.sort(problem.widths)[::-1][: problem.max_size].sum(), problem.freedom) + 1
    names = [name for name, _ in problem.channels]
    priors = [problem.prior(name) for name in names]
    tables = [
        fit_table(problem.prior(name).law(k), least_q(problem), problem.average)
        for name in problem.priors
        for k in range(ranks)
    ]
    lengths = np.array([len(spans) for spans, _ in tables])
    pieces = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()]).reshape(-1, ranks, 2)
    slope = np.array([[prior.slope(k) for k in range(ranks)] for prior in priors])
    tilt = tilts(problem, order)
    return Weights(
        pieces=pieces[[problem.priors.index(name) for name in names]],
        spans=np.concatenate([spans for spans, _ in tables]),
        series=np.ascontiguousarray(np.concatenate([series for _, series in tables])),
        slope=slope,
        window=np.full((len(names), problem.p + 1, ranks), -1),
        windows=np.zeros((0, COEFFICIENTS)),
        tilt=tilt,
        plain=(~slope.any(axis=1) & ~tilt.any(axis=1)).astype(np.int64),
        channel=np.array([problem.channel(*pair) for pair in problem.pairs], np.int64),
        by_size=np.array([model_prior.by_size for _, model_prior in problem.pairs]),
    )
