"""A prior's integrals for millions of models, interpolated at each rank to about 1e-6."""

import math
from functools import lru_cache

import numpy as np

from clusterbf.priors.coefficients import Prior
from clusterbf.priors.hyperpriors import Continuous
from clusterbf.problem.regression import EXACT_FIT

_PAGE = 32
"""Intervals that are fitted together, when a model first falls among them."""
_CUBIC = np.linalg.inv(np.vander(np.arange(-1, 3)))
_LOG_B, _MEAN, _VARIANCE = range(3)


def log_bayes_factor(
    prior: Prior, k: np.ndarray, q: np.ndarray, effective: np.ndarray
) -> np.ndarray:
    """As the prior's own, for arrays of one shape. An exact fit counts as the closest other."""
    return _by_rank(prior, k, q, effective, (_LOG_B,))[0]


def shrinkage(prior: Prior, k: np.ndarray, q: np.ndarray, effective: np.ndarray) -> np.ndarray:
    """Likewise, the posterior mean and variance of u."""
    return _by_rank(prior, k, q, effective, (_MEAN, _VARIANCE))


def _by_rank(
    prior: Prior, k: np.ndarray, q: np.ndarray, effective: np.ndarray, wanted: tuple[int, ...]
) -> np.ndarray:
    result = np.zeros((len(wanted), *q.shape))
    ranks = np.flatnonzero(np.bincount(k.ravel())).tolist()
    for rank in ranks:
        rows = k == rank if len(ranks) > 1 else ...
        law, ratio = prior.law(rank), np.clip(q[rows], EXACT_FIT, 1)
        r = np.maximum(prior.slope(rank) * (effective[rows] + 1), 1) if prior.slope(rank) else 1.0
        x = 0 * ratio if law.trivial else (1 / ratio - 1) / r
        if isinstance(law, Continuous):
            values = _interpolated(prior, rank, x, wanted)
        else:
            values = [law.integrals(x)[part] for part in wanted]
        for into, part, value in zip(result, wanted, values, strict=True):
            if part != _LOG_B:
                into[rows] = value / r**part
            elif not law.trivial:
                into[rows] = value - law.residual_df / 2 * np.log(ratio) - rank / 2 * np.log(r)
    return result


def _interpolated(prior: Prior, k: int, x: np.ndarray, wanted: tuple[int, ...]) -> list[np.ndarray]:
    """By cubics, on an even grid in log(1 + (n − k0) x)."""
    place = np.log1p((prior.n - prior.k0) * x) / _step(k)
    interval = place.astype(np.intp)
    place -= interval
    first, last = interval.min() // _PAGE, interval.max() // _PAGE
    key = prior.form, tuple(prior.numbers.items()), prior.n, prior.k0
    table = np.concatenate([_page(key, k, page) for page in range(first, last + 1)], axis=2)
    interval -= first * _PAGE
    found = []
    for part in wanted:
        value = table[part, 0].take(interval)
        for coefficient in table[part, 1:]:
            value *= place
            value += coefficient.take(interval)
        found.append(value if part == _LOG_B else np.exp(value))
    return found


def _step(k: int) -> float:
    return 0.06 / math.sqrt(1 + k / 4)


@lru_cache(maxsize=8192)
def _page(key: tuple, k: int, page: int) -> np.ndarray:
    """(3, 4, _PAGE): the cubics of G, and of the logs of u's mean and variance."""
    form, numbers, n, k0 = key
    x = np.expm1(_step(k) * (page * _PAGE + np.arange(-1, _PAGE + 2))) / (n - k0)
    remainder, *moments = Prior("", form, dict(numbers), n, k0).law(k).integrals(x)
    values = np.vstack([remainder, np.log(np.maximum(moments, np.finfo(float).tiny))])
    return np.asarray(_CUBIC @ np.lib.stride_tricks.sliding_window_view(values, _PAGE, axis=1))
