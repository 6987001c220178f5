"""The normaliser Z, from the share of the scans that end in a known model.

The known models' weight W is exact, and they were chosen before the round. So Z = W/share.

Where they hold next to nothing, the chains also run with their weights times exp(−λd), where d is
the distance from the best model, `home`, for each λ of a `ladder`. At the largest λ they are often
in a known model. Neighbouring rungs are then bridged:

    Z(a)/Z(b) = E[exp(+hd)] at b / E[exp(−hd)] at a,    h = (b − a)/2.

A *bridge* has the logs of all the means: first those that divide, and then the others.
"""

import math

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.estimate import Ranking

_ENOUGH = 0.01
"""A share of the probability in the known models that needs no ladder."""


def choose_ladder(known_share: float, away: np.ndarray) -> np.ndarray:
    """The rungs above 0, each about a standard deviation of the distance from the last."""
    rungs = [0.0]
    if known_share < _ENOUGH:
        mean = max(float(away.mean()), 1)
        spread = math.sqrt(max(float(away.var()), mean))
        while rungs[-1] < math.log(mean) + 2:
            rungs.append(rungs[-1] + min(0.7, math.exp(rungs[-1] / 2) / spread))
    return np.array(rungs[1:])


def bridge(
    ladder: np.ndarray, histograms: list[np.ndarray], known_share: float, log_weight: float
) -> np.ndarray:
    """From the distances at 0 and each rung, and the known models' share and weight at the top."""
    halves = np.diff(ladder, prepend=0) / 2

    def log_mean(counts: np.ndarray, slope: float) -> float:
        seen = np.flatnonzero(counts)
        return float(np.logaddexp.reduce(np.log(counts[seen] / counts.sum()) + slope * seen))

    top = math.log(known_share) - log_weight if known_share else -math.inf
    return np.array(
        [top, *map(log_mean, histograms, -halves), *map(log_mean, histograms[1:], halves)]
    )


def distances(models: Models, home: np.ndarray) -> np.ndarray:
    return np.asarray(models.sizes + len(home) - 2 * np.isin(models.positions, home).sum(axis=1))


def log_weight_at(known: Ranking, home: np.ndarray, pull: float) -> float:
    return float(np.logaddexp.reduce(known.score - pull * distances(known.models, home)))


def is_found(bridges: np.ndarray) -> bool:
    """Whether any scan has ended in a known model, without which there is no estimate."""
    return bool(np.isfinite(bridges[:, 0]).any())


def estimate(bridges: np.ndarray) -> tuple[float, float]:
    """log Z and its standard error, from a bridge for each chain."""
    chains, count = bridges.shape
    means = np.logaddexp.reduce(bridges, axis=0) - math.log(chains)
    signs = np.where(np.arange(count) <= count // 2, -1, 1)
    return float(signs @ means), float((np.exp(bridges - means) @ signs).std(ddof=1) / chains**0.5)
